# One that is on PATH is used. Otherwise it is installed into .venv.
COMPONENTIZE := $(or $(shell command -v componentize-py),.venv/bin/componentize-py)

STEP-NAME.wasm: $(wildcard *.py) wit/world.wit | $(COMPONENTIZE)
	rm -rf bindings
	$(COMPONENTIZE) -d wit -w step bindings bindings
	$(COMPONENTIZE) -d wit -w step componentize app -o $@

.venv/bin/componentize-py:
	@python3 -m venv .venv || { echo 'Python 3.10 or later, with venv, is missing. Install it from https://www.python.org or your package manager.' >&2; exit 1; }
	.venv/bin/pip install --quiet 'componentize-py==0.25.*'
