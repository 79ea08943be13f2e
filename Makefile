PYTHON ?= python3
REPEAT ?= 1
BIN := .venv/bin

.PHONY: install demo test test-all test-faults lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install $(PIP_FLAGS) --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/lrta demo --out runs/demo

test: install
	$(BIN)/pytest -m "not slow"

test-all: install
	$(BIN)/pytest

test-faults: install
	$(BIN)/pytest -m fault --repeat $(REPEAT)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
