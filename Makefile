PYTHON ?= python3
PORT ?= 8080
BIN := .venv/bin
# What needs no server, browser or provider, and takes under a minute.
QUICK := tests/unit tests/conformance/test_tables.py tests/simulation
# What runs again at the lower bounds of the dependencies, and on the newest Python.
OLDEST := tests/frontends/test_daemon.py tests/frontends/test_security.py \
	tests/integration/test_http.py tests/unit/test_ignoring.py \
	tests/integration/test_install.py::test_certificates_and_trusted_hosts \
	tests/integration/test_virtualenv.py::test_a_later_index_gives_only_what_the_earlier_lack
NEWEST := tests/engine/test_python_versions.py tests/unit/test_authoring.py tests/engine/test_operators.py \
	tests/engine/test_fresh_loads.py tests/integration/test_http.py

# The tests start thousands of processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint pytest test-quick test-platforms wheels oldest newest bench

run: .venv/installed
	TIDELOOP_HOME=.home $(BIN)/tideloop serve examples --unpause --port $(PORT)

test: .venv/installed-test
	@sh .ci/system-packages
	@sh .ci/providers
	@sh .ci/airflow || [ -z "$$CI" ]
	@sh .ci/libraries || [ -z "$$CI" ]
	@sh .ci/oidc-provider || [ -z "$$CI" ]
	@$(MAKE) --no-print-directory --keep-going -j 2 lint pytest

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

# A file's tests stay together, so its daemon and its browser start once. Many tests wait, so five fill two cores.
pytest: .venv/installed-test
	$(BIN)/pytest -n 5 --dist loadfile --no-loadscope-reorder --durations 10

test-quick: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/pytest -q -n 2 $(QUICK)

test-platforms: .venv/installed-test
	@sh .ci/pythons
	@$(MAKE) --no-print-directory --keep-going -j 3 wheels oldest newest

wheels:
	@sh .ci/wheels

oldest:
	FRESH_STARTS=1 .venv/oldest/bin/pytest -q -n 2 $(OLDEST) -k 'not kill_9'

newest:
	FRESH_STARTS=1 .venv/newest/bin/pytest -q -n 2 $(NEWEST)

bench: .venv/installed-bench
	@sh .ci/providers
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
