"""One check's query of the tool calls: what fits, what may be concluded, and why.

Unknown is a third answer, beside yes and no.
"""

import functools
import json
from collections.abc import Callable, Iterable, Sequence

from kensa.records.trial import FailedCheck
from kensa.traces.calls import ToolCall
from kensa.traces.tool_names import Name, ToolName, may_be_hosted, spelt, tool_name
from kensa.traces.written_calls import Written
from kensa.trial.checks import CheckLog, asks_for_presence
from kensa.trial.filters import UNSET, Filter, brief, spelt_out
from kensa.trial.holes import TraceSnapshot, unseen_call_hole
from kensa.trial.known_tools import Slip
from kensa.trial.own_code import OwnCode
from kensa.trial.scope import Doubt, Scope, Turns, absent_agent
from kensa.trial.tool_arguments import ToolArguments

_SHOWN_CALLS = 12
_CURES = {
    "arguments": "Pass arguments= to kensa.record_tool_call, or use it as a decorator.",
    "arguments' names": "Give the tool to kensa_tools.watch, which names positional arguments.",
    "result": "Decorate the tool with @kensa.record_tool_call, or call set_result on its handle.",
    "outcome": "Give the tool to kensa_tools.watch before case.run, list it under a row's `watch`, "
    "or decorate it with @kensa.record_tool_call, so that each run is seen.",
    "result's fields": "The model got an object as text. Give the tool to kensa_tools.watch before "
    "case.run, and have it return a dict, a dataclass or a Pydantic model.",
}


