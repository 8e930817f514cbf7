.PHONY: test-clients

# LiteLLM and the cloud SDKs choose their own versions, so they have their own environment and pins.
.venv-clients/.installed: pyproject.toml tests/clients/constraints.txt
	$(PYTHON) -m venv .venv-clients
	.venv-clients/bin/python -m pip install --quiet --disable-pip-version-check \
		-c tests/clients/constraints.txt -e . hypothesis pytest-asyncio pytest-timeout \
		aiohttp boto3 google-genai litellm ollama requests
	touch $@

tests/clients/node_modules/.installed: tests/clients/package.json
	npm install --prefix tests/clients --silent --no-package-lock --no-audit --no-fund
	touch $@

test-clients: .venv-clients/.installed tests/clients/node_modules/.installed
	.venv-clients/bin/python -m compileall -q kensa plugin
	.venv-clients/bin/pytest -q tests/clients
