.PHONY: demo host engines test lint release bench baseline soak fuzz dist test-dist
.DELETE_ON_ERROR:

# With `--workspace`, the dependencies get the features that the tests need too, and so are built once.
demo: rust-examples
	cargo build --locked --workspace --bin stepbox
	guest-examples/demo target/debug/stepbox

include guest-examples/guests.mk tests/guests/guests.mk clients/clients.mk

host:
	cargo build --locked --workspace

ENGINES := target/engines
ENGINE_SOURCES = host/engines/build host/engines/engine.wit $(shell find host/engines/$1 -type f)

engines: $(ENGINES)/javascript.wasm $(ENGINES)/python.wasm

$(ENGINES)/javascript.wasm: $(call ENGINE_SOURCES,javascript) .tools/python.installed .tools/wit-bindgen.installed
$(ENGINES)/python.wasm: $(call ENGINE_SOURCES,python) .tools/python.installed
$(ENGINES)/%.wasm:
	PATH=$(PY):$(CURDIR)/.tools/cargo/bin:$$PATH host/engines/build $* target/engines-work $(ENGINES)

SERVERS := .tools/postgres.installed .tools/pgbouncer.installed .tools/nats-server.installed .tools/chromium.installed .tools/seaweedfs.installed \
  .tools/docker-registry.installed .tools/axe.installed

test: host engines examples guests $(SERVERS) test-clients
	cargo test --locked --workspace

