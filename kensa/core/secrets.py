"""Keeps credentials out of whatever Kensa writes."""

import functools
import os
import re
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

_known: set[str] = set()


def remember(secret: str) -> None:
    """Mask this value from now on, unless it is so plain that masking would garble honest text."""
    is_word = secret.isalpha() and secret.islower() and len(secret) < 16
    if len(secret) >= 8 and not is_word and not secret.startswith("/") and secret not in _known:
        _known.add(secret)
        _longest_first.cache_clear()


def remember_environment() -> None:
    """Call again after user code has run: it may have loaded a .env file."""
    for name in os.environ:
        if _is_secret_variable(name):
            remember(os.environ[name].strip())


def scrub(text: str) -> str:
    for secret in _longest_first():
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


@functools.cache
def _longest_first() -> list[str]:
    return sorted(_known, key=len, reverse=True)


remember_environment()
