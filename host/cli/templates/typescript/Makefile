# Without these, the component imports `wasi:http` for `fetch`, which makes its class `writes`.
# To use `fetch`, remove `http` here and grant `http-write`.
DISABLE := http fetch-event

STEP-NAME.wasm: $(wildcard src/*.ts) wit/world.wit Makefile | node_modules
	rm -rf bindings
	npx jco guest-types wit --world-name step --out-dir bindings --quiet
	npx tsc
	npx esbuild src/step.ts --bundle --format=esm '--external:stepbox:*' --outfile=target/step.js --sourcemap --log-level=warning
	node add-lines.js target/step.js
	npx jco componentize target/step.js --wit wit --world-name step --disable $(DISABLE) --out $@

node_modules:
	@command -v npm >/dev/null || { echo 'Node.js is missing: it needs 20.19 or later, but of 22 at least 22.12. Install it from https://nodejs.org' >&2; exit 1; }
	npm install --no-audit --no-fund
