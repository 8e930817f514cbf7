"""A JSON Schema for an answer. JSON Schema ignores what it does not know, and Kensa refuses it."""

import datetime
import difflib
import functools
import ipaddress
import math
import re
import uuid
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from kensa.core.errors import UsageError
from kensa.core.text import clip
from kensa.evals.answers import answer_data

# Each of these passes any value of another type.
_KEYWORDS_OF = {
    "object": "properties required additionalProperties patternProperties propertyNames "
    "minProperties maxProperties dependentRequired unevaluatedProperties",
    "array": "items prefixItems contains minItems maxItems uniqueItems",
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    "string": "minLength maxLength pattern format",
}
_NOTES = "title description default examples example deprecated readOnly writeOnly discriminator "
_NOTES += "propertyOrdering $schema $id $comment $anchor $dynamicAnchor $defs definitions "
_NOTES += "contentMediaType contentEncoding contentSchema"
# The validator reads these while it checks another keyword.
_DEPENDENT = "then else minContains maxContains exclusiveMinimum exclusiveMaximum"
# jsonschema checks these only if some other package happens to be installed.
_OWN_FORMATS: dict[str, Callable[[str], Any]] = {
    "date-time": lambda text: text[10:11] in ("T", "t") and datetime.datetime.fromisoformat(text),
    "time": lambda text: ":" in text and datetime.time.fromisoformat(text),
    "uri": re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:\S+").fullmatch,
    "email": re.compile(r"[^@\s]+@[^@\s]+").fullmatch,
    "duration": re.compile(r"-?P(?=.)(\d+[YMWD])*(T(\d+([.,]\d+)?[HMS])+)?").fullmatch,
}
# Pydantic writes these too.
_PYDANTIC_FORMATS: dict[str, Callable[[str], Any]] = {
    **{
        f"uuid{n}": functools.partial(lambda n, t: uuid.UUID(t).version == n, n)
        for n in range(1, 9)
    },
    **dict.fromkeys(["base64", "base64url"], re.compile(r"[\w+/\s-]*=*\s*", re.A).fullmatch),
    "multi-host-uri": _OWN_FORMATS["uri"],
    "name-email": re.compile(r"[^@\s]+@[^@\s]+").search,
    "fraction": re.compile(r"-?\d+([./]\d+)?").fullmatch,
    "ipvanyaddress": ipaddress.ip_address,
    "ipvanyinterface": ipaddress.ip_interface,
    "ipvanynetwork": ipaddress.ip_network,
    "ipv4interface": ipaddress.IPv4Interface,
    "ipv6interface": ipaddress.IPv6Interface,
    "ipv4network": ipaddress.IPv4Network,
    "ipv6network": ipaddress.IPv6Network,
}
# Any text fits these.
_FREE_FORMATS = ("password", "binary", "path", "file-path", "directory-path")
_FORMATS = ("date", "uuid", "ipv4", "ipv6", "regex")


def schema_breach(output: Any, schema: dict[str, Any]) -> str | None:
    """Where and how the answer breaks a JSON Schema, or None if it follows it."""
    __tracebackhide__ = True
    import jsonschema
    import referencing.exceptions

    if fault := next(schema_faults(schema), None):
        raise UsageError(fault)
    formats = jsonschema.FormatChecker(_FORMATS)
    for name, test in (_OWN_FORMATS | _PYDANTIC_FORMATS).items():
        formats.checks(name, raises=ValueError)(_on_text(test))
    kind = jsonschema.validators.extend(  # type: ignore[no-untyped-call]
        jsonschema.validators.validator_for(schema), {"multipleOf": _multiple_of}
    )
    # With a registry of its own, a `$ref` is never fetched from the network.
    validator = kind(_typed(schema), registry=referencing.Registry(), format_checker=formats)
    # A Pydantic model's fields have names and aliases. Use whichever the schema has more of.
    spellings = [answer_data(output, by_alias=each) for each in (True, False)]
    data = max(spellings, key=lambda each: len(_keys_in(each) & _keys_in(schema)))
    try:
        error = jsonschema.exceptions.best_match(validator.iter_errors(data))
    except referencing.exceptions.Unresolvable as problem:
        raise UsageError(f"output_schema: {problem}. Put it under $defs.") from None
    return error and f"{error.json_path}: {clip(error.message, 600)}"


