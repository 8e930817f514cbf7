"""With no key an SDK fails before any request. An agent may swallow that, so it leaves a span."""

import functools
from typing import Any

from kensa.capture.sink import LiveSpan, active_sink
from kensa.traces.calls import CAPTURED, REJECTED
from kensa.wire.failures import describe, failure_of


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
            sink, failure = active_sink(), failure_of(error)
            if sink and failure and failure.code == "no_key" and sink.owner() == "agent":
                attributes = {CAPTURED: True, REJECTED: True, "gen_ai.operation.name": "chat"}
                LiveSpan(sink, "agent", "chat", attributes).end(describe(error))
            raise

    setattr(client, method, watched)