class ToolQuery:
    def __init__(
        self,
        checks: CheckLog,
        snapshot: TraceSnapshot,
        check: str,
        given: str,
        about: Sequence[Name],
        scope: Scope,
        *,
        only_executed: bool,
    ) -> None:
        """`about` are the tools that the check names, if it names any."""
        self._checks = checks
        checks.found_failed_call = False
        self._check = f"executed.{check}" if only_executed else check
        self._question = f"{scope}tools.{self._check}{given}"
        self._about = about
        self._agent = scope.agent
        self._is_scoped = scope != Scope()
        self._only_executed = only_executed
        self.snapshot = snapshot
        self.known, self._written = checks.known_tools(snapshot)
        self._arguments = ToolArguments(self.known)
        self._own_code = OwnCode(self.known, self._written, checks.tripwires)
        found = snapshot.totals.calls
        self._all = found.tools
        if named := [call for call in found.output_calls if call.name in about]:
            self._all = sorted([*self._all, *named], key=lambda call: call.start_ns)
        self._doubts: list[Doubt] = []
        if self._is_scoped:
            self._all, doubts = scope.split(self._all, Turns(checks.sink.ownership.runs))
            self._doubts = [each for each in doubts if self._may_count(each.call)]
        self._deciding: list[Doubt] = []
        """Those of the doubts that could change this query's answer."""
        self.calls = [c for c in self._all if c.has_run or not only_executed]
        self.tools = [call.tool for call in self.calls]
        self.fits = functools.cache(self.known.fits)

    def calls_of(self, name: Name | None) -> list[ToolCall]:
        return [call for call in self.calls if name is None or self.fits(name, call.tool)]

    def has(self, name: Name, tools: Iterable[ToolName]) -> bool:
        return any(self.fits(name, tool) for tool in tools)

    def answer(
        self, value: bool, why: str | Callable[[], str] = "", *, decided_by: Sequence[Name] = ()
    ) -> bool:
        __tracebackhide__ = True

        def outcome() -> str:
            reason = why() if callable(why) else why
            return f"is {value}{': ' if reason else ''}{reason}"

        return self.conclude(value, outcome, decided_by)

    def conclude(self, value: bool, outcome: Callable[[], str], decided_by: Sequence[Name]) -> bool:
        __tracebackhide__ = True
        tools = list(dict.fromkeys(map(spelt, decided_by or self._about)))
        check = FailedCheck(check=self._check, tools=tools)
        failed = self._checks.found_failed_call
        return self._checks.answer(
            value, check, lambda: self._explanation(outcome(), tools, failed)
        )

    def _explanation(self, outcome: str, tools: list[str], found_failed: bool) -> str:
        """However many calls there were, those that decided it are shown."""
        is_other = [not any(self.fits(name, call.tool) for name in tools) for call in self._all]
        ranked = sorted(range(len(self._all)), key=is_other.__getitem__)
        lines, last = [], -1
        for place in sorted(ranked[:_SHOWN_CALLS]):
            lines += [f"  ... {place - last - 1:,} more"] if place > last + 1 else []
            lines.append(f"  {_shown(self._all[last := place])}")
        if rest := len(self._all) - last - 1:
            lines.append(f"  and {rest:,} more")
        heading = "The agent called:" if lines else "The agent called no tools."
        if self._agent and self._agent not in (agents := self.known.calls.agents):
            heading = absent_agent(self._agent, agents)
        if found_failed:
            lines.append(
                "If such a result is data and no failure, leave that tool out of the check."
            )
        return "\n".join([f"{self._question} {outcome}", heading, *lines])

    def require_whole(
        self,
        flips: Callable[[list[ToolName]], bool] = lambda tools: True,
        absent: Sequence[Name] | None = None,
    ) -> None:
        """`flips` says whether the answer would differ, had the doubtful calls been made.

        `absent` are the names on which the answer rests, if not all that the check gives.
        """
        __tracebackhide__ = True
        unsure = [call for call in self._all if self._only_executed and self._may_have_run(call)]
        possible = list(filter(self._may_count, self._all))
        is_unsure = unsure and flips([call.tool for call in possible])
        doubt = _unknown("outcome", min(unsure, key=self._is_other)) if is_unsure else ""
        if self._doubts and not doubt:
            possible += [each.call for each in self._doubts]
            if flips([call.tool for call in sorted(possible, key=lambda call: call.start_ns)]):
                self._deciding = sorted(self._doubts, key=lambda each: self._is_other(each.call))
        holds_anyway = False
        if not self._about and None not in (unseen := self.snapshot.unseen_calls):
            # A check that names no tool, such as no_repeats, may still hold with the unseen calls.
            written = [each.name for each in self._written_tools()] * 2  # Code may loop.
            others = map(tool_name, filter(None, [*unseen, *written]))
            holds_anyway = not flips([*self.tools, *others])
        self.require_sure(doubt, absent, despite_unseen=holds_anyway)

    def require_sure(
        self, doubt: str, absent: Sequence[Name] | None = None, *, despite_unseen: bool = False
    ) -> None:
        __tracebackhide__ = True
        self._rely_on_spans(despite_unseen=despite_unseen)
        if not (despite_unseen or self._checks.is_trusted):
            names = self._about if absent is None else absent
            written = map(self._written.find, names) if names else self._written_tools()
            if found := next(filter(None, written), None):
                self._refuse(
                    "written_call", _only_written(found, self._written.is_managed_agent(found.name))
                )
        if doubt:
            self._refuse("unrecorded_detail", doubt)
        for each in self._deciding:
            self._refuse(each.code, each.reason)

    def caveat(self) -> str | None:
        """For a judge: what the calls may lack, short of a hole, which raises."""
        __tracebackhide__ = True
        totals, is_trusted = self.snapshot.totals, self._checks.is_trusted
        if totals.is_empty:
            self._checks.refuse_holes(self.snapshot, "tools", self._question)
        else:
            self._rely_on_spans()
        if self._written_tools():
            replies = "\n\n".join(self._written.replies)
            return (
                "The record of calls is not whole. The model wrote code or calls in these replies, "
                f"and they may have run:\n{replies}"
            )
        calls = totals.calls
        is_unsure = calls.tool_doubt or not (calls.turns or calls.tools) or self._written.wrote_code
        if self._doubts or (is_unsure and not is_trusted):
            return f"Whether the agent called {'other ' * bool(self.calls)}tools is unknown."
        return None

    def require_meant(self, names: Sequence[Name], wanted: Filter | None = None) -> None:
        """For an answer that a slip in a name, or in a filter's key, would also give."""
        __tracebackhide__ = True
        slips = list(map(self._name_slip, names))
        if wanted and wanted.arguments is not UNSET:
            slips.append(self._arguments.argument_slip(wanted.name, spelt_out(wanted.arguments)))
            # If the test fails, the agent may be the one that got the type wrong.
            if slip := self._arguments.value_slip(wanted.name, spelt_out(wanted.arguments)):
                self._checks.doubt(slip.code, f"{self._question} {slip.problem}")
        if wanted and wanted.result is not UNSET:
            slips.append(self._arguments.result_slip(wanted.name, spelt_out(wanted.result)))
        calls = (c for c in self._all if self._may_count(c) and not (names and self._is_other(c)))
        slip = self._arguments.part_slip(wanted, calls, self._may_have_run) if wanted else None
        if slip and not asks_for_presence():
            self._checks.doubt(slip.code, f"{self._question} {slip.problem}")
        for code, problem in filter(None, slips):
            self._checks.refuse(code, f"{self._question} {problem}")
        # A limit, or a check of errors, is about the calls that the model made.
        is_ban = self._check.split(".")[-1] != "count" and not (wanted and wanted.status)
        for name in () if self._checks.is_trusted else names:
            if unseen := self._own_code.doubt(name, is_ban=is_ban):
                self._checks.doubt("unwatched_function", f"{self._question} {unseen}")
        for code, problem in self.known.doubts(names):
            self._checks.warn(code, f"{self._question} {problem}")

    def doubt_if_misspelt(self, names: Sequence[Name]) -> None:
        """For a false answer, which shows absence only if the test goes on to pass."""
        for code, problem in filter(None, map(self._name_slip, names)):
            self._checks.doubt(code, f"{self._question} {problem}")

    def _name_slip(self, name: Name) -> Slip | None:
        return self.known.name_slip(name, [each.name for each in self._written.tools])

    def _rely_on_spans(self, *, despite_unseen: bool = False) -> None:
        __tracebackhide__ = True
        # The agent's calls reach the test's mocks, so other I/O hides no call of a mocked tool.
        is_watched = self._all and self._about and all(map(self.known.is_watched, self._about))
        despite = "unexplained_io" if is_watched else None
        calls = self.snapshot.totals.calls
        is_instrumented = not (calls.turns or calls.tools) and any(
            map(self.known.is_instrumented, self._about)
        )
        self._checks.rely_on(
            self.snapshot, "tools", self._question, despite, is_instrumented=is_instrumented
        )
        self._checks.absent.update(self._about)
        if calls.tool_doubt and not self._checks.is_trusted and self._may_be_hosted():
            self._refuse("unrecorded_reply", calls.tool_doubt)
        for name in () if despite_unseen else self.snapshot.unseen_calls:
            if not (name and self._about) or any(
                self.fits(n, tool_name(name)) for n in self._about
            ):
                hole = unseen_call_hole(name)
                self._refuse(hole.code, hole.reason)

    def _may_be_hosted(self) -> bool:
        """Whether the answer rests on a tool that the provider could have run within a reply."""
        calls = self.snapshot.totals.calls
        if not self._about:
            return calls.may_hide_mcp
        offered = [*map(tool_name, calls.offered_tools), *(call.tool for call in calls.tools)]
        return any(
            may_be_hosted(name) or (calls.may_hide_mcp and not self.has(name, offered))
            for name in self._about
            if not self.known.is_instrumented(name)
        )

    def _written_tools(self) -> list[Written]:
        return [] if self._checks.is_trusted else self._written.tools

    def _refuse(self, code: str, reason: str) -> None:
        __tracebackhide__ = True
        self._checks.refuse(code, f"{self._question} cannot be known. {reason}")

    def search(self, wanted: Filter) -> tuple[list[ToolCall], str]:
        """The calls that fit, and why another might; that is empty if none could."""

        def as_it_ran(call: ToolCall) -> ToolCall:
            return self._arguments.as_it_ran(call, wanted.arguments)

        def differs(call: ToolCall) -> bool:
            return any(wanted.differences(as_it_ran(call), may_have_run=self._may_have_run(call)))

        found, doubt = [], ""
        self._deciding = [
            each
            for each in self._doubts
            if (wanted.name is None or self.fits(wanted.name, each.call.tool))
            and not differs(each.call)
        ]
        for call in self._all:
            if wanted.name is not None and not self.fits(wanted.name, call.tool):
                continue
            if differs(call):
                continue
            may_have_run = self._may_have_run(call)
            if self._only_executed and not call.has_run:
                missing = "outcome" if may_have_run else None
            elif not (missing := wanted.unrecorded(as_it_ran(call), may_have_run=may_have_run)):
                found.append(call)
            doubt = doubt or (_unknown(missing, call) if missing else "")
        if wanted.status == "error" and not (found or doubt or self._checks.is_trusted):
            missed = filter(self._checks.caught.may_have_missed, self.calls_of(wanted.name))
            doubt = next(map(_untraced, missed), "")
        self._checks.has_read_results |= wanted.result is not UNSET
        self._checks.found_failed_call = bool(found) and wanted.status == "error"
        return found, doubt

    @property
    def verb(self) -> str:
        return "executed" if self._only_executed else "called"

    def nearest(self, wanted: Filter) -> str:
        calls = (self._arguments.as_it_ran(c, wanted.arguments) for c in self.calls_of(wanted.name))
        misses = [(list(wanted.differences(call, may_have_run=False)), call) for call in calls]
        if not misses:
            return f"never {self.verb}: {spelt(wanted.name or '')}"
        differences, call = min(misses, key=lambda miss: len(miss[0]))
        return f"the nearest call is {_shown(call)}, where {'; '.join(differences[:3])}"

    def warn_if_only_requested(self, holds: Callable[[list[ToolName]], bool]) -> None:
        if not holds([call.tool for call in self._all if call.status != "requested"]):
            named = (call for name in self._about for call in self.calls_of(name))
            asked = [call.name for call in named if call.status == "requested"]
            self._checks.warn(
                "only_requested",
                f"{self._question} rests on a request for {listed(asked)} that was never seen to "
                "run. Use tools.executed to require that it ran.",
            )

    def _may_have_run(self, call: ToolCall) -> bool:
        if call.may_have_run is not None:
            return call.may_have_run
        if self.known.ends_run(call) and call.name not in self._about:
            return False
        return call.status == "requested" and not self.known.leaves_span(call.name)

    def _may_count(self, call: ToolCall) -> bool:
        return not self._only_executed or call.has_run or self._may_have_run(call)

    def _is_other(self, call: ToolCall) -> bool:
        return not any(self.fits(name, call.tool) for name in self._about)


