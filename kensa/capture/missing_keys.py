"""With no key an SDK fails before any request. An agent may swallow that, so it leaves a span."""

import functools
import re
from typing import Any

from kensa.capture.sink import LiveSpan, active_sink, describe
from kensa.traces.calls import CAPTURED, REJECTED

MISSING_KEY = re.compile(
    "Missing credentials|api_key client option must be set|Could not resolve authentication method"
)


def patch_openai(openai: Any) -> None:
    for name in ("OpenAI", "AsyncOpenAI", "AzureOpenAI", "AsyncAzureOpenAI"):
        _watch(getattr(openai, name, None), "__init__")


def patch_anthropic(anthropic: Any) -> None:
    for name in ("Anthropic", "AsyncAnthropic"):
        _watch(getattr(anthropic, name, None), "_validate_headers")


def _watch(client: type | None, method: str) -> None:
    if client is None or (original := getattr(client, method, None)) is None:
        return

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            sink = active_sink()
            if sink and MISSING_KEY.search(str(error)) and sink.owner() == "agent":
                attributes = {CAPTURED: True, REJECTED: True, "gen_ai.operation.name": "chat"}
                LiveSpan(sink, "agent", "chat", attributes).end(describe(error))
            raise

    setattr(client, method, watched)
