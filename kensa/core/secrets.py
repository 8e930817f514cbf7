"""Keeps credentials out of whatever Kensa writes."""

import functools
import os
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

MASK = "[secret]"

SECRET_PATTERN = re.compile(
    r"\b(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|xox[abprs]-|glpat-|gsk_|xai-|hf_|AIza)"
    r"(?=[\w-]{0,64}[0-9A-Z])[\w-]{16,}"
    r"|\b(?:AKIA|ASIA)[0-9A-Z]{16}\b"
    r"|\beyJ[\w-]{8,2048}\.eyJ[\w-]{8,}\.[\w-]{8,}"
    r"|(?<=\bBearer )(?=[\w.~+/=-]{0,64}[0-9A-Z_-])[\w.~+/=-]{12,}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[\w\s+/=\\]*(?:-----END [A-Z ]*PRIVATE KEY-----)?",
    re.ASCII,
)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]{0,256}:)[^/\s@]{1,256}@")
_SECRET_FIELD = re.compile(
    r"(?:.*[._-])?(?:authorization|api[_-]?key|access_token|client_secret|password|cookie)", re.I
)
_SECRET_VARIABLE = re.compile(
    r"(?:.*_)?(?:(?:API)?KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|HEADERS)(?:_\d+)?", re.I
)
# Substring tests are many times quicker than the patterns, and rule most text out.
_CLUES = (
    *("sk-", "k_live_", "k_test_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "xox"),
    *("glpat-", "gsk_", "xai-", "hf_", "AIza", "AKIA", "ASIA", "eyJ", "Bearer ", "PRIVATE KEY"),
)
_FIELD_CLUES = ('ization"', 'key"', 'token"', 'secret"', 'password"', 'cookie"')

_known: tuple[str, ...] = ()
"""Longest first. Replaced and never changed, since any thread may be reading it."""
_learning = threading.RLock()
_listener: tuple[int, Callable[[str], None]] | None = None


def remember(secret: str) -> None:
    """Mask this value from now on, unless it is so plain that masking would garble honest text."""
    global _known
    is_word = secret.isalpha() and secret.islower() and len(secret) < 16
    if len(secret) >= 8 and not is_word and not secret.startswith("/") and secret not in _known:
        with _learning:
            _known = tuple(sorted((*_known, secret), key=len, reverse=True))
        if _listener and _listener[0] == os.getpid():
            _listener[1](secret)


def remember_environment() -> None:
    for name in os.environ:
        if _is_secret_variable(name):
            remember(os.environ[name].strip())


def watch_environment() -> None:
    """Learn each variable as it is set: the user's code may load a .env file, and then crash."""

    def hear(event: str, args: tuple[Any, ...]) -> None:
        if event == "os.putenv" and _is_secret_variable(os.fsdecode(args[0])):
            remember(os.fsdecode(args[1]).strip())

    sys.addaudithook(hear)


def share_secrets(listener: Callable[[str], None]) -> None:
    """Tell of each new secret, so that the process which writes this one's results can mask it."""
    global _listener
    _listener = (os.getpid(), listener)


def scrub(text: str) -> str:
    for secret in _known:
        text = text.replace(secret, MASK)
    if any(clue in text for clue in _CLUES):
        text = SECRET_PATTERN.sub(MASK, text)
    return _URL_PASSWORD.sub(rf"\1{MASK}@", text) if "://" in text else text


def scrub_value(value: Any) -> Any:
    """Scrub the text in a JSON value, and whatever stands under a name such as `api_key`."""
    if isinstance(value, str):
        return scrub(value)
    if isinstance(value, list | tuple):
        return [scrub_value(item) for item in value]
    if isinstance(value, dict):
        return {
            scrub(name): MASK
            if isinstance(item, str | list) and _SECRET_FIELD.fullmatch(name)
            else scrub_value(item)
            for name, item in value.items()
        }
    return value


def may_hold_secret(json_text: str) -> bool:
    """False only if `scrub_value` would leave this document as it is."""
    lowered = json_text.lower()
    return (
        any(clue in lowered for clue in _FIELD_CLUES)
        # JSON spells some characters differently, so such a secret cannot be searched for.
        or any('"' in secret or "\\" in secret or not secret.isprintable() for secret in _known)
        or scrub(json_text.replace("\\n", " ").replace("\\t", " ")).count(MASK)
        > json_text.count(MASK)
    )


@functools.cache
def _is_secret_variable(name: str) -> bool:
    return _SECRET_VARIABLE.fullmatch(name) is not None


remember_environment()
