.PHONY: test-browser

BROWSER_VENV := .venv-browser

$(BROWSER_VENV)/.installed: pyproject.toml constraints.txt tests/browser/constraints.txt
	$(PYTHON) -m venv $(BROWSER_VENV)
	$(BROWSER_VENV)/bin/python $(PIP_INSTALL) -c tests/browser/constraints.txt \
		-e . playwright hypothesis pytest-timeout
	touch $@

# Playwright drives the system's Chromium, and downloads no browser of its own.
# The warning is about settings for plugins that this environment has no need of.
test-browser: $(BROWSER_VENV)/.installed
	command -v chromium >/dev/null || { \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update -qq && \
		$$sudo apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core; }
	$(BROWSER_VENV)/bin/pytest -q -W ignore::pytest.PytestConfigWarning tests/browser
