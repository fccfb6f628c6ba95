PYTHON ?= python3
BIN := .venv/bin
PYTEST = OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --dist loadgroup
SUITE := --ignore=tests/sweep
OLDEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.15

.PHONY: demo test test-slow test-oldest test-newest sweep lint fuzz notebooks docs bench

demo: .venv/installed
	$(BIN)/python examples/lynx_hare.py

test: .venv/installed-dev
	$(PYTEST) $(SUITE) -m "not slow"

test-slow: .venv/installed-dev
	$(PYTEST) $(SUITE) -m slow

test-oldest test-newest: test-%: .venv-%/installed
	$(PYTEST) $(SUITE)

test-oldest: BIN := .venv-oldest/bin
test-newest: BIN := .venv-newest/bin

sweep: .venv/installed-dev
	$(PYTEST) tests/sweep

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

fuzz: .venv/installed-dev
	FUZZ_PROGRAMS=25000 $(PYTEST) tests/fuzz

notebooks: .venv/installed-notebooks
	$(BIN)/python notebooks/run.py

docs: .venv/installed-docs
	$(BIN)/python -m mkdocs build --strict

# Bytecode first, as the peers have it: otherwise a first call includes compiling our source.
bench: .venv/installed-bench
	$(BIN)/python -m compileall -q autodiff gradients
	$(BIN)/python benchmarks/run.py $(ARGS)
	$(BIN)/python benchmarks/run.py --dir benchmarks/grids --tools numpy,autodiff-jit,jax
	$(BIN)/python benchmarks/loops.py
	$(BIN)/python benchmarks/jacobians.py
	$(BIN)/python benchmarks/solvers.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

# One marker for each extra of pyproject.toml.
.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@

# Each lower bound in pyproject.toml becomes a pin.
.venv-oldest/installed: pyproject.toml
	.ci/environment $(OLDEST_PYTHON) $(@D)
	grep -oE '"[][a-z0-9_,-]+>=[0-9.]+' $< | sed -E 's/"|\[.*\]//g; s/>=/==/' > $(@D)/pins.txt
	$(@D)/bin/python -m pip install -q -c $(@D)/pins.txt -e ".[test]"
	touch $@

.venv-newest/installed: pyproject.toml
	.ci/environment $(NEWEST_PYTHON) $(@D)
	$(@D)/bin/python -m pip install -q --prefer-binary -e ".[test]"
	touch $@