PYTHON_SOURCES := guest-examples/sales guest-examples/import guest-examples/plugins host/cli/templates/python tests/guests/python tests/servers tests/bench tests/manual \
  host/engines/python host/cli/templates/python-script $(wildcard guest-examples/scripts/*.py tests/guests/scripts/*.py)
TYPESCRIPT_SOURCES := guest-examples/webhook host/cli/templates/typescript tests/guests/typescript tests/guests/replayed/typescript tests/bench tests/training \
  host/engines/javascript host/cli/templates/typescript-script guest-examples/scripts guest-examples/plugins/scripts tests/guests/scripts
GO_STEPS := guest-examples/iban tests/guests/go tests/guests/replayed/go
GO_SOURCES := $(GO_STEPS) host/cli/templates/go tests/guests/commands/go
GO_VET := GOOS=wasip1 GOARCH=wasm $(GO) go vet -trimpath

lint: host engines examples guests lint-clients
	cargo fmt --all --check
	cargo fmt --check --manifest-path tests/fuzz/Cargo.toml
	cargo clippy --locked --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --no-deps
	for guests in guest-examples tests/guests/rust; do \
	  (cd $$guests && cargo fmt --all --check && CARGO_TARGET_DIR=$(CURDIR)/target/guests/lint cargo clippy --locked --workspace --all-features -- -D warnings) || exit 1; \
	done
	rustfmt --check --edition 2024 host/cli/templates/rust/src/lib.rs
	$(PY)/ruff check --config .ci/ruff.toml --no-cache $(PYTHON_SOURCES)
	$(PY)/ruff format --config .ci/ruff.toml --no-cache --check $(PYTHON_SOURCES)
	$(call mypy,guest-examples/sales,guest-examples/sales/wit)
	rm -rf target/lint && target/debug/stepbox new target/lint/step --lang python >/dev/null
	cd target/lint/step && $(PY)/componentize-py -q -d wit -w step bindings bindings
	cd target/lint/step && MYPYPATH=bindings:../../engines-work/python/packages $(PY)/mypy --strict --python-version 3.14 \
	  --follow-imports=silent *.py runtime
	cd target/engines-work/python && rm -rf bindings && $(PY)/componentize-py -q -d $(CURDIR)/host/engines/engine.wit -w engine bindings bindings
	cd target/engines-work/python && MYPYPATH=src:bindings:packages $(PY)/mypy --strict --python-version 3.14 --follow-imports=silent \
	  -p stepbox -p stepbox_engine
	MYPYPATH=host/engines/python $(PY)/mypy --strict --python-version 3.14 --cache-dir target/mypy host/cli/templates/python-script \
	  guest-examples/import guest-examples/plugins
	$(NODE)/tsc -p target/engines-work/javascript
	$(NODE)/tsc --strict --noEmit --target esnext --lib esnext,webworker --types '' host/engines/javascript/types/*.ts \
	  host/cli/templates/typescript-script/*.ts
	$(NODE)/tsc -p host/server/console
	for folder in host/server/console tests/browser; do (cd $$folder && $(NODE)/biome check --error-on-warnings) || exit 1; done
	$(NODE)/biome lint --error-on-warnings $(TYPESCRIPT_SOURCES)
	! $(GO) gofmt -d $(GO_SOURCES) 2>&1 | grep .
	target/debug/stepbox new target/lint/go --lang go >/dev/null && $(GO) make -s -C target/lint/go
	cd target/lint/go && $(GO_VET) . ./addwit ./export_wit_world ./failures
	for step in $(subst /,-,$(GO_STEPS)); do (cd target/guests/work/$$step && $(GO_VET) ./export_wit_world) || exit 1; done
	$(GO_VET) tests/guests/commands/go/main.go
	$(PY)/shellcheck host/engines/build .ci/run .ci/check-released .ci/dist-binary .ci/rustc-with-flags tests/training/run .ci/install .ci/guest-cargo .ci/guest-go guest-examples/demo tests/fixtures/format-2/make tests/packaging tests/bench/peers/run tests/bench/peers/http_load

release:
	cargo build --locked --workspace --release

# `make bench ONLY=attempt` runs one part; tests/src/bin/bench/main.rs lists them.
# `BASELINE=COMMIT` measures that commit too, side by side, and `SHORT=1` makes it brief.
bench: release engines examples guests bench-guests .tools/postgres.installed .tools/seaweedfs.installed .tools/wrk.installed $(if $(BASELINE),baseline)
	$(if $(BASELINE),STEPBOX_BASELINE=$(BASELINE_DIR)/target/release) target/release/bench $(if $(SHORT),--short) $(ONLY)

BASELINE_COMMIT = $(or $(shell git rev-parse --verify --quiet '$(BASELINE)^{commit}'),$(error BASELINE must name a commit))
BASELINE_DIR = $(CURDIR)/.tools/baseline/$(BASELINE_COMMIT)

# The baseline's benchmark looks for guests in its own tree, where it gets the ones that this build is measured with.
baseline:
	mkdir -p $(BASELINE_DIR)/target
	git archive $(BASELINE_COMMIT) | tar -x -C $(BASELINE_DIR)
	ln -sfn $(CURDIR)/target/guests $(BASELINE_DIR)/target/guests
	cd $(BASELINE_DIR) && cargo build --locked --workspace --release --target-dir target --bin stepbox --bin bench

soak: release examples guests
	target/release/soak

DIST := stepbox-$(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)-$(shell uname -s -m | tr ' A-Z' '-a-z')

# The oldest glibc that the packaged binary runs on: that of RHEL 8 and Debian 10. Zig links against it.
GLIBC := 2.28
# `PROFILE=dev` packages an unoptimised binary, which is enough to try the packaging.
PROFILE := dist
DIST_BINARY = target/$(HOST_TRIPLE)/$(PROFILE:dev=debug)/stepbox

.tools/zigbuild.installed: .tools/python.installed
	$(PY)/pip install --quiet cargo-zigbuild==0.24.1
	touch $@

dist: engines rust-examples .tools/clients.installed .tools/zigbuild.installed $(if $(filter dist,$(PROFILE)),.tools/llvm-profdata.installed)
ifeq ($(PROFILE),dist)
	PATH=$(PY):$$PATH .ci/dist-binary $(HOST_TRIPLE) $(GLIBC)
else
	PATH=$(PY):$$PATH cargo zigbuild --locked --profile $(PROFILE) --bin stepbox --target $(HOST_TRIPLE).$(GLIBC)
endif
	rm -rf dist/$(DIST) && mkdir -p dist/$(DIST)
	cp -r $(DIST_BINARY) $(ENGINES) LICENSE README.md docs packaging policies wit dist/$(DIST)/
	tar -C dist -czf dist/$(DIST).tar.gz $(DIST)
	clients/pack $(DIST_BINARY) $(ENGINES) dist

# Installs from git, the archive, the wheel and the npm tarball, and embeds the library from git, all outside the checkout.
test-dist: dist
	clients/test-packages dist
	tests/packaging dist/$(DIST).tar.gz

HOST_TRIPLE = $(shell rustc --print host-tuple)
COVERAGE_FLAGS := --cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
  -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
  -Cllvm-args=-sanitizer-coverage-trace-compares
SECONDS ?= 3600

# Starts from the example flows and tests/fuzz/seeds. What it finds stays in target/fuzz.
fuzz:
	RUSTFLAGS='$(COVERAGE_FLAGS)' cargo build --locked --release --manifest-path tests/fuzz/Cargo.toml --target $(HOST_TRIPLE) --target-dir target/fuzz
	mkdir -p target/fuzz/corpus
	split -l 1 tests/fuzz/seeds target/fuzz/corpus/seed-
	target/fuzz/$(HOST_TRIPLE)/release/stepbox-fuzz -max_total_time=$(SECONDS) -max_len=2048 -timeout=20 \
	  -artifact_prefix=target/fuzz/ target/fuzz/corpus guest-examples/flows
