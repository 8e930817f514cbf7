"""Sends one request through a provider's SDK, which is imported only when it is needed."""

import functools
import importlib
import time
from typing import Any

from kensa.judging.apis import Provider

# A hundred times the longest reply that the token cap allows.
MAX_REPLY_BYTES = 4_000_000


@functools.lru_cache(maxsize=16)
def endpoint(provider: Provider, base_url: str, key_argument: str, key: str) -> Any:
    """Cached, because loading certificates for a new client takes ten times a call's CPU."""
    sdk = importlib.import_module(provider)
    options = {
        key_argument: key,
        "base_url": base_url,
        "max_retries": 0,
        # A client that keeps no connection is safe to inherit across a fork.
        "default_headers": {"Connection": "close"},
    }
    if provider == "anthropic":
        return sdk.Anthropic(**options).messages.with_streaming_response
    return sdk.OpenAI(**options).chat.completions.with_streaming_response


def send(to: Any, request: dict[str, Any], timeout_s: float) -> bytes:
    """The SDK's timeout is for each read, and some gateways send spaces while a model hangs."""
    deadline = time.monotonic() + timeout_s
    body = bytearray()
    with to.create(**request, timeout=timeout_s) as response:
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise ValueError(f"its reply is over {MAX_REPLY_BYTES:,} bytes")
            if time.monotonic() > deadline:
                raise TimeoutError
    return bytes(body)
