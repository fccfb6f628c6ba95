PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test fuzz lint

demo: .venv/installed
	$(BIN)/python examples/lynx_hare.py

test: .venv/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --dist loadgroup

fuzz: .venv/installed-dev
	FUZZ_PROGRAMS=100000 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto tests/fuzz/test_programs.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
