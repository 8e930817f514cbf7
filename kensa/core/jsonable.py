"""Turns any value into strict JSON data, without raising and without consuming it."""

import dataclasses
import datetime
import enum
import math
from collections.abc import Callable, Mapping, Set
from typing import Any

import msgspec

from kensa.core.text import encodable

# Deeper than real tool arguments go, and well inside the interpreter's stack.
MAX_DEPTH = 64

Own = Callable[[Any], str | None]


def jsonable(value: Any, own: Own | None = None) -> Any:
    """`own` may give the text for any part, in place of the usual."""
    return _convert(value, (), own)


def _convert(value: Any, parents: tuple[int, ...], own: Own | None) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if id(value) in parents or len(parents) >= MAX_DEPTH:
        return "[nested too deeply]"
    try:
        return _convert_by_type(value, (*parents, id(value)), own)
    except Exception:  # The user's own repr, property or serialiser failed.
        return f"<{type(value).__name__}>"


def _convert_by_type(value: Any, parents: tuple[int, ...], own: Own | None) -> Any:
    if own and (text := own(value)) is not None:
        return text
    if isinstance(value, enum.Enum):
        return _convert(value.value, parents, own)
    if isinstance(value, str):
        return encodable(str.__str__(value))
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, bytes | bytearray):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, Mapping):
        return {str(_convert(k, parents, own)): _convert(v, parents, own) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_convert(item, parents, own) for item in value]
    if isinstance(value, Set):
        return sorted((_convert(item, parents, own) for item in value), key=str)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, msgspec.Struct):
        return _convert(msgspec.structs.asdict(value), parents, own)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value))
        return {name: _convert(getattr(value, name), parents, own) for name in names}
    if hasattr(type(value), "model_dump"):
        return _convert(value.model_dump(), parents, own)
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return _convert(value.tolist(), parents, own)
    return encodable(str(value))
