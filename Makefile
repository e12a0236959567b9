PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint check-install

demo: .venv/installed
	$(BIN)/transferkit fit recipes/digits.yaml

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-install: .venv/installed
	bash .ci/check-install

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
