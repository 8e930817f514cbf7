"""One check's query of the tool calls: what fits, what may be concluded, and why.

Unknown is a third answer, beside yes and no.
"""

import ast
import contextlib
import difflib
import re
import reprlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from kensa.capture.helpers import decorated_tools
from kensa.core.errors import UsageError
from kensa.core.jsonable import jsonable
from kensa.records.trial import FailedCheck
from kensa.traces.calls import ToolCall
from kensa.trial.checks import CheckLog
from kensa.trial.holes import unseen_call_hole

UNSET: Any = object()

_STATUSES = ("ok", "error", "requested")
# Python's parser takes a hundred times the text's size in memory.
_MAX_LITERAL_CHARS = 100_000

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80
_brief.maxdict = _brief.maxlist = 8
brief = _brief.repr
_SHOWN_CALLS = 12
_CURES = {
    "arguments": "Pass arguments= to kensa.record_tool_call, or use it as a decorator.",
    "result": "Decorate the tool with @kensa.record_tool_call, or call set_result on its handle.",
    "outcome": "Decorate the tool with @kensa.record_tool_call, so that each run is seen.",
}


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
        if self.arguments is not UNSET and self._can_compare_arguments(call):
            yield from differences(self.arguments, call.arguments, "arguments")
        if self.result is not UNSET and call.has_result:
            yield from differences(self.result, call.result, "result")
        elif self.result is not UNSET and (
            call.status == "error" or (call.status == "requested" and not may_have_run)
        ):
            yield "it has no result"
        if self.status not in (None, call.status) and not may_have_run:
            yield f"its status is {call.status!r}"

    def unrecorded(self, call: ToolCall, *, may_have_run: bool) -> str | None:
        if self.arguments is not UNSET and not self._can_compare_arguments(call):
            return "valid arguments" if call.has_arguments else "arguments"
        if self.result is not UNSET and not call.has_result:
            return "result"
        return "outcome" if may_have_run and self.status not in (None, call.status) else None

    def _can_compare_arguments(self, call: ToolCall) -> bool:
        """An agent may repair arguments that are not valid JSON, and run the tool with them."""
        wants_fields = isinstance(_spelt(self.arguments), Mapping)
        is_malformed = wants_fields and isinstance(_spelt(call.arguments), str)
        return call.has_arguments and not is_malformed


def differences(expected: Any, found: Any, place: str) -> Iterator[str]:
    # A result reaches the model as text, so only the top of it may be spelt either way.
    if place in ("arguments", "result") and isinstance(expected, str) != isinstance(found, str):
        expected, found = _spelt(expected), _spelt(found)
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


