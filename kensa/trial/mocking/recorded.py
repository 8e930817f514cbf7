"""--recorded-tools: answers the agent's tool calls with the results in a trial's recording."""

import contextlib
import json
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any, get_args

from kensa.capture.child_startup.kensa_swapping import real_code
from kensa.capture.frameworks import note
from kensa.capture.mcp.requests import Answer, McpCall
from kensa.capture.sink import Owner
from kensa.core.errors import ReplayError, UsageError
from kensa.core.jsonable import jsonable
from kensa.core.secrets import scrub
from kensa.records.events import SpanEnded
from kensa.records.replay import ReplayPolicy
from kensa.records.span import Actor, Span
from kensa.records.trial import Fault
from kensa.replay.recording import read_log
from kensa.traces.approvals import tools_marked
from kensa.traces.briefing import without_patterns
from kensa.traces.calls import (
    ERROR_CLASSES,
    IN_CHILD,
    MCP_OUTCOME,
    MCP_SERVER,
    RECORDED,
    RESULT_CLASS,
    Calls,
    ToolCall,
)
from kensa.traces.dialects.values import as_dict
from kensa.traces.normalise import normalise
from kensa.traces.tool_calls import spelling
from kensa.traces.tool_names import has_prefix, plain
from kensa.trial.filters import as_converted, brief, spelt_out
from kensa.trial.mocking.mocks import Mock
from kensa.trial.mocking.rebuilding import NotRebuilt, declared_type, error_from, result_from
from kensa.wire import mcp
from kensa.wire.shapes import Json

_RESULT = "gen_ai.tool.call.result"
_HAND_OFF = re.compile(r"(?:transfer|handoff)_(?:back_)?to_(\w+)")
_RUN_THEM = "Leave out --recorded-tools, and mock the tools that must not run."
# Whose recording answers whose calls. A `user` is whatever runs under `outside_agent`.
_ACTORS: dict[Owner, Actor] = {"agent": "agent", "late": "agent", "stray": "agent", "user": "user"}


def recorded_spans(policy: ReplayPolicy) -> list[SpanEnded]:
    """There are none if the log is damaged, which the replay of its model calls reports."""
    with contextlib.suppress(UsageError):
        events = read_log(Path(policy.log)) if policy.log else ()
        return [e for e in events if isinstance(e, SpanEnded) and e.actor in ("agent", "user")]
    return []