def _untraced(call: ToolCall) -> str:
    return (
        f"{call.name} may have raised unseen: Kensa did not trace it, as the agent's code is too "
        f"busy or this check is too far from the test's file. {_CURES['outcome']}"
    )


def _unknown(what: str, call: ToolCall) -> str:
    if what == "converted arguments":
        return (
            f"{call.name} was sent {brief(call.arguments)}, which differs from the filter only by "
            "types that the tool may convert. Write the value as it was sent, in quotes if it is "
            "text. In Python, you can give a function that takes either, "
            'such as `lambda value: value in (True, "true")`.'
        )
    if what == "valid arguments":
        return (
            f"The model's arguments for {call.name} are not valid JSON: {brief(call.arguments)}. "
            "Decorate the tool with @kensa.record_tool_call, so that those it ran with are seen."
        )
    if what == "outcome" and call.status == "denied":
        return (
            f"{call.name} was refused at approval, but nothing shows whether its own code obeyed. "
            'Check for status="denied", and watch the function that does the work.'
        )
    if what == "outcome" and call.has_result:
        return (
            f"The model got a result for {call.name}, but it was not seen to run: "
            f"{brief(call.result)}. Give kensa_tools.watch the function that the agent calls."
        )
    if call.status == "requested" and what != "arguments":
        cure = _CURES["outcome"]
        return f"The model asked for {call.name}, and nothing shows whether it ran. {cure}"
    return f"A call of {call.name} was recorded without its {what}. {_CURES[what]}"


