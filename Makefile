PYTHON ?= python3
BIN := .venv/bin
OLDEST ?= build/oldest-venv
TESTS ?= --numprocesses auto --maxprocesses 4

.PHONY: install demo test test-quick test-oldest test-slurm benchmark reproduce check-gpu lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[all,dev]'
	touch $@

demo: install
	$(BIN)/nudg demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest $(TESTS)

# tests/slow.txt says which tests this leaves out.
test-quick: install
	OMP_NUM_THREADS=1 $(BIN)/pytest $(TESTS) -m "not slow and not slurm"

# The lowest version of each dependency that pyproject.toml allows.
$(OLDEST)/installed: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/pip install --quiet uv
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct --upgrade \
		--requirements pyproject.toml --extra all --extra test --editable .
	touch $@

test-oldest: $(OLDEST)/installed
	PYTHONPATH="$(CURDIR)/src" OMP_NUM_THREADS=1 $(OLDEST)/bin/pytest $(TESTS)

test-slurm: install
	tests/slurm/with-slurm $(BIN)/pytest -m slurm tests/slurm

benchmark: install
	$(BIN)/python benchmarks/speed.py "$(or $(PACS),$(error Give PACS=FOLDER))"

HAS_CUDA := $(BIN)/python -c "import sys, torch; sys.exit(not torch.cuda.is_available())"
HAS_MPS := $(BIN)/python -c "import sys, torch; sys.exit(not torch.backends.mps.is_available())"

# The benchmark is for CUDA alone, so a Mac runs only the tests and needs no PACS.
check-gpu: install
	@$(HAS_CUDA) || $(HAS_MPS) || { echo "PyTorch finds neither a CUDA nor an MPS device." >&2; exit 1; }
	$(BIN)/pytest -m gpu
	if $(HAS_CUDA); then \
		PACS="$(PACS)"; \
		$(BIN)/python benchmarks/speed.py "$${PACS:?Give PACS=FOLDER}" --device cuda --rows training norm overhead; \
	fi

# The NU paper's four rows on PACS, beside its figures. Repeat it to resume. Without CUDA it is one trial of a
# shorter run, with a smaller batch. SWAD then needs evaluations more often, to find its valley.
SHORTENED := --trials 1 --batch-size 16 --steps 401 --eval-every 50 --out runs/reproduce-shortened
reproduce: install
	$(BIN)/nudg compare "$(or $(PACS),$(error Give PACS=FOLDER))" --protocol swad --keep-models \
		--methods erm,erm-nu,swad,swad-nu \
		$$($(HAS_CUDA) && echo --trials 3 --out runs/reproduce || echo $(SHORTENED))

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