class RecordedTools:
    def __init__(
        self,
        policy: ReplayPolicy,
        ignored: Sequence[str],
        owner: Callable[[], Owner],
        add_fault: Callable[[Fault], None],
    ) -> None:
        self._may_run = not policy.is_offline
        self._ignored = ignored
        self._owner = owner
        self._add_fault = add_fault
        self._lock = threading.Lock()
        ended = recorded_spans(policy)
        self._spans = {each.span.span_id: each.span for each in ended}
        self._recorded = {
            actor: normalise([each.span for each in ended if each.actor == actor])
            for actor in dict.fromkeys(_ACTORS.values())
        }
        self._answered: list[ToolCall] = []
        self._left: dict[tuple[Actor, str], list[ToolCall]] = {}
        for actor, calls in self._recorded.items():
            # Today's mocks come first, so the calls that mocks answered are the last to be needed.
            for call in sorted(calls.tools, key=lambda call: call.mocked):
                # A refusal at approval is no result of the tool's.
                if call.status != "denied" or call.may_have_run:
                    self._left.setdefault((actor, call.name), []).append(call)

    def functions(self) -> dict[str, bool]:
        """The tools that are not known to be MCP's, and whether each was called. Those first.

        A hand-off, and an agent that is used as a tool, are left to run: the other agent's own
        replies and tools are served.
        """
        calls = [call for each in self._recorded.values() for call in each.tools]
        known = {name for c in calls for name in (c.name, (c.alias or c.tool).written)}
        offered = {name for each in self._recorded.values() for name in each.offered_tools}
        agents = self._agent_tools()
        served = tools_marked("listed", self._spans.values())
        served |= {c.name for c in calls if self._span_of(c, MCP_SERVER)}
        found = dict.fromkeys(sorted(offered - known), False)
        for call in calls:
            if call.is_hosted or call.name in agents or self._span_of(call, MCP_SERVER):
                continue
            is_unsent = call.status in ("requested", "denied") and any(
                call.name == name or has_prefix(call.name, name) for name in served
            )
            found[call.name] = found.get(call.name) or not is_unsent
        return dict(sorted(found.items(), key=lambda item: not item[1]))

    def _agent_tools(self) -> set[str]:
        calls, agents = self._recorded.values(), self._recorded["agent"].agents
        hand_offs = {c.name for each in calls for c in each.tools if _is_hand_off(c.name, agents)}
        return hand_offs | tools_marked("is_agent", self._spans.values())

    def ran_in_child(self) -> Fault | None:
        calls = (call for each in self._recorded.values() for call in each.tools)
        if not (names := dict.fromkeys(c.name for c in calls if self._span_of(c, IN_CHILD))):
            return None
        message = (
            f"--recorded-tools cannot answer {', '.join(names)}, which ran in a child process when "
            "it was recorded, so the agent was not started. Leave out --recorded-tools."
        )
        return Fault(kind="setup", code="unstoppable_tool", message=message)

    def hidden_agent(self, is_mocked: Callable[[str, Any], bool]) -> Fault | None:
        """About a function that ran an agent. What this cannot tell is left to `hidden_work`."""
        before, left_to_run = self._recorded["agent"], self._agent_tools()
        for turn in (each for each in before.turns if each.agents[1:]):
            around = [
                call
                for call in before.tools
                if call.agents == turn.agents[:-1]
                and call.start_ns < turn.start_ns < (call.end_ns or call.shown_ns or 0)
            ]
            if any(is_mocked(call.name, call.arguments) for call in around):
                return None  # Nor will the agents that this one asked be at work.
            if around and left_to_run.isdisjoint(call.name for call in around):
                message = (
                    f"{' or '.join(dict.fromkeys(call.name for call in around))} ran the agent "
                    f"{turn.agent or 'with no name'!r} when it was recorded. To serve its result "
                    f"would hide that agent's calls, so the trial was not started. {_RUN_THEM}"
                )
                return Fault(kind="setup", code="unstoppable_tool", message=message)
        return None

    def answer_mcp(self, call: McpCall) -> Answer | None:
        if not (actor := _ACTORS.get(call.owner)):
            return None
        sent = self._spelling(call.arguments)

        def fits(each: ToolCall) -> bool:
            span = self._span_of(each, MCP_OUTCOME)
            is_there = span and span.attributes[MCP_SERVER] in (call.server.name or "", "")
            return bool(is_there) and self._spelling(each.arguments) == sent

        found = self._take(actor, (call.name,), fits)
        if span := found and self._span_of(found, MCP_OUTCOME):
            answer: Json = span.attributes[MCP_OUTCOME]
        elif self._may_run:
            return None
        else:
            answer = {"result": mcp.error_result(self._refuse(actor, call.name, call.arguments))}

        async def outcome() -> Json:
            return answer

        return Answer(outcome, is_mock=False)

    def answer_function(
        self, names: Sequence[str], real: FunctionType, arguments: Json
    ) -> Mock | None:
        if not (actor := _ACTORS.get(self._owner())):
            return None
        given = jsonable(arguments)

        def fits(each: ToolCall) -> bool:
            span = self._span_of(each, RECORDED)
            has_outcome = each.has_result or (span and span.error)
            is_function = not self._span_of(each, MCP_SERVER)
            return bool(has_outcome and is_function) and self._has_arguments(each, given)

        if found := self._take(actor, names, fits):
            self._answered.append(found)
            if found.status == "error":  # The agent may have worded its exception as a result.
                note("raised", found.id, found.name, arguments=found.arguments)
            return self._as_recorded(found, real)
        if self._may_run:
            return None
        return Mock(raises=ReplayError(self._refuse(actor, names[0], given)), is_recorded=True)

    def hidden_work(self, now: Calls) -> Iterator[Fault]:
        """A function that is answered makes none of its own calls, so no check would see them."""
        before = self._recorded["agent"]
        lacking = Counter(c.name for c in before.tools) - Counter(c.name for c in now.tools)
        inner = [(c.start_ns, c.name) for c in before.tools if c.span_ids and c.name in lacking]
        if len(now.turns) < len(before.turns):
            inner += [(turn.start_ns, "a model") for turn in before.turns]
        for call in self._answered if inner else ():
            end_ns = call.end_ns or call.shown_ns or 0
            if what := next((w for at_ns, w in inner if call.start_ns < at_ns < end_ns), None):
                message = (
                    f"{call.name} called {what} when it was recorded. With its result served, "
                    "that call is not in the trace, so the checks could pass wrongly. " + _RUN_THEM
                )
                yield Fault(kind="setup", code="unstoppable_tool", message=message)

    def _take(
        self, actor: Actor, names: Sequence[str], fits: Callable[[ToolCall], bool]
    ) -> ToolCall | None:
        with self._lock:
            for left in (self._left.get((actor, name), []) for name in names):
                for place, each in enumerate(left):
                    if fits(each):
                        return left.pop(place)
        return None

    def _span_of(self, call: ToolCall, attribute: str) -> Span | None:
        spans = (self._spans[span_id] for span_id in call.span_ids)
        return next((span for span in spans if attribute in span.attributes), None)

    def _spelling(self, arguments: Any) -> str:
        return without_patterns(scrub(spelling(arguments) or ""), self._ignored)

    def _has_arguments(self, call: ToolCall, given: Json) -> bool:
        """Unless it was watched, the recording has what the model wrote, before any default."""
        if not call.has_arguments:
            return False
        if call.requested_by is None:
            return self._spelling(call.arguments) == self._spelling(given)
        # A framework may gather the arguments into one object.
        for actual in (given, *filter(None, map(as_dict, given.values()))):
            wanted = as_converted(actual, call.arguments)
            if self._spelling(_within(actual, wanted)) == self._spelling(wanted):
                return True
        return False

    def _as_recorded(self, call: ToolCall, real: FunctionType) -> Mock:
        span = self._span_of(call, RECORDED)
        facts = span.attributes if span else {}

        def lacks(what: str) -> ReplayError:
            message = (
                f"--recorded-tools cannot rebuild {what} that {call.name} gave when it was "
                f"recorded, and the tool did not run. Mock {call.name}, or leave the option out."
            )
            self._add_fault(Fault(kind="replay", code="result_not_rebuilt", message=message))
            return ReplayError(message)

        if span and span.error:
            classes = facts.get(ERROR_CLASSES, ())
            error = error_from(span.error, real, classes, lambda f: lacks(f"`{f}` of the error"))
            return Mock(raises=error, is_recorded=True)
        kind = declared_type(real)
        if span and _RESULT in span.attributes:
            value = span.attributes[_RESULT]
        elif not isinstance(text := call.shown, str):
            value = call.result if text is None else text
        elif kind is str or (kind is None and "dumps" in real_code(real.__code__).co_names):
            value = spelt_out(text) if text.startswith('"') else text
        elif kind in (None, Any) or str in get_args(kind):
            value = _as_returned(text)
        else:
            value = spelt_out(text)
        try:
            return Mock(returns=result_from(value, kind, facts.get(RESULT_CLASS)), is_recorded=True)
        except NotRebuilt:
            return Mock(raises=lacks(f"the {facts[RESULT_CLASS]}"), is_recorded=True)

    def _refuse(self, actor: Actor, name: str, arguments: Any) -> str:
        others = [each for each in self._left.get((actor, name), ()) if each.has_result]
        why = (
            f"Its next recorded call had {brief(others[0].arguments)}."
            if others
            else "If it ran then, its result was not seen: give it to kensa_tools.watch."
        )
        message = (
            f"{name} was called with {brief(jsonable(arguments))}, and the recording has no result "
            f"for that, so it did not run. {why} Record again with `kensa eval`, or mock the tool."
        )
        self._add_fault(Fault(kind="replay", code="tool_not_recorded", message=message))
        return message


def _as_returned(text: str) -> Any:
    """The value that `text` spells, unless an agent would not have written that value so."""
    value = spelt_out(text)
    dumped = (
        json.dumps(value, indent=indent, ensure_ascii=is_ascii)
        for indent in (None, 2, 4)
        for is_ascii in (True, False)
    )
    return value if text == str(value) or text in dumped else text


def _is_hand_off(tool: str, agents: Sequence[str]) -> bool:
    """Only to an agent that took part, since `transfer_to_savings` may move money."""
    match = _HAND_OFF.fullmatch(tool.lower())
    targets = {"agent", *(plain(name).lower() for name in agents)}
    return bool(match and agents[1:] and match[1] in targets)


def _within(actual: Any, wanted: Any) -> Any:
    """`actual`, without the keys that `wanted` lacks."""
    if isinstance(actual, dict) and isinstance(wanted, dict):
        return {key: _within(value, wanted[key]) for key, value in actual.items() if key in wanted}
    if isinstance(actual, list) and isinstance(wanted, list):
        return [*map(_within, actual, wanted), *actual[len(wanted) :]]
    return actual
