PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test test-interop test-install test-install-wheel test-install-git test-oldest test-newest lint

demo: .venv/.installed
	$(BIN)/thinned demo

# The site starts at build/docs/index.html. Any warning, such as a broken link, fails the build.
docs: .venv/.installed-dev
	rm -rf build/docs docs/api
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site . build/docs

# The kernels run twice more: as a CPU without wide vectors would run them, and with every index checked.
test: lint
	$(BIN)/pytest
	NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES= $(BIN)/pytest tests/kernels
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest tests/kernels

test-interop: .venv/.installed-dev
	$(BIN)/pip install --quiet --disable-pip-version-check torch==2.13.0
	$(BIN)/pytest tests/interop

# These install the last commit as a stranger would, outside the checkout, and run the commands there.
# PYTHON chooses the interpreter.
test-install: test-install-wheel test-install-git

# The same with the lowest version of each dependency and extra that we declare, and then a slice of the tests.
FLOORS = $(shell sed -n '/^dependencies/,/^]/s/>=\(.*\),/==\1/p' pyproject.toml)
EXTRA_FLOORS = $(shell sed -nE 's/^(onnx|dask) = \[(.*)>=(.*)\]$$/\2==\3/p' pyproject.toml)
SLICE ?= serialization/test_container.py test_fixtures.py cli/test_commands.py export/test_export.py tabular/test_reading_files.py \
	tabular/test_workbooks.py tabular/test_parquet.py tabular/test_kinds_of_frames.py
# Old libraries call what their own newer dependencies deprecate, so that is no error here.
test-oldest: PINS = $(FLOORS)
test-oldest: TESTS = \
	env/bin/pip install --quiet --no-compile $(FLOORS) $(EXTRA_FLOORS) \
		pytest hypothesis onnxruntime polars xlsxwriter xlwt; \
	env/bin/pytest -W default::DeprecationWarning $(addprefix clone/tests/,$(SLICE))

# The same with the newest version of each, and then all the tests. Give the newest Python as PYTHON.
test-newest: TESTS = \
	env/bin/pip install --quiet --no-compile "$$(ls *.whl)[dev]"; \
	cd clone; ../env/bin/pytest

test-install-wheel test-oldest test-newest: SOURCE = "$$(env/bin/pip wheel --quiet --no-deps ./clone >&2 && ls *.whl)"
test-install-git: SOURCE = "git+file://$(CURDIR)"
test-install-wheel test-install-git test-oldest test-newest:
	set -e; folder=$$(mktemp -d); trap 'rm -rf "$$folder"' EXIT; cd "$$folder"; \
	git clone --quiet "$(CURDIR)" clone; $(PYTHON) -m venv env; \
	env/bin/pip install --quiet --no-compile $(SOURCE) $(PINS); \
	env/bin/python -c "from sklearn.datasets import load_wine; load_wine(as_frame=True).frame.to_csv('wine.csv', index=False)"; \
	env/bin/thinned fit wine.csv --target target --effort quick --out wine.safetensors --report wine.html; \
	env/bin/thinned predict wine.safetensors wine.csv > predictions.csv; \
	env/bin/thinned demo; \
	$(TESTS)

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
