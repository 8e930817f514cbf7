PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV := .cache/uv/bin/uv
# More workers than cores, since many tests wait for a process or a timeout.
# A file stays with one worker, so that its fixtures' runs are made once.
PYTEST := pytest -q -n 4 --dist loadfile
CHAOS := tests/runner/test_chaos.py tests/runner/test_interruptions.py
MCP := tests/trial/test_mcp.py tests/trial/test_mcp_mocks.py tests/runner/test_mcp_runs.py
# Each of these takes a feature through many whole runs. Its rules have quicker tests too.
RUNS := $(addprefix tests/,test_feature_pairs.py cli/test_debugging.py reports/test_unread_connections.py \
	$(addprefix auditing/test_,audit.py honest_outcomes.py offline.py) \
	$(addprefix runner/test_,blame.py cached.py confirming.py provider.py run_fixtures.py))
QUICK := -m "not manual" $(addprefix --ignore=,$(CHAOS) $(MCP) $(RUNS))
# Kensa's own logic, whose use of libraries the other tests cover on other versions.
OWN_LOGIC := $(addprefix --ignore=tests/,auditing ideas results runner store \
	test_built_agents.py test_manual.py trial/test_tool_names.py trial/test_written_calls.py \
	trial/test_tool_filters.py trial/test_unused_mocks.py trial/test_partial_values.py)
# What tests/conftest.py and pytest's settings need in any environment.
TEST_TOOLS := hypothesis pytest-asyncio pytest-timeout

# uv compiles nothing unless asked, so Python must be free to keep the bytecode of what it imports.
unexport PYTHONDONTWRITEBYTECODE

# $(call environment,FOLDER,ARGUMENTS[,PYTHON]) makes an environment, and installs into it.
environment = { test -x $1/bin/python || $(UV) venv --quiet --python $(or $3,$(PYTHON)) $1; } && \
	$(UV) pip install --quiet --python $1/bin/python $2
# $(call pin,FILE,ARGUMENTS) pins whatever is new, and keeps each pin that still fits.
pin = $(UV) pip compile --quiet --python $(PYTHON) --no-header --no-annotate -o $1 pyproject.toml $2
# $(call apt_install,PACKAGES) holds a lock, since suites run side by side and apt does not.
apt_install = flock .cache/apt.lock $$([ "$$(id -u)" = 0 ] || echo sudo) sh -c 'apt-get update -qq && \
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $1'

.PHONY: install pin format lint typecheck bytecode test check update-snapshots update-examples
.PHONY: test-runs test-chaos test-mcp test-manual test-install test-lowest test-newest

$(UV):
	$(PYTHON) -m venv .cache/uv
	.cache/uv/bin/pip install --quiet --disable-pip-version-check -c constraints.txt uv

$(VENV)/.runtime: pyproject.toml constraints.txt | $(UV)
	$(call environment,$(VENV),-c constraints.txt -e .)
	touch $@

# Compiled, since the commands that tests start write no bytecode.
$(VENV)/.dev: $(VENV)/.runtime
	$(call environment,$(VENV),--compile-bytecode -c constraints.txt -e '.[dev]')
	touch $@

install: $(VENV)/.dev

pin: | $(UV)
	$(call pin,constraints.txt,--extra dev)

format: install
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

typecheck: install
	$(BIN)/mypy

bytecode: install
	$(BIN)/python -m compileall -q kensa plugin

test: bytecode
	$(BIN)/$(PYTEST) $(QUICK)

test-runs: bytecode
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not manual" $(RUNS)

test-chaos: bytecode
	$(BIN)/pytest -q $(CHAOS)

test-mcp: bytecode
	$(BIN)/pytest -q -m "not manual" $(MCP)

test-manual: bytecode
	$(BIN)/pytest -q -n 2 --dist loadfile -m manual

check: lint typecheck test

update-snapshots: install
	$(BIN)/pytest -q tests/reports tests/results --inline-snapshot=fix

update-examples: install
	$(BIN)/python tests/support/schemas.py
	$(BIN)/python tests/support/cli_reference.py

test-install: install
	$(BIN)/pytest -q tests/install/test_install.py

# Kensa's own dependencies at their floors, and whatever test tools still fit beside them.
.venv-lowest/.installed: pyproject.toml | $(UV)
	$(PYTHON) tests/support/floors.py > .cache/floors.txt
	$(call environment,$(@D),-c .cache/floors.txt -e '.[dev]')
	touch $@

.cache/newest/bin/python:
	micromamba create --yes --quiet --prefix $(abspath .cache/newest) \
		--override-channels --channel conda-forge python

NEWEST := --upgrade --only-binary numpy --only-binary grpcio --only-binary pyarrow -e '.[dev]'
.venv-newest/.installed: pyproject.toml | $(UV) .cache/newest/bin/python
	$(call environment,$(@D),$(NEWEST),.cache/newest/bin/python)
	touch $@

test-lowest test-newest: test-%: .venv-%/.installed
	.venv-$*/bin/python -m compileall -q kensa plugin
	.venv-$*/bin/$(PYTEST) $(QUICK) $(OWN_LOGIC)

-include fixtures/*/targets.mk tests/*/targets.mk
