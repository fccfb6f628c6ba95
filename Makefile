PYTHON ?= python3
BIN := .venv/bin
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --dist loadgroup

.PHONY: demo test lint fuzz notebooks docs bench

demo: .venv/installed
	$(BIN)/python examples/lynx_hare.py

test: .venv/installed-dev
	$(PYTEST)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

fuzz: .venv/installed-dev
	FUZZ_PROGRAMS=100000 $(PYTEST) tests/fuzz/test_programs.py

notebooks: .venv/installed-notebooks
	$(BIN)/python notebooks/run.py

docs: .venv/installed-docs
	$(BIN)/python -m mkdocs build --strict

bench: .venv/installed-bench
	$(BIN)/python benchmarks/run.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

# One marker for each extra of pyproject.toml.
.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
