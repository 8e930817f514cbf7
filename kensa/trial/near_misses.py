"""Finds the name, the key or the value that a check's writer may have meant."""

import contextlib
import difflib
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kensa.core.jsonable import jsonable
from kensa.traces.dialects.values import as_dict, as_list, first
from kensa.traces.tool_names import MAX_NAME_CHARS, holds_words, snake_case
from kensa.trial.filters import as_converted, brief, differences, spelt_out

# A closing `.*` is left out, since `crm.*` names the tools of a server.
_REGEX_SYNTAX = re.compile(r"[\^$|(\[\\+]|\.\*.|_\.\*")
# Not the star of `SELECT *` or `COUNT(*)`.
_WILDCARD = re.compile(r"(?i)(?<!select )(?<!distinct )(?<!count\()\*")
_PACKAGING = "tool|fn|func|function|action|api|mcp|async|impl|handler|wrapper|new"
_SUFFIX = rf"s?(?:_?v?\d+(?!\d)|_(?:{_PACKAGING}))*"
_KINDS = {str: "string", int: "number", float: "number", bool: "boolean", dict: "object"}
_KINDS |= {list: "array", tuple: "array"}
_AS_WRITTEN = (
    "A value is compared as written: it is no pattern, range or choice. Give each value a check of "
    "its own or, in Python, give re.compile(...) or a function. A row has `arguments_match` "
    "and `result_contains`."
)


def tails_of(name: str) -> list[str]:
    """In snake case: the name, and what is left of it after each possible prefix."""
    words = snake_case(name).split("_")
    return ["_".join(words[start:]) for start in range(len(words))]


def has_suffix(tool: str, function: str) -> bool:
    """Whether the tool's name ends in the function's, and then only in a version or a word such as
    `tool`. `refund_status` says something else than `refund`."""
    pattern = re.compile(re.escape(snake_case(function)) + _SUFFIX)
    tails = tails_of(tool[:MAX_NAME_CHARS])
    return snake_case(function) not in tails and any(map(pattern.fullmatch, tails))


def is_regex_for(text: str, tool: str) -> bool:
    try:
        return bool(_REGEX_SYNTAX.search(text) and re.search(text, tool))
    except re.error:
        return False


def nearest(name: str, others: Iterable[str], likeness: float) -> str | None:
    by_lower = {each.lower(): each for each in sorted(others)}
    pieces = [each for each in re.split(r"[\s,;|]+", name.lower()) if each in by_lower]
    near = pieces or difflib.get_close_matches(name.lower(), by_lower, 1, likeness)
    return by_lower[near[0]] if near else None


def unknown_key(wanted: Any, schemas: list[Any], recorded: list[Any]) -> str | None:
    if isinstance(wanted, list | tuple):
        schemas = [as_dict(schema).get("items") for schema in schemas]
        items = [item for each in recorded for item in as_list(each)]
        return next(filter(None, (unknown_key(each, schemas, items) for each in wanted)), None)
    if not isinstance(wanted, Mapping):
        return None
    listed = [_properties(schema) for schema in schemas]
    declared = {key for each in listed for key in each or ()}
    fields = [each for each in recorded if isinstance(each, dict)]
    seen = {key for each in fields for key in each}
    for given, value in wanted.items():
        if (key := str(jsonable(given))) in declared | seen:
            inner = [each and each.get(key) for each in listed]
            if problem := unknown_key(value, inner, [each.get(key) for each in fields]):
                return problem
        elif listed and None not in listed:
            return (
                f"names the argument {key!r}, which is not in the tool's schema. "
                f"Write one of: {', '.join(sorted(declared)) or '(it takes none)'}."
            )
        elif meant := nearest(key, seen, 0.8) or min(
            (each for each in seen if holds_words(each, key)), default=None
        ):
            return (
                f"names the argument {key!r}, which no call had. Did you mean {meant!r}? "
                "Correct it or, if it is right, look for it in the arguments of tools.matching()."
            )
    return None


def unfit_result(wanted: Any, results: list[Any]) -> str | None:
    """No schema lists a result's keys, so a key must be very near, or have the wanted value."""
    if isinstance(wanted, list | tuple):
        items = [item for each in results for item in as_list(each)]
        return next(filter(None, (unfit_result(each, items) for each in wanted)), None)
    if isinstance(wanted, str) and wanted not in results:
        for found in results:
            is_part = isinstance(found, dict) and wanted in (*found, *found.values())
            if is_part or (isinstance(found, str) and _is_pattern(wanted, found)):
                return f"gives {brief(wanted)} where a result had {brief(found)}. {_AS_WRITTEN}"
    fields = [each for each in results if isinstance(each, dict)]
    seen = {key for each in fields for key in each}
    for given, value in wanted.items() if isinstance(wanted, Mapping) else ():
        if (key := str(jsonable(given))) in seen:
            if problem := unfit_result(value, [each.get(key) for each in fields]):
                return problem
        elif meant := nearest(key, seen, 0.9) or next(_keys_with(value, key, fields), None):
            return (
                f"names the key {key!r}, which no result had there. Did you mean {meant!r}? "
                "Correct it or, if it is right, use a function, or a row's `result_contains`."
            )
    return None


