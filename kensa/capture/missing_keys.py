"""With no key an SDK fails before any request. An agent may swallow that, so it leaves a span."""

import functools
from collections.abc import Callable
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


def patch_genai(genai: Any) -> None:
    _watch(genai.Client, "__init__")


def patch_botocore(auth: Any) -> None:
    _watch(auth.SigV4Auth, "add_auth", only_if=lambda signer: "bedrock" in signer._service_name)


def _watch(
    client: type | None, method: str, only_if: Callable[[Any], bool] = lambda _: True
) -> None:
    if client is None or (original := getattr(client, method, None)) is None:
        return

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            sink, failure = active_sink(), failure_of(error)
            if (
                sink
                and failure
                and failure.code == "no_key"
                and sink.owner() == "agent"
                and only_if(args[0])
            ):
                attributes = {CAPTURED: True, REJECTED: True, "gen_ai.operation.name": "chat"}
                LiveSpan(sink, "agent", "chat", attributes).end(describe(error))
            raise

    setattr(client, method, watched)
