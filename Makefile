# Each target sets up what it needs in .venv. It takes Python 3.11 or later.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BASE := $(VENV)/.base
READY := $(VENV)/.ready
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint format goldens venv clean

demo: $(BASE)
	$(BIN)/python examples/demo.py

# `make test ARGS="tests/sim -k lds"` runs a part. Each worker has a core, so numpy gets one thread.
test: $(READY)
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --dist worksteal -rfEs $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict rocke emitters

format: $(READY)
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

goldens: $(READY)
	$(BIN)/python -m goldens

venv: $(READY)

$(READY): $(BASE)
	$(INSTALL) -e ".[dev]"
	@touch $@

$(BASE): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"rocke needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e .
	@touch $@

clean:
	rm -rf $(VENV) build dist out *.egg-info .hypothesis .mypy_cache .pytest_cache .ruff_cache
