# One that is on PATH is used. Otherwise it is installed into .venv.
COMPONENTIZE := $(or $(shell command -v componentize-py),.venv/bin/componentize-py)
# It takes the packages of this environment.
export VIRTUAL_ENV := $(CURDIR)/.venv

STEP-NAME.wasm: $(wildcard *.py */*.py) wit/world.wit .venv/installed | $(COMPONENTIZE)
	rm -rf bindings
	$(COMPONENTIZE) -d wit -w step bindings bindings
	$(COMPONENTIZE) -d wit -w step componentize app -o $@

.venv/installed: requirements.txt | .venv/bin/pip
	.venv/bin/pip install --quiet -r requirements.txt
	touch $@

.venv/bin/componentize-py: | .venv/bin/pip
	.venv/bin/pip install --quiet 'componentize-py==0.25.*'

.venv/bin/pip:
	@python3 -m venv .venv || { echo 'Python 3.10 or later, with venv, is missing. Install it from https://www.python.org or your package manager.' >&2; exit 1; }
