BIN := .venv/bin

.PHONY: run test quick lint generated setup

run: setup  ## open the window; pass arguments as ARGS="check linear"
	@$(BIN)/kernelscope $(ARGS)

test: setup  ## one thread a process, since there is a process for each core
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal --maxprocesses 8 $(ARGS)

quick:  ## for daily work: all but the tests that are marked slow, or need a GPU
	@$(MAKE) --no-print-directory test ARGS="-m 'not slow and not gpu' $(ARGS)"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

generated: setup  ## after changing an op's declaration, an option or a JSON field
	$(BIN)/python scripts/generate.py

setup:
	@bash scripts/setup.sh
