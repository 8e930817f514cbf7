.PHONY: test-frameworks

# The frameworks choose their own SDK versions, so they have their own environment and pins.
.venv-frameworks/.installed: pyproject.toml tests/frameworks/constraints.txt
	$(PYTHON) -m venv .venv-frameworks
	.venv-frameworks/bin/python -m pip install --quiet --disable-pip-version-check \
		-c tests/frameworks/constraints.txt -e . hypothesis pytest-asyncio pytest-timeout \
		openai-agents langgraph langchain-openai langchain-anthropic 'pydantic-ai-slim[openai,anthropic]' \
		strands-agents google-adk
	touch $@

test-frameworks: .venv-frameworks/.installed
	.venv-frameworks/bin/pytest -q tests/frameworks
