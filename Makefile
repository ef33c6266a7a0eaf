PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-interop test-install test-install-wheel test-install-git lint

demo: .venv/.installed
	$(BIN)/thinned demo

# The kernels run twice more: as a CPU without wide vectors would run them, and with every index checked.
test: lint
	$(BIN)/pytest
	NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES= $(BIN)/pytest tests/kernels
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest tests/kernels

test-interop: .venv/.installed-dev
	$(BIN)/pip install --quiet --disable-pip-version-check torch==2.13.0
	$(BIN)/pytest tests/interop

# Installs the last commit as a stranger would, outside the checkout, and runs the demo and a few tests there.
# PYTHON chooses the interpreter, and OLDEST=1 takes the lowest version of each dependency that we declare.
FLOORS = $(shell sed -n '/^dependencies/,/^]/s/>=\(.*\),/==\1/p' pyproject.toml)
SLICE = test_encoding.py test_storage.py test_reading.py test_commands.py
test-install: test-install-wheel test-install-git

test-install-wheel: SOURCE = "$$(env/bin/pip wheel --quiet --no-deps ./clone >&2 && ls *.whl)"
test-install-git: SOURCE = "git+file://$(CURDIR)"
test-install-wheel test-install-git:
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; cd "$$folder"; \
	git clone --quiet "$(CURDIR)" clone; $(PYTHON) -m venv env; \
	env/bin/pip install --quiet --no-compile $(SOURCE) $(if $(OLDEST),$(FLOORS)); \
	env/bin/thinned demo; \
	env/bin/pip install --quiet --no-compile pytest hypothesis; \
	env/bin/pytest $(addprefix clone/tests/,$(SLICE))

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[dev]'
	touch $@ .venv/.installed
