"""The one classifier of a model API's failures, for the agent's calls and the judge's alike."""

import contextlib
import email.utils
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from kensa.core import clock

FailureCode = Literal[
    "no_key",
    "bad_key",
    "no_credit",
    "throttled",
    "unavailable",
    "timed_out",
    "unreachable",
    "broken_reply",
]

# The providers and SDKs give these only as words.
_NO_KEY = re.compile(
    "Missing credentials|api_key client option must be set|Could not resolve authentication method"
    "|No API key was provided|Missing key inputs argument|Unable to locate credentials"
)
_BAD_KEY = re.compile(r"API key not valid|API key expired")  # Gemini answers these with a 400.
_NO_CREDIT = re.compile(r"insufficient_quota|billing_(?:hard_limit|not_active)|credit balance")
_THROTTLED_IN_STREAM = re.compile(
    r"rate_limit|throttlingException|too_many_requests|resource_exhausted|\(429\)"
)
_UNAVAILABLE_IN_STREAM = re.compile(
    r"overloaded|server_error|api_error|\(5\d\d\)"
    r"|\((?:(?:service_)?unavailable|internal|gateway_timeout|deadline_exceeded)\)"
    r"|(?:internalServer|serviceUnavailable|modelStreamError|modelTimeout)Exception"
)
_SDKS = ("openai", "anthropic", "botocore")


@dataclass(frozen=True, kw_only=True)
class Failure:
    code: FailureCode | None
    """None for a fault in the request itself, which is the doing of whoever sent it."""
    text: str
    status: int | None = None
    retry_after_s: float | None = None
    is_final: bool = False
    """The server has said not to try again."""

    @property
    def may_pass(self) -> bool:
        """Whether the provider is only busy."""
        return self.code in ("throttled", "unavailable")

    @property
    def needs_fixing(self) -> bool:
        return self.code in ("no_key", "bad_key", "no_credit")


def classify(
    text: str,
    status: int | None,
    *,
    retry_after_s: float | None = None,
    cut_off: bool = False,
) -> Failure:
    """`cut_off` is for a connection that could not be made, or that broke."""
    in_stream = (status or 200) < 300
    code: FailureCode | None = None
    if _NO_KEY.search(text):
        code = "no_key"
    elif status in (401, 403) or _BAD_KEY.search(text):
        code = "bad_key"
    elif status == 402 or _NO_CREDIT.search(text):
        code = "no_credit"
    elif status == 429 or (in_stream and _THROTTLED_IN_STREAM.search(text)):
        code = "throttled"
    elif (
        status in (408, 409)
        or (status or 0) >= 500
        or (in_stream and _UNAVAILABLE_IN_STREAM.search(text))
    ):
        code = "unavailable"
    elif cut_off and status and in_stream:
        code = "broken_reply"
    elif cut_off:
        code = "timed_out" if "Timeout" in text.partition(":")[0] else "unreachable"
    return Failure(code=code, text=text, status=status, retry_after_s=retry_after_s)


def failure_of(error: BaseException) -> Failure | None:
    """None unless an SDK raised it. By name, so that no SDK is imported."""
    text = describe(error)
    kinds = {
        kind.__name__ for kind in type(error).__mro__ if kind.__module__.partition(".")[0] in _SDKS
    }
    if _NO_KEY.search(text) and (kinds or isinstance(error, TypeError | ValueError)):
        return classify(text, None)
    if "APIError" not in kinds:
        return None
    headers = getattr(getattr(error, "response", None), "headers", {})
    failure = classify(
        f"{text} {getattr(error, 'code', None) or ''}".strip(),
        getattr(error, "status_code", None),
        retry_after_s=retry_after_s(headers),
        cut_off="APIConnectionError" in kinds,
    )
    return replace(failure, is_final=headers.get("x-should-retry") == "false")


def retry_after_s(headers: Mapping[str, str]) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with contextlib.suppress(KeyError, ValueError):
            if math.isfinite(wait_s := float(headers[name]) * unit_s):
                return max(0.0, wait_s)
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, email.utils.mktime_tz(date) - clock.now_ns() / 1e9) if date else None


def error_text(error: Any) -> str:
    """The message and code in an API's error, which may be a whole body."""
    if isinstance(error, str):
        with contextlib.suppress(ValueError, RecursionError):
            error = json.loads(error)
    if isinstance(error, list) and error:  # From Gemini, where a stream was asked for.
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") or error
    if isinstance(error, dict):
        code = error.get("code") or error.get("type")
        error = f"{error.get('message', '')} ({code})" if code else error.get("message", error)
    return str(error).strip()


def describe(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:  # Its own __str__ failed.
        return type(error).__name__


def chain_of(error: BaseException) -> Iterator[BaseException]:
    """The error, its causes, and the members of its groups."""
    waiting, seen = [error], set()
    while waiting:
        if id(each := waiting.pop()) not in seen:
            seen.add(id(each))
            yield each
            cause = each.__cause__ or (None if each.__suppress_context__ else each.__context__)
            waiting += [cause] if cause else []
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else []
