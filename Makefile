PYTHON ?= python3
PORT ?= 8080
BIN := .venv/bin

.PHONY: run test bench

run: .venv/installed
	TIDELOOP_HOME=.home $(BIN)/tideloop serve examples --unpause --port $(PORT)

test: .venv/installed-test
	@sh .ci/system-packages
	@sh .ci/providers
	@sh .ci/airflow || [ -z "$$CI" ]
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports
	$(BIN)/pytest -n 3

bench: .venv/installed-bench
	$(BIN)/python benchmarks/run.py $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[$*]'
	@touch $@
