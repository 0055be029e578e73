PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/run-installed
	$(BIN)/fairhorizon compare rotary-pendulum -t 0.0003 -t 0.001 --trials 4 --out results/demo

# Compiled searches check no index, so they are tested with numba's bounds checks.
test: .venv/dev-installed
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n auto --dist worksteal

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
