PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: install format lint typecheck test check update-snapshots

$(VENV)/.runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python $(PIP_INSTALL) -e .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime
	$(BIN)/python $(PIP_INSTALL) -e '.[dev]'
	touch $@

install: $(VENV)/.dev

format: install
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

typecheck: install
	$(BIN)/mypy

test: install
	$(BIN)/pytest -q -n 4 --dist worksteal

check: lint typecheck test

update-snapshots: install
	$(BIN)/pytest -q tests/reports --inline-snapshot=fix

-include fixtures/*/targets.mk tests/*/targets.mk
