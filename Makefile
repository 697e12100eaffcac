PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slurm benchmark check-gpu lint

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

benchmark: install
	$(BIN)/python benchmarks/speed.py "$(or $(PACS),$(error Give PACS=FOLDER))"

check-gpu: install
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('There is no CUDA device.')"
	$(BIN)/pytest -m gpu
	$(BIN)/python benchmarks/speed.py "$(or $(PACS),$(error Give PACS=FOLDER))" --device cuda --rows training norm overhead

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
