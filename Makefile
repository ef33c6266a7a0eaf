PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-interop lint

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
