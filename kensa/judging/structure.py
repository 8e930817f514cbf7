"""Reads a model's reply as the one JSON object that was asked for, never as prose."""

import json
import re
from typing import Any

# Local models may think aloud first, and servers that enforce no schema often add a fence.
_THINKING = re.compile(r"\s*<think>.*?</think>", re.S)
_FENCED = re.compile(r"```(?:json)?(.*)```", re.S)


def flat_schema(**properties: dict[str, Any]) -> dict[str, Any]:
    """Both providers' strict modes need every property required, and no others allowed."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def read_structure(text: str, schema: dict[str, Any]) -> dict[str, Any]:
    """Raises ValueError with what is wrong."""
    from jsonschema import Draft202012Validator

    thinking = _THINKING.match(text)
    text = text[thinking.end() if thinking else 0 :].strip()
    fenced = _FENCED.fullmatch(text)
    try:
        fields: dict[str, Any] = json.loads(
            fenced[1] if fenced else text, object_pairs_hook=_without_repeats
        )
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError("it is not one JSON object" if text else "it is empty") from error
    if fault := next(Draft202012Validator(schema).iter_errors(fields), None):
        raise ValueError(f"{fault.path[0]}: {fault.message}" if fault.path else fault.message)
    return fields


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of two verdicts in one object, neither is the answer."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("it gives a field twice")
    return fields
