BIN := .venv/bin

.PHONY: run test lint catalog setup

run: setup  ## open the window; pass arguments as ARGS="check linear"
	@$(BIN)/kernelscope $(ARGS)

test: setup  ## one thread a process, since there is a process for each core
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 8 $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

catalog: setup  ## after changing an op's declaration
	$(BIN)/python scripts/write_catalog.py

setup:
	@bash scripts/setup.sh
