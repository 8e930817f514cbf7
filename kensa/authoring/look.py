"""One check's look at the tool calls: what it may conclude, and how it explains itself."""

import difflib
import re
from collections.abc import Callable, Sequence

from kensa.authoring.filters import Filter, brief
from kensa.authoring.holes import Survey
from kensa.authoring.inquiry import Inquiry
from kensa.traces.calls import ToolCall
from kensa.traces.capture.recording import decorated_tools

_SHOWN_CALLS = 12
_CURES = {
    "arguments": "Pass arguments= to kensa.record_tool_call, or use it as a decorator.",
    "result": "Decorate the tool with @kensa.record_tool_call, or call set_result on its handle.",
    "outcome": "Decorate the tool with @kensa.record_tool_call, so that each run is seen.",
}


class Look:
    """One check's look at the calls."""

    def __init__(self, inquiry: Inquiry, question: str, *, only_executed: bool) -> None:
        self._inquiry = inquiry
        self._question = question
        self._only_executed = only_executed
        self._survey: Survey = inquiry.survey()
        self._all = self._survey.ledger.calls.tools
        self._recorded = decorated_tools | {call.name for call in self._all if call.span_ids}
        self.calls = [c for c in self._all if c.status != "requested" or not only_executed]
        self.names = [call.name for call in self.calls]

    def answer(self, value: bool, why: str | Callable[[], str] = "") -> bool:
        def explain() -> str:
            reason = why() if callable(why) else why
            return self.explanation(f"is {value}{': ' if reason else ''}{reason}")

        return self._inquiry.answer(value, explain)

    def explanation(self, outcome: str) -> str:
        shown = [f"  {_spelt(call)}" for call in self._all[:_SHOWN_CALLS]]
        if len(self._all) > _SHOWN_CALLS:
            shown.append(f"  and {len(self._all) - _SHOWN_CALLS:,} more")
        heading = "The agent called:" if shown else "The agent called no tools."
        return "\n".join([f"{self._question} {outcome}", heading, *shown])

    def require_whole(self, flips: Callable[[list[str]], bool] = lambda names: True) -> None:
        """`flips` says whether the answer would differ, had the doubtful requests run."""
        __tracebackhide__ = True
        unsure = [call for call in self._all if self._only_executed and self._may_have_run(call)]
        possible = [c.name for c in self._all if c.status != "requested" or self._may_have_run(c)]
        self.require_sure(_unknown("outcome", unsure[0]) if unsure and flips(possible) else "")

    def require_sure(self, doubt: str) -> None:
        __tracebackhide__ = True
        self._inquiry.rely_on(self._survey, "tools", self._question)
        if doubt:
            self._inquiry.refuse(f"{self._question} cannot be known. {doubt}")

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
        return f"the nearest call is {_spelt(call)}, where {'; '.join(differences[:3])}"

    def warn_if_only_requested(self, holds: Callable[[list[str]], bool], names: list[str]) -> None:
        if not holds([call.name for call in self._all if call.status != "requested"]):
            asked = [c.name for c in self._all if c.status == "requested" and c.name in names]
            self._inquiry.warn(
                f"{self._question} rests on a request for {listed(asked)} that was never seen to "
                "run. Use tools.executed to require that it ran."
            )

    def warn_if_misspelt(self, names: list[str]) -> None:
        known = self._survey.ledger.calls.offered_tools | self._recorded | set(self.names)
        by_lower = {name.lower(): name for name in sorted(known)}
        for name in (name for name in names if name not in known):
            pieces = [each for each in re.split(r"[\s,;|]+", name.lower()) if each in by_lower]
            if near := pieces or difflib.get_close_matches(name.lower(), by_lower, 1, 0.8):
                self._inquiry.warn(
                    f"{self._question} names {name!r}, which the model was not offered. "
                    f"Did you mean {by_lower[near[0]]!r}?"
                )

    def _may_have_run(self, call: ToolCall) -> bool:
        return call.status == "requested" and call.name not in self._recorded


def _unknown(what: str, call: ToolCall) -> str:
    if call.status == "requested" and what != "arguments":
        cure = _CURES["outcome"]
        return f"The model asked for {call.name}, and nothing shows whether it ran. {cure}"
    return f"A call of {call.name} was recorded without its {what}. {_CURES[what]}"


def listed(names: Sequence[str]) -> str:
    return ", ".join(dict.fromkeys(names))


def _spelt(call: ToolCall) -> str:
    if isinstance(call.arguments, dict):
        inside = ", ".join(f"{key}={brief(value)}" for key, value in call.arguments.items())
    else:
        inside = brief(call.arguments) if call.has_arguments else "..."
    outcome = {"ok": "", "error": " (failed)", "requested": " (never seen to run)"}[call.status]
    return f"{call.name}({inside:.300}){outcome}"
