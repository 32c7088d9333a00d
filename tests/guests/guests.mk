# Builds the tests' components into target/guests.

.PHONY: guests

OUT := target/guests
# One crate, built once for each of these features, since a component's imports are its class.
RUST_GUESTS := conformance probe replayed reads keys stages outside work add add-key add-count add-outside
# The benchmark's guests have the heap that the template gives.
TEMPLATE_HEAP := -- -C link-arg=--initial-heap=262144

guests: $(RUST_GUESTS:%=$(OUT)/%.wasm) $(addprefix $(OUT)/,python.wasm typescript.wasm c.wasm go.wasm stock.wasm stock-go.wasm blobs.wasm) \
  $(addprefix $(OUT)/replayed-,python.wasm typescript.wasm c.wasm go.wasm)

$(OUT)/%.wasm: $(wildcard tests/guests/rust/*/*.* tests/guests/rust/Cargo.* tests/guests/conformance/*) wit/host.wit .tools/rust.installed
	cd tests/guests/rust && ../../../.ci/guest-cargo cargo rustc --quiet --locked --release --target $(WASM) --features $* \
	  $(if $(filter add% work,$*),$(TEMPLATE_HEAP))
	cp $(CARGO_OUT)/guest.wasm $@
.NOTPARALLEL:

$(OUT)/blobs.wasm: $(wildcard tests/guests/rust/blobs/*/*) $(TEMPLATES)/rust/src/blobs.rs wit/host.wit .tools/rust.installed
	cd tests/guests/rust && ../../../.ci/guest-cargo cargo build --quiet --locked --release --target $(WASM) --package blobs
	cp $(CARGO_OUT)/blobs.wasm $@

guests: $(OUT)/stock-c.wasm

$(OUT)/stock-c.wasm: tests/guests/commands/c/main.c .tools/python.installed
	mkdir -p $(OUT)
	$(PY)/python-zig cc -target wasm32-wasi -Os -Wall -Werror -o $@ $<

CONFORMANCE := tests/guests/conformance

$(OUT)/python.wasm: tests/guests/python/conformance/app.py $(CONFORMANCE)/world.wit $(PYTHON_NEEDS)
	$(call python,tests/guests/python/conformance,$(CONFORMANCE))

$(OUT)/stock.wasm: tests/guests/python/stock/app.py tests/guests/python/stock/wit/world.wit $(PYTHON_NEEDS)
	$(call python,tests/guests/python/stock,tests/guests/python/stock/wit)

$(OUT)/typescript.wasm: tests/guests/typescript/step.ts $(CONFORMANCE)/world.wit $(TYPESCRIPT_NEEDS)
	$(call typescript,tests/guests/typescript,$(CONFORMANCE),http fetch-event)

$(OUT)/c.wasm: tests/guests/c/step.c $(CONFORMANCE)/world.wit $(C_NEEDS)
	$(call c,tests/guests/c,$(CONFORMANCE))

$(OUT)/go.wasm: tests/guests/go/step.go $(CONFORMANCE)/world.wit $(GO_NEEDS)
	$(call go,tests/guests/go,$(CONFORMANCE))

$(OUT)/stock-go.wasm: tests/guests/commands/go/main.go .tools/go.installed
	GOOS=wasip1 GOARCH=wasm $(GO) go build -ldflags=-buildid= -o $@ $<

REPLAYED := tests/guests/replayed

$(OUT)/replayed-python.wasm: tests/guests/python/replayed/app.py $(REPLAYED)/world.wit $(PYTHON_NEEDS)
	$(call python,tests/guests/python/replayed,$(REPLAYED))

$(OUT)/replayed-typescript.wasm: $(REPLAYED)/typescript/step.ts $(REPLAYED)/world.wit $(TYPESCRIPT_NEEDS)
	$(call typescript,$(REPLAYED)/typescript,$(REPLAYED),fetch-event)

$(OUT)/replayed-c.wasm: $(REPLAYED)/c/step.c $(REPLAYED)/c/world.wit $(C_NEEDS)
	$(call c,$(REPLAYED)/c,$(REPLAYED)/c)

$(OUT)/replayed-go.wasm: $(REPLAYED)/go/step.go $(REPLAYED)/world.wit $(GO_NEEDS)
	$(call go,$(REPLAYED)/go,$(REPLAYED))

# For the benchmark: projects as `stepbox new` makes them, with the step of tests/bench/steps.
.PHONY: bench-guests
bench-guests: $(OUT)/new-python.wasm $(OUT)/new-typescript.wasm

$(OUT)/new-python.wasm: tests/bench/steps/app.py $(shell find $(TEMPLATES)/python host/engines/python -type f) $(PYTHON_NEEDS)
$(OUT)/new-typescript.wasm: tests/bench/steps/step.ts $(shell find $(TEMPLATES)/typescript -type f) $(TYPESCRIPT_NEEDS)
$(OUT)/new-python.wasm $(OUT)/new-typescript.wasm: $(OUT)/new-%.wasm: tests/bench/steps/world.wit | release
	rm -rf $(OUT)/work/new-$* && target/release/stepbox new $(OUT)/work/new-$* --lang $* >/dev/null
	cp tests/bench/steps/world.wit $(OUT)/work/new-$*/wit
	cp $(if $(filter python,$*),tests/bench/steps/app.py $(OUT)/work/new-$*,tests/bench/steps/step.ts $(OUT)/work/new-$*/src)
	ln -s $(CURDIR)/.tools/node/node_modules $(OUT)/work/new-$*
	PATH=$(PY):$$PATH $(MAKE) -s -C $(OUT)/work/new-$*
	cp $(OUT)/work/new-$*/new-$*.wasm $@
