"""Knows a model API by its host or its path."""

import re

# The values are the providers' names in genai-prices.
_PROVIDERS = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "openai.azure.com": "azure",
    "services.ai.azure.com": "azure",
    "generativelanguage.googleapis.com": "google",
    "aiplatform.googleapis.com": "google",
    "api.mistral.ai": "mistral",
    "api.groq.com": "groq",
    "api.cohere.com": "cohere",
    "api.cohere.ai": "cohere",
    "api.deepseek.com": "deepseek",
    "api.x.ai": "x-ai",
    "api.together.xyz": "together",
    "api.together.ai": "together",
    "api.fireworks.ai": "fireworks",
    "api.perplexity.ai": "perplexity",
    "api.cerebras.ai": "cerebras",
    "openrouter.ai": "openrouter",
}
_HOST = re.compile(rf"(?:^|[.-])({'|'.join(map(re.escape, _PROVIDERS))})$")
_BEDROCK = re.compile(r"bedrock-(?:agent-)?runtime[\w.-]*\.amazonaws\.com")
_MODEL_PATH = re.compile(
    r"(?:/chat/completions|/v1/(?:completions|embeddings)|(?::|%3A)(?:streamG|g)enerateContent"
    r"|/model/.+/(?:converse|invoke)[\w-]*)$"
)
# Parts of the providers' APIs that run no billed model.
_FREE_PATH = re.compile(
    r"/(?:files|uploads|vector_stores|moderations|models|conversations|containers|skills"
    r"|count_tokens|input_tokens|traces/ingest|oauth)(?:/|$)"
)


def provider_at(host: str) -> str | None:
    host = host.lower().rstrip(".")
    if _BEDROCK.fullmatch(host):
        return "aws"
    found = _HOST.search(host)
    return _PROVIDERS[found[1]] if found else None


def runs_a_model(method: str, path: str, *, at_provider: bool) -> bool:
    if method != "POST":
        return False
    if _MODEL_PATH.search(path):
        return True
    # Google names the action after a colon: /models/NAME:predict.
    return at_provider and (":" in path or not _FREE_PATH.search(path))
