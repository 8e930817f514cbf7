.PHONY: test-workflows

ACTIONLINT := .cache/actionlint

$(ACTIONLINT)/bin/actionlint:
	micromamba create --quiet --yes --prefix "$(abspath $(ACTIONLINT))" \
		--override-channels --channel conda-forge actionlint=1.7.12 shellcheck=0.11.0

test-workflows: install $(ACTIONLINT)/bin/actionlint
	PATH="$(abspath $(ACTIONLINT))/bin:$$PATH" $(BIN)/pytest -q tests/install/test_workflows.py
