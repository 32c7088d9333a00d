TARGET := wasm32-unknown-unknown
CARGO_TARGET_DIR ?= target
# The bytes that a step can allocate before its memory must grow, in multiples of 65536. See src/heap.rs.
HEAP := 262144

.PHONY: STEP-NAME.wasm
STEP-NAME.wasm:
	@command -v cargo >/dev/null || { echo 'Rust is missing. Install it from https://rustup.rs' >&2; exit 1; }
	@test -d "$$(rustc --print target-libdir --target $(TARGET))" || { \
	  echo 'The Rust target $(TARGET) is missing. Run: rustup target add $(TARGET)' >&2; \
	  echo 'Without rustup: micromamba create -p DIR -c conda-forge rust=1.96.0 rust-std-$(TARGET)=1.96.0, then put DIR/bin first on PATH.' >&2; exit 1; }
	cargo rustc --release --target $(TARGET) -- -C link-arg=--initial-heap=$(HEAP)
	cp $(CARGO_TARGET_DIR)/$(TARGET)/release/step.wasm $@
