# Every target sets up its own environment in .venv. TORCH is how pip is asked for PyTorch.
# The tests and benchmarks need the Python of .python-version: their peers napkinXC and omikuji have no build for a later one.
PYTHON ?= $(if $(shell command -v python$(PINNED)),python$(PINNED),python3)
WHEEL_PYTHON ?= $(PYTHON)
TORCH ?= torch
PINNED := $(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-slow lint stub docs wheel-check benchmarks gpu

demo: .venv/installed
	@echo "Comparing methods on a small synthetic dataset."
	$(BIN)/mltorch compare synthetic --methods default,br,lp,cc,clr,mlknn

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

docs: .venv/installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/site
	@echo "The manual is in build/site/index.html"

stub: .venv/installed
	$(BIN)/python .ci/stub.py > mltorch/__init__.pyi

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check: .venv/installed-dev
	PYTHON=$(WHEEL_PYTHON) TORCH='$(TORCH)' BUILD='$(BIN)/python -m build' bash .ci/wheel-check

# LibMultiLabel's trees, which are not timed, need a GraphBLAS that has no build for this Python.
benchmarks: .venv/installed-benchmarks
	$(BIN)/pip install --quiet --no-deps libmultilabel
	$(BIN)/python -m benchmarks --write

gpu: .venv/installed-dev .venv/installed-benchmarks
	$(BIN)/pytest -k cuda
	$(BIN)/python -m benchmarks gpu --device cuda --write

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet '$(TORCH)' --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
