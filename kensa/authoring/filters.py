"""Compares a tool call with the filters of `called` and `matching`. Unknown is a third answer."""

import ast
import contextlib
import reprlib
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from kensa.core.errors import UsageError
from kensa.core.jsonable import jsonable
from kensa.traces.calls import ToolCall

UNSET: Any = object()

_STATUSES = ("ok", "error", "requested")
# Python's parser takes a hundred times the text's size in memory.
_MAX_LITERAL_CHARS = 100_000

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80
_brief.maxdict = _brief.maxlist = 8
brief = _brief.repr


@dataclass(frozen=True)
class Filter:
    name: str | None
    arguments: Any
    result: Any
    status: str | None

    def __post_init__(self) -> None:
        if self.status not in (None, *_STATUSES):
            raise UsageError(f"status must be one of {', '.join(_STATUSES)}, not {self.status!r}.")

    def __str__(self) -> str:
        given = {"arguments": self.arguments, "result": self.result, "status": self.status or UNSET}
        named = [f"{key}={brief(value)}" for key, value in given.items() if value is not UNSET]
        return ", ".join([repr(self.name), *named] if self.name else named)

    def differences(self, call: ToolCall, *, may_have_run: bool) -> Iterator[str]:
        """What is known to differ."""
        if self.name not in (None, call.name):
            yield f"its name is {call.name!r}"
        if self.arguments is not UNSET and call.has_arguments:
            yield from _differences(self.arguments, call.arguments, "arguments")
        if self.result is not UNSET and call.has_result:
            yield from _differences(self.result, call.result, "result")
        elif self.result is not UNSET and (
            call.status == "error" or (call.status == "requested" and not may_have_run)
        ):
            yield "it has no result"
        if self.status not in (None, call.status) and not may_have_run:
            yield f"its status is {call.status!r}"

    def unrecorded(self, call: ToolCall, *, may_have_run: bool) -> str | None:
        if self.arguments is not UNSET and not call.has_arguments:
            return "arguments"
        if self.result is not UNSET and not call.has_result:
            return "result"
        return "outcome" if may_have_run and self.status not in (None, call.status) else None


def _differences(expected: Any, found: Any, place: str) -> Iterator[str]:
    # A result reaches the model as text, so only the top of it may be spelt either way.
    if place in ("arguments", "result") and isinstance(expected, str) != isinstance(found, str):
        expected, found = _spelt(expected), _spelt(found)
    if isinstance(expected, Mapping) and isinstance(found, dict):
        for key, value in expected.items():
            name = str(jsonable(key))
            if name in found:
                yield from _differences(value, found[name], f"{place}.{name}")
            else:
                yield f"{place}.{name} is missing, expected {brief(value)}"
    elif isinstance(expected, list | tuple) and isinstance(found, list):
        if len(expected) != len(found):
            yield f"{place} is {brief(found)}, expected {brief(expected)}"
            return
        for index, pair in enumerate(zip(expected, found, strict=True)):
            yield from _differences(*pair, f"{place}[{index}]")
    elif not _equal(expected, found):
        yield f"{place} is {brief(found)}, expected {brief(expected)}"


def _equal(expected: Any, found: Any) -> bool:
    if {type(expected), type(found)} in ({bool, int}, {bool, float}):
        return False
    if expected == found:  # Lets pytest.approx and mock.ANY decide.
        return True
    # Such as a Decimal or a date, which was recorded as text, or sent by a model as a number.
    plain = jsonable(expected)
    return bool(plain == found or (not isinstance(expected, str) and _spelt(plain) == found))


def _spelt(value: Any) -> Any:
    """What text spells in JSON, or in Python: some frameworks send `str(result)`."""
    if isinstance(value, str):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(value)
        if len(value) <= _MAX_LITERAL_CHARS:
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                return jsonable(ast.literal_eval(value))
    return value
