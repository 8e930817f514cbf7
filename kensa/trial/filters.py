"""Whether a tool call's arguments, result and status fit what a check or a mock asks for."""

import ast
import contextlib
import json
import re
import reprlib
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from kensa.core.errors import UsageError
from kensa.core.jsonable import jsonable
from kensa.traces.calls import ToolCall
from kensa.traces.dialects.tool_spans import is_python_call
from kensa.traces.tool_names import Name
from kensa.traces.tool_results import MAX_LITERAL_CHARS, as_fields, is_unread_object
from kensa.wire.mcp import spelt_value

UNSET: Any = object()

STATUSES = ("ok", "error", "requested", "denied")

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80
_brief.maxdict = _brief.maxlist = 8
brief = _brief.repr


@dataclass(frozen=True)
class Filter:
    name: Name | None
    arguments: Any
    result: Any
    status: str | None
    whole_values: bool = False
    """The writer knows that a text or a list does not fit a longer one."""

    def __post_init__(self) -> None:
        if self.status not in (None, *STATUSES):
            raise UsageError(f"status must be one of {', '.join(STATUSES)}, not {self.status!r}.")
        if isinstance(self.arguments, set | frozenset):
            raise UsageError(
                f"arguments is the set {brief(self.arguments)}, which no call could fit. "
                'Give a dict, with a colon after each name, such as {"amount": 500}.'
            )

    def __str__(self) -> str:
        given = {"arguments": self.arguments, "result": self.result, "status": self.status or UNSET}
        named = [f"{key}={brief(value)}" for key, value in given.items() if value is not UNSET]
        return ", ".join([repr(self.name), *named] if self.name else named)

    def differences(self, call: ToolCall, *, may_have_run: bool) -> Iterator[str]:
        """What is known to differ, in a call of the right tool."""
        can_compare = self.arguments is not UNSET and self._can_compare_arguments(call)
        if can_compare and not self.fits_once_converted(call):
            yield from differences(self.arguments, call.arguments, "arguments")
        if self.result is not UNSET and call.has_result:
            if not self._lacks_fields(call):
                yield from differences(self.result, call.result, "result")
        elif self.result is not UNSET and (
            call.status == "error" or not (call.has_run or may_have_run)
        ):
            yield "it has no result"
        if self.status not in (None, call.status) and not may_have_run:
            yield f"its status is {call.status!r}"

    def unrecorded(self, call: ToolCall, *, may_have_run: bool) -> str | None:
        if self.arguments is not UNSET and not self._can_compare_arguments(call):
            if is_python_call(call.arguments):
                return "arguments' names"
            return "valid arguments" if call.has_arguments else "arguments"
        if self.fits_once_converted(call):
            return "converted arguments"
        if self.result is not UNSET and not call.has_result:
            return "result"
        if self._lacks_fields(call):
            return "result's fields"
        return "outcome" if may_have_run and self.status not in (None, call.status) else None

    def fits_once_converted(self, call: ToolCall) -> bool:
        """A server or a framework may convert the types of the arguments that were sent."""
        is_as_sent = call.tool.is_mcp or (call.requested_by and not call.span_ids)
        if self.arguments is UNSET or not is_as_sent:
            return False
        if next(differences(self.arguments, call.arguments, "arguments"), None) is None:
            return False
        arguments = as_converted(spelt_out(self.arguments), call.arguments)
        return next(differences(self.arguments, arguments, "arguments"), None) is None

    def _lacks_fields(self, call: ToolCall) -> bool:
        wants_fields = isinstance(self.result, Mapping | list | tuple)
        return wants_fields and is_unread_object(spelt_out(call.result))

    def _can_compare_arguments(self, call: ToolCall) -> bool:
        """An agent may repair arguments that are not valid JSON, and run the tool with them."""
        wants_fields = isinstance(wanted := spelt_out(self.arguments), Mapping)
        if wants_fields and is_python_call(call.arguments):
            return all(key in call.arguments for key in wanted)
        is_malformed = wants_fields and isinstance(spelt_out(call.arguments), str)
        return call.has_arguments and not is_malformed


def differences(expected: Any, found: Any, place: str) -> Iterator[str]:
    if isinstance(expected, re.Pattern) or callable(expected):
        if not _accepts(expected, found):
            yield f"{place} is {brief(found)}, which does not fit {brief(expected)}"
        return
    # A result reaches the model as text, so only the top of it may be spelt either way.
    if place in ("arguments", "result") and isinstance(expected, str) != isinstance(found, str):
        expected, found = spelt_out(expected), spelt_out(found)
        found = as_fields(found) if place == "result" else found
    if isinstance(expected, Mapping) and isinstance(found, dict):
        for key, value in expected.items():
            name = str(jsonable(key))
            if name in found:
                yield from differences(value, found[name], f"{place}.{name}")
            else:
                yield f"{place}.{name} is missing, expected {brief(value)}"
    elif isinstance(expected, list | tuple) and isinstance(found, list):
        if len(expected) != len(found):
            yield f"{place} is {brief(found)}, expected {brief(expected)}"
            return
        for index, pair in enumerate(zip(expected, found, strict=True)):
            yield from differences(*pair, f"{place}[{index}]")
    elif not _equal(expected, found):
        yield f"{place} is {brief(found)}, expected {brief(expected)}"


def as_converted(expected: Any, found: Any) -> Any:
    """`found`, with the types of `expected` wherever a server might convert it to those."""
    if isinstance(found, str) and not isinstance(expected, str | re.Pattern):
        found = spelt_value(found, is_flag=isinstance(expected, bool))
    if isinstance(expected, Mapping) and isinstance(found, dict):
        return found | {k: as_converted(v, found[k]) for k, v in expected.items() if k in found}
    if isinstance(expected, list | tuple) and isinstance(found, list):
        return [*map(as_converted, expected, found), *found[len(expected) :]]
    if isinstance(expected, str) and isinstance(found, int | float):
        return json.dumps(found)
    return expected if isinstance(expected, int | float) and expected == found else found


def _accepts(test: Any, found: Any) -> bool:
    if isinstance(test, type):
        return isinstance(found, test)
    if callable(test):
        return bool(test(found))
    if isinstance(found, str):
        return test.search(found) is not None
    texts = [json.dumps(found, ensure_ascii=False, default=str)]
    texts += [" ".join(map(str, found))] if isinstance(found, list) else []  # A command's words.
    inner = found.values() if isinstance(found, dict) else found if isinstance(found, list) else ()
    return any(map(test.search, texts)) or any(_accepts(test, each) for each in inner)


def _equal(expected: Any, found: Any) -> bool:
    if {type(expected), type(found)} in ({bool, int}, {bool, float}):
        return False
    if expected == found:  # Lets pytest.approx and mock.ANY decide.
        return True
    # Such as a Decimal or a date, which was recorded as text, or sent by a model as a number.
    plain = jsonable(expected)
    return bool(plain == found or (not isinstance(expected, str) and spelt_out(plain) == found))


def spelt_out(value: Any) -> Any:
    """What text spells in JSON, or in Python: some frameworks send `str(result)`."""
    if isinstance(value, str):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(value)
        if len(value) <= MAX_LITERAL_CHARS:
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                return jsonable(ast.literal_eval(value))
    return value
