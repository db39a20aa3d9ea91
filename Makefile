# Each target installs what it needs into .venv, at the versions in deploy/constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint deploy/constraints.txt --editable

.PHONY: demo stack quick test lint campaign interop pytorch servers

demo: .venv/has-library
	$(BIN)/labelsieve demo

stack: .venv/has-services servers
	$(BIN)/python -m deploy.stack $(ARGS)

# Each of the two workers has one core, on which the threads of BLAS and OpenMP would only spin.
quick test campaign: export OMP_NUM_THREADS = 1
quick test campaign: export OPENBLAS_NUM_THREADS = 1

quick: .venv/has-dev
	$(BIN)/python -m pytest --numprocesses 2 tests/unit shared/labelsieve $(ARGS)

# In their own order the slow acceptance tests start first, so both cores stay busy to the end.
test: .venv/has-dev servers
	sh deploy/install-linters.sh
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PYTHONPATH=shared $(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict

campaign: .venv/has-dev servers
	$(BIN)/python -m tests.campaign $(ARGS)

# One file: make interop TESTS=tests/interop/test_debezium.py
TESTS ?= tests/interop
interop: export PATH := $(PATH):$(CURDIR)/.venv/interop/conda/bin
interop: .venv/interop/installed $(if $(filter tests/interop,$(TESTS)),pytorch)
	$(BIN)/python -m pytest $(TESTS) $(ARGS)

.venv/interop/installed: tests/interop/install.sh $(wildcard tests/interop/maven/*/pom.xml) | .venv/has-interop servers
	sh tests/interop/install.sh
	touch $@

# PyTorch has an environment of its own, so that .venv can show that scorers work without it.
pytorch: .venv/pytorch/installed | .venv/has-dev
	.venv/pytorch/bin/python -m pytest --noconftest tests/interop/pytorch $(ARGS)

.venv/pytorch/installed: pyproject.toml | .venv/has-dev
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv/pytorch --override-channels --channel conda-forge \
	    python=3.11 pytorch-cpu
	$(BIN)/uv pip install --quiet --python .venv/pytorch --constraint deploy/constraints.txt \
	    --editable '.[torch]' pytest
	touch $@

servers:
	sh deploy/install-servers.sh

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-library: pyproject.toml deploy/constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/has-%: pyproject.toml deploy/constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	touch $@
