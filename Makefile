PYTHON ?= python3
BIN := .venv/bin
# Compiled searches check no index, so their tests run a second time with numba's bounds checks.
SEARCH_TESTS := $(addprefix tests/, \
	planners/test_transcriptions.py planners/test_tree_planners.py planners/test_refined.py \
	baselines/test_shooting.py baselines/test_value_iteration.py)

.PHONY: demo test lint

demo: .venv/run-installed
	$(BIN)/fairhorizon compare rotary-pendulum -t 0.0003 -t 0.001 --out results/demo

test: .venv/dev-installed
	$(BIN)/pytest -q -n auto --dist worksteal
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n auto --dist worksteal $(SEARCH_TESTS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q --no-compile -e ".[dev]"
	touch $@ .venv/run-installed
