PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(shell find src -name '*.py')

.PHONY: demo test lint bench models services services-stop setup

demo: setup
	$(BIN)/cellsight demo --out out/demo

test: setup .venv/dev.stamp
	$(BIN)/pytest

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup .venv/dev.stamp
	$(BIN)/python -m benchmarks

models: setup
	$(BIN)/python -m training.storms
	$(BIN)/python -m training.slices

services:
	$(PYTHON) -m services start

services-stop:
	$(PYTHON) -m services stop

setup: .venv/package.stamp .venv/kernels.stamp

.venv/package.stamp: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade 'pip>=25.1'
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/dev.stamp: .venv/package.stamp
	$(BIN)/pip install --quiet --editable '.[all]' --group dev
	@touch $@

# Numba keys its cache on a kernel's own file, so it misses edits to helpers in other files.
.venv/kernels.stamp: $(SOURCES) | .venv/package.stamp
	@find src -name '*.nb[ic]' -delete
	@touch $@
