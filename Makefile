PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slurm lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[all,dev]'
	touch $@

demo: install
	$(BIN)/nudg demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4

test-slurm: install
	tests/slurm/with-slurm $(BIN)/pytest -m slurm tests/slurm

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
