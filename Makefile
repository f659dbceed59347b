PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint acceptance lab bench clean

demo: .venv/installed
	$(BIN)/clusterman demo

test: lint
	$(BIN)/pytest -q -n 2

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

acceptance: .venv/installed-dev .tools/installed
	acceptance/install-browser
	$(BIN)/pytest -q -n 4 --dist loadfile --no-loadscope-reorder acceptance

lab: .venv/installed-dev .tools/installed
	$(BIN)/python -m tests.support.lab .lab

bench: .venv/installed-dev .tools/installed
	@status=0; for name in loaded_lab many_pools deciding_together reaction aws_calls interruptions memory claims saved_files storing planning searching large_pool simulating; do $(BIN)/python -m benchmarks.$$name || status=1; done; exit $$status

clean:
	rm -rf .venv .tools .lab .tox dist

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/installed

.tools/installed: acceptance/install-tools
	acceptance/install-tools .tools
	touch $@
