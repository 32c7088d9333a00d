# Zig is the C compiler. One that is on PATH is used. Otherwise it is installed into .venv.
ZIG := $(or $(shell command -v zig || command -v python-zig),.venv/bin/python-zig)

STEP-NAME.wasm: $(wildcard *.c *.h) wit/world.wit | $(ZIG)
	@command -v wit-bindgen >/dev/null || { \
	  echo 'wit-bindgen is missing. Run: cargo install --locked wit-bindgen-cli@0.61.1 --no-default-features --features c' >&2; exit 1; }
	wit-bindgen c wit --world step --rename-world world --out-dir bindings
	$(ZIG) cc -target wasm32-wasi -mexec-model=reactor -Os -Wall -Werror -Ibindings -o $@ *.c bindings/world.c bindings/world_component_type.o

.venv/bin/python-zig:
	@python3 -m venv .venv || { echo 'Zig is missing. Install it from https://ziglang.org, or install Python 3 with venv.' >&2; exit 1; }
	.venv/bin/pip install --quiet ziglang
