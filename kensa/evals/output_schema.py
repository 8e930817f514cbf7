"""A JSON Schema for an answer. JSON Schema ignores what it does not know, and Kensa refuses it."""

import datetime
import difflib
import re
from collections.abc import Callable, Iterator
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
_NOTES += "propertyOrdering $schema $id $comment $anchor $dynamicAnchor $defs definitions"
# The validator reads these while it checks another keyword.
_DEPENDENT = "then else minContains maxContains exclusiveMinimum exclusiveMaximum"
# jsonschema checks these only if some other package happens to be installed.
_OWN_FORMATS: dict[str, Callable[[str], Any]] = {
    "date-time": lambda text: text[10:11] in ("T", "t") and datetime.datetime.fromisoformat(text),
    "time": lambda text: ":" in text and datetime.time.fromisoformat(text),
    "uri": re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:\S+").fullmatch,
    "email": re.compile(r"[^@\s]+@[^@\s]+").fullmatch,
}
_FORMATS = ("date", "uuid", "ipv4", "ipv6", "regex")


def schema_breach(output: Any, schema: dict[str, Any]) -> str | None:
    """Where and how the answer breaks a JSON Schema, or None if it follows it."""
    __tracebackhide__ = True
    import jsonschema
    import referencing.exceptions

    if fault := next(schema_faults(schema), None):
        raise UsageError(fault)
    formats = jsonschema.FormatChecker(_FORMATS)
    for name, test in _OWN_FORMATS.items():
        formats.checks(name, raises=ValueError)(_on_text(test))
    # With a registry of its own, a `$ref` is never fetched from the network.
    validator = jsonschema.validators.validator_for(schema)(
        _typed(schema), registry=referencing.Registry(), format_checker=formats
    )
    try:
        error = jsonschema.exceptions.best_match(validator.iter_errors(answer_data(output)))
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
        if part.get("format", "date") not in formats:
            yield (
                f"output_schema: the format {part['format']!r} cannot be checked. Use `pattern`, "
                f"or one of: {', '.join(formats)}."
            )
    if schema.keys() <= {*_NOTES.split()}:
        yield "output_schema would pass any answer. Give it a `type`."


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
