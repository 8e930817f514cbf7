"""Reads a function's signature as a schema, and gives a call the defaults that a schema states."""

import contextlib
import enum
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from kensa.core.jsonable import jsonable
from kensa.traces.dialects.values import as_dict, as_list, first
from kensa.trial.filters import differences

# Any other default may be a framework's marker, such as pydantic's Field(...).
_DATA = (str, int, float, list, tuple, dict, enum.Enum, type(None))
_CHOICES = ("anyOf", "oneOf", "allOf")


def schema_of(function: Callable[..., Any]) -> dict[str, Any] | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    named = [
        each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    properties = {
        each.name: {"default": jsonable(each.default)} if isinstance(each.default, _DATA) else {}
        for each in named
        if each.name not in ("self", "cls")
    }
    return {"properties": properties, "additionalProperties": len(named) < len(parameters)}


def resolved(schema: Any, wanted: Any, root: Any) -> Any:
    """With each `$ref` and optional type spelt out, as far in as the filter goes."""
    if not isinstance(schema, dict):
        return schema
    options = as_list(first(schema, *_CHOICES))
    if len(real := [each for each in options if as_dict(each).get("type") != "null"]) == 1:
        schema = {k: v for k, v in schema.items() if k not in _CHOICES} | as_dict(real[0])
    section, _, name = str(schema.get("$ref")).removeprefix("#/").partition("/")
    if named := as_dict(as_dict(root.get(section)).get(name)):
        schema = {k: v for k, v in schema.items() if k != "$ref"} | named
    if isinstance(wanted, Mapping) and (fields := as_dict(schema.get("properties"))):
        inner = {key: resolved(fields[key], wanted[key], root) for key in fields if key in wanted}
        return schema | {"properties": fields | inner}
    for item in wanted if isinstance(wanted, list | tuple) else ():
        schema = schema | {"items": resolved(schema.get("items"), item, root)}
    return schema


def with_defaults(wanted: Any, arguments: Any, schemas: list[Any], definitions: Any) -> Any:
    """Adds only what the filter asks for and would match. The first schema with a default counts.

    `definitions` are those that a `$ref` may name.
    """
    if not (isinstance(wanted, Mapping) and isinstance(arguments, dict)):
        return arguments
    schemas = [as_dict(each) for each in schemas]
    schemas += [definitions.get(str(each.get("$ref")).rpartition("/")[2]) for each in schemas]
    filled = dict(arguments)
    for given, value in wanted.items():
        key = str(jsonable(given))
        fields = [as_dict(as_dict(as_dict(each).get("properties")).get(key)) for each in schemas]
        if key in filled:
            filled[key] = with_defaults(value, filled[key], fields, definitions)
        elif stated := [each["default"] for each in fields if "default" in each]:
            filled |= {key: stated[0]} if _fits_default(value, stated[0]) else {}
    return filled


def _fits_default(wanted: Any, default: Any) -> bool:
    """mock.ANY asks whether the argument was given, and `lambda n: n > 100` may not take None."""
    with contextlib.suppress(Exception):
        return wanted != object() and not any(differences(wanted, default, "default"))
    return False
