# Builds, tests and lints the Python and TypeScript clients.

.PHONY: clients test-clients lint-clients

CLIENT_PY := $(CURDIR)/.tools/clients/py/bin
CLIENT_BINARY := target/debug/stepbox

.tools/clients.installed: clients/requirements.txt clients/typescript/package.json

# This also checks the TypeScript source, since tsc compiles it with `strict`.
clients: host .tools/clients.installed
	clients/generate $(CLIENT_BINARY)

test-clients: export STEPBOX_BINARY = $(abspath $(CLIENT_BINARY))
test-clients: export STEPBOX_ENGINES = $(abspath $(ENGINES))
test-clients: export STEPBOX_CACHE = $(abspath target/guests/artifacts)
test-clients: clients engines
	cd clients/python && $(CLIENT_PY)/python -m pytest --quiet -p no:cacheprovider
	node --test --test-reporter=spec --test-concurrency=1 clients/typescript/tests/*.test.mjs

RUFF_ON_CLIENTS := --config .ci/ruff.toml --no-cache --target-version py310 clients/python clients/fixtures

lint-clients: clients .tools/python.installed .tools/node.installed
	$(PY)/ruff check $(RUFF_ON_CLIENTS)
	$(PY)/ruff format --check $(RUFF_ON_CLIENTS)
	$(CLIENT_PY)/mypy --strict --cache-dir target/mypy-clients clients/python/stepbox_client clients/python/hatch_build.py
	cd clients && $(NODE)/biome check --error-on-warnings
	$(PY)/shellcheck clients/generate clients/pack clients/test-packages