def _only_written(written: Written, is_managed_agent: bool) -> str:
    where = f"the arguments of {written.inside.name}" if written.inside else "a reply"
    name = json.dumps(tool_name(written.name).bare, ensure_ascii=False)
    said = f"The model wrote {written.quote!r} in {where}, and nothing shows whether that tool ran."
    if is_managed_agent:
        return (
            f"{said} It is a managed agent, which has no function to watch. Where that agent is "
            f"made, add `agent.run = kensa.record_tool_call({name})(agent.run)`."
        )
    return (
        f"{said} Add `kensa_tools.watch({name})` before case.run, or `watch: [{name}]` to its row. "
        "If the tool is in another process, check what was written instead. If the agent runs no "
        "such text, mark the test trust_trace=True."
    )


def listed(names: Sequence[Name]) -> str:
    return ", ".join(dict.fromkeys(map(spelt, names)))


def _shown(call: ToolCall) -> str:
    if isinstance(call.arguments, dict):
        inside = ", ".join(f"{key}={brief(value)}" for key, value in call.arguments.items())
    else:
        inside = brief(call.arguments) if call.has_arguments else "..."
    words = {"error": "failed", "requested": "never seen to run", "denied": "denied"}
    outcome = f" ({words[call.status]})" if call.status in words else ""
    if call.status == "error" and call.has_result:
        outcome = f" (failed, and gave {brief(call.result)})"
    return f"{call.name}({inside:.300}){' (mocked)' * call.mocked}{outcome}"