class ToolQuery:
    def __init__(
        self, checks: CheckLog, check: str, given: str, about: list[str], *, only_executed: bool
    ) -> None:
        """`about` are the tools that the check names, if it names any."""
        self._checks = checks
        self._check = f"executed.{check}" if only_executed else check
        self._question = f"tools.{self._check}{given}"
        self._about = about
        self._only_executed = only_executed
        self._snapshot = checks.snapshot()
        found = self._snapshot.totals.calls
        self._all = found.tools
        if named := [call for call in found.output_calls if call.name in about]:
            self._all = sorted([*self._all, *named], key=lambda call: call.start_ns)
        self._recorded = decorated_tools(checks.sink) | {c.name for c in self._all if c.span_ids}
        self.calls = [c for c in self._all if c.status != "requested" or not only_executed]
        self.names = [call.name for call in self.calls]

    def answer(
        self, value: bool, why: str | Callable[[], str] = "", *, decided_by: Sequence[str] = ()
    ) -> bool:
        __tracebackhide__ = True

        def outcome() -> str:
            reason = why() if callable(why) else why
            return f"is {value}{': ' if reason else ''}{reason}"

        return self.conclude(value, outcome, decided_by)

    def conclude(self, value: bool, outcome: Callable[[], str], decided_by: Sequence[str]) -> bool:
        __tracebackhide__ = True
        tools = list(dict.fromkeys(decided_by or self._about))
        check = FailedCheck(check=self._check, tools=tools)
        return self._checks.answer(value, check, lambda: self._explanation(outcome(), tools))

    def _explanation(self, outcome: str, tools: list[str]) -> str:
        """However many calls there were, those that decided it are shown."""
        ranked = sorted(range(len(self._all)), key=lambda n: self._all[n].name not in tools)
        lines, last = [], -1
        for place in sorted(ranked[:_SHOWN_CALLS]):
            lines += [f"  ... {place - last - 1:,} more"] if place > last + 1 else []
            lines.append(f"  {_shown(self._all[last := place])}")
        if rest := len(self._all) - last - 1:
            lines.append(f"  and {rest:,} more")
        heading = "The agent called:" if lines else "The agent called no tools."
        return "\n".join([f"{self._question} {outcome}", heading, *lines])

    def require_whole(self, flips: Callable[[list[str]], bool] = lambda names: True) -> None:
        """`flips` says whether the answer would differ, had the doubtful calls been made."""
        __tracebackhide__ = True
        unsure = [call for call in self._all if self._only_executed and self._may_have_run(call)]
        possible = [c.name for c in self._all if c.status != "requested" or self._may_have_run(c)]
        unseen = self._snapshot.unseen_calls
        # A check that names no tool, such as no_repeats, may still hold with the unseen calls.
        holds_anyway = not self._about and None not in unseen
        holds_anyway = holds_anyway and not flips([*self.names, *filter(None, unseen)])
        doubt = _unknown("outcome", unsure[0]) if unsure and flips(possible) else ""
        self.require_sure(doubt, despite_unseen=holds_anyway)

    def require_sure(self, doubt: str, *, despite_unseen: bool = False) -> None:
        __tracebackhide__ = True
        self._checks.rely_on(self._snapshot, "tools", self._question)
        for name in () if despite_unseen else self._snapshot.unseen_calls:
            if name is None or not self._about or name in self._about:
                hole = unseen_call_hole(name)
                self._checks.refuse(hole.code, f"{self._question} cannot be known. {hole.reason}")
        if doubt:
            self._checks.refuse("unrecorded_detail", f"{self._question} cannot be known. {doubt}")

    def search(self, wanted: Filter) -> tuple[list[ToolCall], str]:
        """The calls that fit, and why another might; that is empty if none could."""
        found, doubt = [], ""
        for call in self._all:
            may_have_run = self._may_have_run(call)
            if next(wanted.differences(call, may_have_run=may_have_run), None):
                continue
            if self._only_executed and call.status == "requested":
                missing = "outcome" if may_have_run else None
            elif not (missing := wanted.unrecorded(call, may_have_run=may_have_run)):
                found.append(call)
            doubt = doubt or (_unknown(missing, call) if missing else "")
        return found, doubt

    def nearest(self, wanted: Filter) -> str:
        misses = [
            (list(wanted.differences(call, may_have_run=False)), call)
            for call in self.calls
            if call.name == wanted.name
        ]
        if not misses:
            return f"never called: {wanted.name}"
        differences, call = min(misses, key=lambda miss: len(miss[0]))
        return f"the nearest call is {_shown(call)}, where {'; '.join(differences[:3])}"

    def warn_if_only_requested(self, holds: Callable[[list[str]], bool], names: list[str]) -> None:
        if not holds([call.name for call in self._all if call.status != "requested"]):
            asked = [c.name for c in self._all if c.status == "requested" and c.name in names]
            self._checks.warn(
                "only_requested",
                f"{self._question} rests on a request for {listed(asked)} that was never seen to "
                "run. Use tools.executed to require that it ran.",
            )

    def warn_if_misspelt(self, names: list[str]) -> None:
        for name in names:
            if meant := self._meant_by(name, 0.8):
                self._checks.warn("misspelt_tool", self._misspelt(name, meant[0]))

    def refuse_if_misspelt(self, names: list[str]) -> None:
        """If the tool that is all but named was called, the slip may have made a check pass."""
        __tracebackhide__ = True
        for name in names:
            # At 0.8, `refund_order` would be taken for `find_order`.
            if called := [each for each in self._meant_by(name, 0.9) if each in self.names]:
                cure = "It was called. Correct the name, or remove the check."
                self._checks.refuse("misspelt_tool", f"{self._misspelt(name, called[0])} {cure}")
        self.warn_if_misspelt(names)

    def _meant_by(self, name: str, likeness: float) -> list[str]:
        known = self._snapshot.totals.calls.offered_tools | self._recorded | set(self.names)
        if name in known:
            return []
        by_lower = {each.lower(): each for each in sorted(known)}
        pieces = [each for each in re.split(r"[\s,;|]+", name.lower()) if each in by_lower]
        near = pieces or difflib.get_close_matches(name.lower(), by_lower, 1, likeness)
        return [by_lower[each] for each in near]

    def _misspelt(self, name: str, meant: str) -> str:
        return (
            f"{self._question} names {name!r}, which the model was not offered. "
            f"Did you mean {meant!r}?"
        )

    def _may_have_run(self, call: ToolCall) -> bool:
        return call.status == "requested" and call.name not in self._recorded


def _unknown(what: str, call: ToolCall) -> str:
    if what == "valid arguments":
        return (
            f"The model's arguments for {call.name} are not valid JSON: {brief(call.arguments)}. "
            "Decorate the tool with @kensa.record_tool_call, so that those it ran with are seen."
        )
    if call.status == "requested" and what != "arguments":
        cure = _CURES["outcome"]
        return f"The model asked for {call.name}, and nothing shows whether it ran. {cure}"
    return f"A call of {call.name} was recorded without its {what}. {_CURES[what]}"


def listed(names: Sequence[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def _shown(call: ToolCall) -> str:
    if isinstance(call.arguments, dict):
        inside = ", ".join(f"{key}={brief(value)}" for key, value in call.arguments.items())
    else:
        inside = brief(call.arguments) if call.has_arguments else "..."
    outcome = {"ok": "", "error": " (failed)", "requested": " (never seen to run)"}[call.status]
    return f"{call.name}({inside:.300}){' (mocked)' * call.mocked}{outcome}"