def _keys_with(value: Any, key: str, fields: list[dict[str, Any]]) -> Iterator[str]:
    """The paths of the same key further in, and of a similar key with the same text."""
    waiting = [("", each) for each in fields] if isinstance(value, str | int | float) else []
    for path, each in waiting:
        for other, found in each.items():
            # `{"refundable": True}` says something else than `{"refunded": True}`.
            is_like = other == key or (isinstance(value, str) and nearest(key, [other], 0.7))
            if isinstance(found, dict):
                waiting.append((f"{path}{other}.", found))
            elif is_like and not any(differences(value, found, "value")):
                yield f"{path}{other}"


def unfit_value(wanted: Any, schemas: list[Any], recorded: list[Any], place: str) -> str | None:
    """Why no call could have this value, or why one may have had the value that was meant."""
    if (kind := _KINDS.get(type(wanted))) is None:
        return None
    given = f"gives {brief(wanted)} for {place}"
    kinds = {_KINDS[type(each)] for each in recorded if type(each) in _KINDS}
    if wanted not in recorded:
        for found in recorded:
            if kind not in kinds and as_converted(wanted, found) == wanted:
                return f"{given}, which was {brief(found)}. Write it with that type."
            if isinstance(wanted, str) and isinstance(found, str) and _is_pattern(wanted, found):
                return f"{given}, which was {brief(found)}. {_AS_WRITTEN}"
    kinds |= {each for schema in schemas for each in _declared_kinds(schema)}
    # A framework may turn "120" into 120, or back, and the loop above has looked for that.
    is_convertible = _KINDS.get(type(spelt_out(wanted))) in ("number", "boolean")
    fitting = {"string", "number", "boolean"} if is_convertible else {kind}
    if kinds and kinds.isdisjoint(fitting):
        return f"{given}, whose type is {' or '.join(sorted(kinds))}. {_AS_WRITTEN}"
    choices = [as_list(as_dict(schema).get("enum")) for schema in schemas]
    allowed = [each for members in choices for each in members]
    possible = [as_converted(wanted, each) for each in (*allowed, *recorded)]
    if choices and all(choices) and wanted not in possible:
        return (
            f"{given}, which the tool's schema does not allow. Write one of {brief(allowed)} or, "
            "to look for a value that the model made up, give a function in Python."
        )
    if kind == "array":
        schemas = [as_dict(schema).get("items") for schema in schemas]
        items = [item for each in recorded for item in as_list(each)]
        inner = [unfit_value(each, schemas, items, f"an item of {place}") for each in wanted]
    else:
        listed = [as_dict(as_dict(schema).get("properties")) for schema in schemas]
        inner = [
            unfit_value(
                value,
                [each.get(key) for each in listed],
                [each[key] for each in recorded if isinstance(each, dict) and key in each],
                f"{place}.{key}",
            )
            for key, value in (wanted.items() if kind == "object" else ())
        ]
    return next(filter(None, inner), None)


def wildcard_regex(text: str) -> str:
    return ".*".join(map(re.escape, _WILDCARD.split(text)))


def _is_pattern(text: str, found: str) -> bool:
    patterns = [wildcard_regex(text)]
    patterns += [text] if _REGEX_SYNTAX.search(text) or ".*" in text else []
    with contextlib.suppress(re.error), warnings.catch_warnings(action="ignore"):
        return any(re.fullmatch(pattern, found, re.S) for pattern in patterns)
    return False


def _declared_kinds(schema: Any) -> set[str]:
    """None at all, unless the schema gives every type."""
    schema = as_dict(schema)
    if options := [*map(_declared_kinds, as_list(first(schema, "anyOf", "oneOf")))]:
        return set().union(*options) if all(options) else set()
    types = [named] if isinstance(named := schema.get("type"), str) else as_list(named)
    return {str(each).lower().replace("integer", "number") for each in types}


def _properties(schema: Any) -> dict[str, Any] | None:
    """None unless the schema lists every key."""
    schema = as_dict(schema)
    widening = ("patternProperties", "anyOf", "oneOf", "allOf", "$ref")
    is_open = schema.get("additionalProperties", False) is not False or first(schema, *widening)
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) and not is_open else None
