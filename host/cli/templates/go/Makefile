.DELETE_ON_ERROR:
.PHONY: STEP-NAME.wasm

# The runtime package of the bindings calls into Go's own, which the linker allows only with -checklinkname=0.
STEP-NAME.wasm:
	@command -v go >/dev/null || { echo 'Go is missing. Install 1.25 or later from https://go.dev/dl' >&2; exit 1; }
	@wit-bindgen go --help >/dev/null 2>&1 || { \
	  echo 'wit-bindgen is missing, or lacks Go. Run: cargo install --locked wit-bindgen-cli@0.61.1 --no-default-features --features c,go' >&2; exit 1; }
	rm -rf bindings
	wit-bindgen go wit --world step --pkg-name step/bindings --export-pkg-name step --out-dir bindings
	wit-bindgen c wit --world step --rename-world world --out-dir target
	go mod tidy
	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -buildvcs=false -trimpath -ldflags=-checklinkname=0 -o target/step.wasm
	go run ./addwit target/step.wasm target/world_component_type.o >$@
