"""Reads the ids and times of a record, however its exporter spelt them."""

import base64
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from kensa.core.text import encodable

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_HEX = re.compile(r"(?:0x)?([0-9a-f]+)", re.I)
_BASE64 = re.compile(r"[\w+/-]{22}==|[\w+/-]{11}=", re.ASCII)
_NUMBER = re.compile(r"\d{1,20}(\.\d+)?", re.ASCII)
_MAX_ID_CHARS = 1000
_MAX_NS = 2**63
TRACE_ID_DIGITS, SPAN_ID_DIGITS = 32, 16


class BadRecord(ValueError):
    """Says what is wrong with one record. It never quotes a value, which may be private."""


def optional_id(value: Any, digits: int) -> str | None:
    """As lower-case hex where it is a number, so that one trace has one id in every container."""
    if isinstance(value, int) and value > 0:
        return f"{value:0{digits}x}"[:_MAX_ID_CHARS]
    if not isinstance(value, str) or not 0 < len(value) <= _MAX_ID_CHARS:
        return None
    if (found := _HEX.fullmatch(value)) and len(found[1]) == digits:
        return found[1].lower()
    if _BASE64.fullmatch(value):
        return base64.b64decode(value.replace("-", "+").replace("_", "/")).hex()
    return encodable(value)


def required_id(value: Any, digits: int) -> str:
    if found := optional_id(value, digits):
        return found
    raise BadRecord(f"it has no {'trace' if digits == TRACE_ID_DIGITS else 'span'} id")


def time_ns(value: Any, what: str, *, unit_ns: int | None = None) -> int:
    """From ISO 8601 (UTC unless it says), or a number whose unit, if not given, its size tells."""
    if isinstance(value, str) and (number := _NUMBER.fullmatch(value)):
        value = float(value) if number[1] else int(value)
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value.strip())
        except ValueError:
            raise BadRecord(f"its {what} is not an ISO 8601 time or a number") from None
        elapsed = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
        value, unit_ns = elapsed // timedelta(microseconds=1), 1000
    if value is None:
        raise BadRecord(f"it has no {what}")
    if isinstance(value, int | float) and 0 <= value < _MAX_NS:
        # Only one unit puts a time between 2001 and 2286.
        unit_ns = unit_ns or next((n for n in (10**9, 10**6, 10**3) if 1e18 <= value * n < 1e19), 1)
        if value * unit_ns < _MAX_NS:
            return int(value * unit_ns)
    raise BadRecord(f"its {what} is not a time between 1970 and 2262")


def objects(value: Any, what: str) -> list[dict[str, Any]]:
    if value is None:
        return []
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return value
    raise BadRecord(f"its {what} are not a list of objects")
