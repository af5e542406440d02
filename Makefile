# Each target installs what it needs in $(VENV), and again when pyproject.toml changes.
#   make test PYTEST_ARGS="-k store"      make bench BENCHMARKS=NAME

PYTHON = python3
VENV = .venv
PYTEST_ARGS =
BENCHMARKS = $(filter-out datasets script,$(basename $(notdir $(shell grep -l __main__ benchmarks/*.py))))
BIN = $(VENV)/bin
# One process for each core. Each takes a run of neighbouring tests, which share their fixtures.
# Idle threads must sleep, as the processes share the cores, and the many children need bytecode.
PYTEST = env -u PYTHONDONTWRITEBYTECODE OMP_WAIT_POLICY=PASSIVE OPENBLAS_THREAD_TIMEOUT=4 \
	$(BIN)/python -m pytest -n auto --dist worksteal

.PHONY: test test-oldest fuzz demo lint bench
.NOTPARALLEL:

test: $(VENV)/.installed-test
	$(PYTEST) $(PYTEST_ARGS)

# Each least version that pyproject.toml names becomes a constraint on pip.
# The oldest scikit-learn's checks import only with SCIPY_ARRAY_API.
test-oldest:
	mkdir -p build
	grep -oE '"[a-z][^">]*>=[0-9.]+' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' > build/oldest.txt
	SCIPY_ARRAY_API=1 PIP_CONSTRAINT=$(CURDIR)/build/oldest.txt $(MAKE) test VENV=build/oldest

fuzz: $(VENV)/.installed-test
	$(PYTEST) -m hypothesis --hypothesis-profile=fuzz $(PYTEST_ARGS)

demo: $(VENV)/.installed
	$(BIN)/dist-lp demo

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-bench
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("dist-lp needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --editable '.[$*]'
	touch $@
