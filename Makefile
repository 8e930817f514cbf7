PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := pytest -q -n 4 --dist loadfile
# Long runs of Kensa's own logic, whose use of libraries the other tests cover on other versions.
SKIP_LONG := $(addprefix --ignore=tests/,test_manual.py variants/test_runs.py auditing/test_audit.py \
	auditing/test_offline.py fixtures/test_demo.py results/test_suspects.py onboarding/test_documented_workflows.py \
	ideas/test_incident_page.py $(patsubst %,runner/test_%.py,blame cached chaos concurrency confirming control))
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: install format lint typecheck test check update-snapshots update-examples
.PHONY: test-install test-lowest test-newest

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

# Tests start Kensa hundreds of times, perhaps where Python may not cache bytecode itself.
test: install
	$(BIN)/python -m compileall -q kensa plugin
	$(BIN)/$(PYTEST)

check: lint typecheck test

update-snapshots: install
	$(BIN)/pytest -q tests/reports tests/results --inline-snapshot=fix

update-examples: install
	$(BIN)/python tests/support/schemas.py
	$(BIN)/python tests/support/cli_reference.py

test-install: install
	$(BIN)/pytest -q tests/install/test_install.py

# Kensa's own dependencies at their floors, and whatever test tools still fit beside them.
test-lowest: install
	$(PYTHON) -m venv .venv-lowest
	$(BIN)/python tests/support/floors.py > .venv-lowest/floors.txt
	.venv-lowest/bin/python -m pip install --quiet -c .venv-lowest/floors.txt -e '.[dev]'
	.venv-lowest/bin/python -m compileall -q kensa plugin
	.venv-lowest/bin/$(PYTEST) $(SKIP_LONG)

test-newest:
	test -d .cache/newest || micromamba create --yes --quiet --prefix $(abspath .cache/newest) \
		--override-channels --channel conda-forge python
	.cache/newest/bin/python -m venv .venv-newest
	.venv-newest/bin/python -m pip install --quiet --prefer-binary \
		--only-binary numpy,grpcio -e '.[dev]'
	.venv-newest/bin/python -m compileall -q kensa plugin
	.venv-newest/bin/$(PYTEST) $(SKIP_LONG)

-include fixtures/*/targets.mk tests/*/targets.mk
