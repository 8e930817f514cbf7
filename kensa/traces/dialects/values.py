"""Reads attribute values, which may be JSON text, of the wrong type, or absent."""

import json
from collections.abc import Mapping
from typing import Any

Attributes = Mapping[str, Any]

# OpenInference writes this in place of what it was told to hide.
_HIDDEN = "__REDACTED__"
# Above any real count, and small enough that sums fit in JSON's integers.
_MAX_AMOUNT = 10**12


def parsed(value: Any) -> Any:
    """The value that JSON text spells, even if encoded twice. Other text stays as it is."""
    for _ in range(2):
        if not isinstance(value, str) or not value.lstrip().startswith(("{", "[", '"')):
            break
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            break
    return value


def first(attributes: Attributes, *keys: str) -> Any:
    for key in keys:
        if (value := attributes.get(key)) is not None and value != _HIDDEN:
            return value
    return None


def first_text(attributes: Attributes, *keys: str) -> str | None:
    for key in keys:
        if (value := attributes.get(key)) and isinstance(value, str):
            return value
    return None


def amount(attributes: Attributes, *keys: str) -> float | None:
    """The first of these that is a plausible quantity, as a number or as text."""
    for key in keys:
        value = attributes.get(key)
        if isinstance(value, str):
            try:
                value = float(value)
            except ValueError:
                continue
        if isinstance(value, int | float) and 0 <= value <= _MAX_AMOUNT:
            return float(value)
    return None


def as_dict(value: Any) -> dict[str, Any]:
    value = parsed(value)
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    value = parsed(value)
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def numbered(attributes: Attributes, prefix: str) -> list[dict[str, Any]]:
    """The items of a list that was flattened to `<prefix>N.<key>`."""
    items: dict[str, dict[str, Any]] = {}
    for key, value in attributes.items():
        if key.startswith(prefix) and value != _HIDDEN:
            index, _, rest = key[len(prefix) :].partition(".")
            if index.isdecimal():
                items.setdefault(index, {})[rest] = value
    return [items[index] for index in sorted(items, key=lambda digits: (len(digits), digits))]
