"""Says why a request to a model failed, and whether another attempt could help."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kensa.capture.model_request import retry_after_s
from kensa.core.text import clip

_MAX_QUOTED_CHARS = 400


@dataclass(frozen=True, kw_only=True)
class Failure:
    cause: str
    """Reads on from the model's name."""
    status: int | None = None
    passing: bool = False
    """It may be over by the next attempt."""
    timed_out: bool = False
    retry_after_s: float | None = None


def failure_of(error: Exception) -> Failure:
    chain = list(_causes(error))
    if status := getattr(error, "status_code", None):
        return _refusal(error, status)
    # By name, since the SDKs use httpx or httpx2, and leave errors in a body unwrapped.
    kinds = {kind.__name__ for link in chain for kind in type(link).__mro__}
    if kinds & {"APITimeoutError", "TimeoutException", "TimeoutError"}:
        return Failure(cause="timed out", passing=True, timed_out=True)
    if kinds & {"APIConnectionError", "TransportError"}:
        return Failure(cause=f"could not be reached ({quoted(chain[-1])})", passing=True)
    return Failure(cause=f"could not be asked ({quoted(error)})")


def quoted(said: object) -> str:
    return clip(" ".join(str(said).split()), _MAX_QUOTED_CHARS).rstrip(".")


def _refusal(error: Any, status: int) -> Failure:
    said = error.body
    for name in ("error", "message"):
        said = said.get(name, said) if isinstance(said, dict) else said
    headers = error.response.headers
    may_pass = status in (408, 409, 429) or status >= 500
    return Failure(
        cause=f"answered HTTP {status} ({quoted(said or error)})",
        status=status,
        passing=may_pass and headers.get("x-should-retry") != "false",
        retry_after_s=retry_after_s(headers),
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
