.PHONY: test-postgres

.venv-postgres/.installed: pyproject.toml constraints.txt tests/postgres/constraints.txt
	$(PYTHON) -m venv .venv-postgres
	.venv-postgres/bin/python $(PIP_INSTALL) -c tests/postgres/constraints.txt \
		-e . 'psycopg[binary]' hypothesis pytest-asyncio pytest-timeout
	touch $@

# Debian keeps the server's programs off the PATH. The tests start a server of their own.
test-postgres: .venv-postgres/.installed
	command -v pg_ctl >/dev/null || ls /usr/lib/postgresql/*/bin/pg_ctl >/dev/null 2>&1 || { \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update -qq && \
		$$sudo env DEBIAN_FRONTEND=noninteractive \
			apt-get install -y -qq --no-install-recommends postgresql; }
	PATH="$$PATH:$$(ls -d /usr/lib/postgresql/*/bin | tail -1)" \
		.venv-postgres/bin/pytest -q tests/postgres
