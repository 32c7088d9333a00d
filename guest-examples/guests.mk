# Builds the example components into guest-examples/build, and holds the recipe for each language.

.PHONY: rust-examples examples

PY := $(CURDIR)/.tools/py/bin
NODE := $(CURDIR)/.tools/node/node_modules/.bin
GO := $(CURDIR)/.ci/guest-go
TEMPLATES := host/cli/templates
WASM := wasm32-unknown-unknown
CARGO_OUT := target/guests/cargo/$(WASM)/release

.tools/%.installed: tests/requirements.txt $(TEMPLATES)/typescript/package.json
	.ci/install $*
	touch $@
.PRECIOUS: .tools/%.installed

# The installer names their versions and features.
.tools/wit-bindgen.installed .tools/go.installed: .ci/install

# In each recipe, $1 is a folder of sources and $2 a folder of WIT, whose world is `step`.
WORK = target/guests/work/$(subst /,-,$1)
define prepare
	rm -rf $(WORK) && mkdir -p $(WORK)/wit/deps $(dir $@)
	cp $2/*.wit $(WORK)/wit && cp -r wit $(WORK)/wit/deps/host
endef

define python
	$(prepare)
	cp $(TEMPLATES)/python/helpers.py $1/*.py $(WORK)
	cd $(WORK) && $(PY)/componentize-py -d wit -w step componentize app -o $(CURDIR)/$@
endef

define mypy
	$(prepare)
	cp $(TEMPLATES)/python/helpers.py $1/*.py $(WORK)
	cd $(WORK) && $(PY)/componentize-py -q -d wit -w step bindings bindings
	cd $(WORK) && MYPYPATH=bindings $(PY)/mypy --strict --follow-imports=silent app.py helpers.py
endef

# $3 is what to leave out of the JavaScript runtime.
define typescript
	$(prepare)
	mkdir $(WORK)/src && cp $(TEMPLATES)/typescript/src/failures.ts $1/*.ts $(WORK)/src && cp $(TEMPLATES)/typescript/tsconfig.json $(WORK)
	cd $(WORK) && $(NODE)/jco guest-types wit --world-name step --out-dir bindings --quiet && $(NODE)/tsc
	cd $(WORK) && $(NODE)/esbuild src/step.ts --bundle --format=esm '--external:stepbox:*' --outfile=step.js --log-level=warning
	cd $(WORK) && $(NODE)/jco componentize step.js --wit wit --world-name step --disable $3 --out $(CURDIR)/$@
endef

define c
	$(prepare)
	.tools/cargo/bin/wit-bindgen c $(WORK)/wit --world step --rename-world world --out-dir $(WORK)
	$(PY)/python-zig cc -target wasm32-wasi -mexec-model=reactor -Os -Wall -Werror -I$(WORK) -I$(TEMPLATES)/c \
	  -o $@ $1/*.c $(WORK)/world.c $(WORK)/world_component_type.o
endef

# The template builds it, with these sources in place of its step.
define go
	$(prepare)
	cp -r $(TEMPLATES)/go/. $(WORK) && cp $1/*.go $(WORK)/export_wit_world
	$(GO) make -s -C $(WORK)
	cp $(WORK)/STEP-NAME.wasm $@
endef

PYTHON_NEEDS := wit/host.wit $(TEMPLATES)/python/helpers.py .tools/python.installed
TYPESCRIPT_NEEDS := wit/host.wit $(TEMPLATES)/typescript/src/failures.ts .tools/node.installed
C_NEEDS := wit/host.wit $(TEMPLATES)/c/failures.h .tools/python.installed .tools/wit-bindgen.installed
GO_NEEDS := wit/host.wit $(shell find $(TEMPLATES)/go -type f) .tools/go.installed .tools/wit-bindgen.installed

BUILD := guest-examples/build
RUST_EXAMPLES := pricing list_price inventory payments invoices planner ledger standard_discount tiered_discount careless_discount nosy_discount

rust-examples: .tools/rust.installed
	cd guest-examples && ../.ci/guest-cargo cargo build --locked --release --target $(WASM)
	mkdir -p $(BUILD) && cp -p $(RUST_EXAMPLES:%=$(CARGO_OUT)/%.wasm) $(BUILD)

examples: rust-examples $(BUILD)/sales.wasm $(BUILD)/webhook.wasm $(BUILD)/barcode.wasm $(BUILD)/iban.wasm

$(BUILD)/sales.wasm: guest-examples/sales/app.py guest-examples/sales/wit/world.wit $(PYTHON_NEEDS)
	$(call python,guest-examples/sales,guest-examples/sales/wit)

$(BUILD)/webhook.wasm: guest-examples/webhook/step.ts guest-examples/webhook/wit/world.wit $(TYPESCRIPT_NEEDS)
	$(call typescript,guest-examples/webhook,guest-examples/webhook/wit,fetch-event)

$(BUILD)/barcode.wasm: guest-examples/barcode/step.c guest-examples/barcode/wit/world.wit $(C_NEEDS)
	$(call c,guest-examples/barcode,guest-examples/barcode/wit)

$(BUILD)/iban.wasm: guest-examples/iban/step.go guest-examples/iban/wit/world.wit $(GO_NEEDS)
	$(call go,guest-examples/iban,guest-examples/iban/wit)