def schema_faults(schema: dict[str, Any]) -> Iterator[str]:
    import jsonschema
    from referencing.jsonschema import DRAFT202012, specification_with

    validator = jsonschema.validators.validator_for(schema)
    try:
        validator.check_schema(schema)
    except jsonschema.SchemaError as error:
        is_null = None in (error.instance if type(error.instance) is list else [error.instance])
        cure = ' As a type, write "null" in quotes.' * is_null
        yield f"output_schema is no valid JSON Schema at {error.json_path}: {error.message}.{cure}"
        return
    known = [*validator.VALIDATORS, *_NOTES.split(), *_DEPENDENT.split()]
    draft = specification_with(schema.get("$schema", ""), default=DRAFT202012)
    formats, waiting = sorted([*_FORMATS, *_OWN_FORMATS]), [schema]
    while waiting:
        part = waiting.pop()
        waiting += [each for each in draft.subresources_of(part) if isinstance(each, dict)]
        for key in [key for key in part if key not in known and not key.startswith("x-")]:
            yield f"output_schema: JSON Schema has no keyword {key!r}. {_cure(key, part, known)}"
        if part.get("format", "date") not in (*formats, *_PYDANTIC_FORMATS, *_FREE_FORMATS):
            yield (
                f"output_schema: the format {part['format']!r} cannot be checked. Use `pattern`, "
                f"or one of: {', '.join(formats)}."
            )
    if schema.keys() <= {*_NOTES.split()}:
        yield "output_schema would pass any answer. Give it a `type`."


def _keys_in(data: Any) -> set[str]:
    """With the names that a schema requires."""
    if isinstance(data, dict):
        required = data["required"] if isinstance(data.get("required"), list) else []
        return {*data, *map(str, required)} | _keys_in([*data.values()])
    return set().union(*map(_keys_in, data)) if isinstance(data, list) else set()


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Iterator[Exception]:
    """In decimal: as floats, 19.99 is no multiple of 0.01."""
    import jsonschema

    if validator.is_type(value, "number") and abs(value) != math.inf:
        steps = Fraction(str(value)) / Fraction(str(step))
        if abs(steps - round(steps)) > 1e-9:  # Pydantic's own tolerance, for sums of floats.
            yield jsonschema.ValidationError(f"{value!r} is not a multiple of {step}")


def _cure(key: str, part: dict[str, Any], known: list[str]) -> str:
    if not part.keys().isdisjoint(("schema", "json_schema", "parameters", "input_schema")):
        return "Leave out the API's wrapper, and give only the schema inside it."
    if key == "nullable":
        return 'Add "null" to its types, as in `type: [string, "null"]`.'
    near = difflib.get_close_matches(key, known, 1, 0.75)
    guess = f"Did you mean {near[0]!r}? " if near else ""
    return f"{guess}A field of the answer goes under `properties`."


def _typed(schema: Any, *also: str) -> Any:
    """With the type that its keywords imply, so that prose does not pass `required: [total]`."""
    if not isinstance(schema, dict):
        return schema
    typed = dict(schema)
    for key in typed.keys() & {"properties", "$defs", "definitions"}:
        typed[key] = {name: _typed(each, "null") for name, each in schema[key].items()}
    if "items" in typed:
        typed["items"] = _typed(schema["items"], "null")
    if not schema.keys().isdisjoint(("type", "enum", "const")):
        return typed
    if implied := [kind for kind, keys in _KEYWORDS_OF.items() if schema.keys() & keys.split()]:
        return typed | {"type": [*implied, *also]}
    for key in typed.keys() & {"anyOf", "oneOf", "allOf"}:
        typed[key] = [_typed(each, *also) for each in schema[key]]
    return typed


def _on_text(test: Callable[[str], Any]) -> Callable[[object], bool]:
    return lambda value: not isinstance(value, str) or bool(test(value))
