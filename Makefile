PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test lint check-install

demo: .venv/installed
	$(BIN)/transferkit fit recipes/digits.yaml

test: .venv/installed
	@# Where Python may not write bytecode, each process that a test starts would compile the package again.
	$(BIN)/python -m compileall -q transferkit
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-install: .venv/installed
	bash .ci/check-install

.venv/installed: pyproject.toml .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
