"""Settles whether and when a call ran. A result alone does not show it: a refusal is sent as one.

Capture leaves a mark, a span of no length, for what it hears from frameworks and watches.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from kensa.records.span import Span
from kensa.traces.calls import MCP_SERVER, RECORDED, ToolCall
from kensa.traces.dialects.tool_spans import ToolSpan
from kensa.traces.dialects.values import as_dict, as_list, parsed
from kensa.traces.tool_results import shows_failure

MARK, MARKED_ID, MARKED_TOOLS = "kensa.mark", "kensa.mark.call", "kensa.mark.tools"
MARKED_ARGUMENTS = "kensa.mark.arguments"
"""Those with which a call started. An approver may have edited the model's."""
MARKED_RESULT = "kensa.mark.result"
Mark = Literal[
    "started",
    "returned",
    "raised",
    "paused",
    "denied",
    "told_no",
    "all_paused",
    "watched",
    "listed",
    "is_agent",
    "node",
]
"""`told_no` is a refusal that was given to the tool's own code, which may or may not obey it.
`all_paused` holds every call that has not started, and lists the tools whose starts are seen.
The last four give names: of watched tools, an MCP server's tools, agents used as tools, and a
graph's node that ran without being an agent."""

NOT_APPROVED = "Tool execution was not approved."
_PAUSES = ("GraphInterrupt", "NodeInterrupt", "ApprovalRequired")
# The default words of OpenAI Agents, Pydantic AI and LangChain's middleware.
_STOCK_DENIAL = re.compile(
    r"Tool execution was not approved\.$|The tool call was denied\.$|User rejected the tool call"
)
# What an API may wrap a framework's words in, as in `{"error": "..."}`.
_WRAPPING = r"\W*(?:(?i:error|type|text|content|result)\W+)*"
# The words of OpenAI Agents, Pydantic AI and Strands for a call that they pass over.
_STOCK_SKIP = re.compile(
    rf"{_WRAPPING}(?:Multiple handoffs detected, ignoring this one|Tool cancelled by hook"
    r"|Tool not executed - a final result was already processed)\b"
)
_NO_SUCH_TOOL = re.compile(
    rf"""{_WRAPPING}(?:
        (\S+)\ is\ not\ a\ valid\ tool,\ try\ one\ of  # LangGraph.
        |Tool\ '(\S+)'\ not\ found\.  # OpenAI Agents.
        |Unknown\ tool(?:\ name)?:?\ \W*([\w.-]*\w)  # Pydantic AI, Strands, smolagents and MCP.
        |Invoking\ `(\S+)\(\)`\ failed\ as\ no\ tool\ with\ that\ name  # ADK.
    )""",
    re.VERBOSE,
)
# "Order cancelled" and "Card declined" are results of a tool that ran.
_NO = r"(denied|rejected|declined|refused|cancell?ed|(not|n't) (approved?|allow(ed)?|confirm(ed)?))"
_PERSON = r"(user|human|person|reviewer|operator|approver|supervisor|manager|customer)"
_SOUNDS_DENIED = re.compile(
    rf"^\W*(denied|not approved)\b|\b{_PERSON} (has |did ?)?({_NO}|said no)\b"
    rf"|\b{_NO} (at approval|by (the |an? )?{_PERSON})"
    rf"|\b(tool|call|execution|action|approval) (was |has been )?{_NO}",
    re.IGNORECASE,
)
_MAX_DENIAL_CHARS = 1000


def mark_attributes(mark: Mark, call_id: str | None, tools: Sequence[str]) -> dict[str, Any]:
    return {MARK: mark, MARKED_ID: call_id or "", MARKED_TOOLS: list(tools)}


def tools_marked(mark: Mark, spans: Iterable[Span]) -> set[str]:
    return {name for s in spans if s.attributes.get(MARK) == mark for name in _tools_of(s)}


def is_pause(run: ToolSpan) -> bool:
    """A tool that asks for approval raises, and is called again with the answer."""
    if "pydantic_ai.tool.deferral.name" in run.span.attributes:
        return bool(run.span.attributes["pydantic_ai.tool.deferral.name"] in _PAUSES)
    return (run.span.error or "").startswith(_PAUSES)


@dataclass
class _Story:
    call: ToolCall
    state: str | None = None
    started_ns: int = 0
    has_paused: bool = False
    start_would_be_seen: bool = False
    arguments: dict[str, Any] | None = None
    ending: Span | None = None
    """The mark which shows that it returned or raised."""

    def hear(self, mark: str, at_ns: int) -> None:
        if mark == "started" and self.state != "started":  # A graph may run it again on resuming.
            self.started_ns = at_ns
        if mark != "told_no" or self.has_paused:
            self.state = mark
        self.has_paused |= mark == "paused"

    def is_open(self, at_ns: int) -> bool:
        return self.call.answered_ns is None or at_ns <= self.call.answered_ns


@dataclass
class _Stories:
    """Of the calls that have been asked for so far."""

    by_id: dict[str | None, _Story] = field(default_factory=dict)
    by_name: defaultdict[str, list[_Story]] = field(default_factory=lambda: defaultdict(list))

    def add(self, story: _Story) -> None:
        self.by_id[story.call.id] = story
        self.by_name[story.call.name].append(story)

    def hear(self, span: Span) -> None:
        mark, at_ns = span.attributes[MARK], span.start_ns
        call_id, tools = span.attributes.get(MARKED_ID), _tools_of(span)
        if mark == "all_paused":
            for name in self.by_name:
                for story in self._open(name, at_ns):
                    story.state = story.state or mark
                    story.start_would_be_seen |= name in tools
            return
        if mark in ("returned", "raised"):
            self._end(span)
            return
        found = self.by_id.get(call_id or "")
        if not (found and found.is_open(at_ns)):
            # A framework makes up an id where the model gave none, and a hand-made node has none.
            alike = (story for name in tools for story in self._open(name, at_ns))
            free = [s for s in alike if not (call_id and s.call.id)]
            fresh = (s for s in free if s.state in (None, "all_paused"))
            own = (s for s in free if (s.state == "started") != (mark == "started"))
            found = next(fresh if mark == "started" else own, None) or next(own, None)
            found = found or next(fresh, None)
            if found and call_id:
                self.by_id[call_id] = found
        if found:
            found.hear(mark, at_ns)
            if MARKED_ARGUMENTS in span.attributes:
                found.arguments = as_dict(span.attributes[MARKED_ARGUMENTS])

    def _end(self, span: Span) -> None:
        """With no id, it is the latest call of that name that has these arguments, or has begun."""
        found = self.by_id.get(span.attributes.get(MARKED_ID) or "")
        if not (found and found.is_open(span.start_ns)):
            given = span.attributes.get(MARKED_ARGUMENTS)
            alike = [
                s for n in _tools_of(span) for s in self._open(n, span.start_ns) if not s.ending
            ]
            same = [s for s in alike if s.call.arguments == given]
            same = same or [s for s in alike if given is None or s.state == "started"]
            found = same[-1] if same else None
        elif span.attributes[MARK] == "returned" and (found.ending or found.state != "started"):
            return  # A framework also makes a result of a refusal, or of an error that it caught.
        if found:
            found.ending = span

    def _open(self, name: str, at_ns: int) -> list[_Story]:
        stories = self.by_name.get(name, [])
        stories[:] = [each for each in stories if each.is_open(at_ns)]
        return stories


def settle(calls: Sequence[ToolCall], spans: Sequence[Span]) -> list[ToolCall]:
    """In start order."""
    marks = sorted((s for s in spans if MARK in s.attributes), key=lambda span: span.start_ns)
    stories = [_Story(call) for call in calls]
    coming = sorted((s for s in stories if s.call.asked_ns), key=lambda s: s.call.asked_ns or 0)
    coming.reverse()
    asked = _Stories()
    watched: dict[str, int] = {}
    for span in marks:
        while coming and (coming[-1].call.asked_ns or 0) <= span.start_ns:
            asked.add(coming.pop())
        if span.attributes[MARK] == "watched":
            watched = dict.fromkeys(_tools_of(span), span.start_ns) | watched
        elif span.attributes[MARK] not in ("listed", "is_agent", "node"):
            asked.hear(span)
    # An instrumentor may make a span for a call that was denied. These are made by runs alone.
    runs = {s.span_id for s in spans if RECORDED in s.attributes or MCP_SERVER in s.attributes}
    ran = [call for call in calls if not runs.isdisjoint(call.span_ids)]
    settled = []
    for story in stories:
        call = story.call = _as_started(story)
        is_watched = watched.get(call.name, float("inf")) <= (call.asked_ns or 0)
        has_run = not runs.isdisjoint(call.span_ids)
        call = _settled(story, has_run=has_run, is_watched=is_watched)
        if call.may_have_run and story.state is None and (first := cached_from(story.call, ran)):
            call = replace(story.call, mocked=first.mocked)
        call = _as_ended(call, story.ending) if story.ending else call
        settled.append(_as_answered(call, has_run=has_run))
    return sorted(settled, key=lambda call: call.start_ns)


def cached_from(call: ToolCall, ran: Iterable[ToolCall]) -> ToolCall | None:
    """The run whose arguments and result this call repeats, as when a cache answers for a tool."""
    for each in ran if call.has_result else ():
        is_alike = (each.name, each.arguments) == (call.name, call.arguments)
        is_earlier = each.start_ns <= (call.answered_ns or call.end_ns or float("inf"))
        is_same = each.result == call.result if call.shown is None else each.shown == call.shown
        if is_alike and is_earlier and is_same and each.status == call.status:
            return each
    return None


def _as_started(story: _Story) -> ToolCall:
    call, given = story.call, story.arguments
    if given is None or not isinstance(call.arguments, dict):
        return call
    if not call.span_ids:
        return replace(call, arguments=given)
    # A span is nearer to the tool, but a watch keeps only the arguments that the model named.
    return call if call.tool.is_mcp else replace(call, arguments=given | call.arguments)


def _as_ended(call: ToolCall, ending: Span) -> ToolCall:
    """A framework may hide an error from the model, or send a result as part of some other text."""
    if call.status == "denied":
        return call
    if not call.has_result and MARKED_RESULT in ending.attributes:
        call = replace(call, result=parsed(ending.attributes[MARKED_RESULT]), has_result=True)
    failed = ending.attributes[MARK] == "raised" or call.status == "error"
    status: Literal["error", "ok"] = "error" if failed or shows_failure(call.result) else "ok"
    return replace(call, status=status, may_have_run=None)


def _as_answered(call: ToolCall, *, has_run: bool) -> ToolCall:
    """A framework answers a call that it does not run, and an instrumentor may give that a span."""
    said = str(call.result)[:_MAX_DENIAL_CHARS]
    # A tool that runs others may say that it lacks one of those.
    if (lacking := _NO_SUCH_TOOL.match(said)) and call.name in lacking.groups():
        return replace(call, status="error", may_have_run=False)
    if _STOCK_SKIP.match(said) and not has_run:
        status: Literal["error", "requested"] = "error" if call.status == "error" else "requested"
        return replace(call, status=status, may_have_run=False)
    return call


def _settled(story: _Story, *, has_run: bool, is_watched: bool) -> ToolCall:
    call, state = story.call, story.state
    if state == "told_no":
        return replace(call, status="denied", may_have_run=True, start_ns=story.started_ns)
    if state == "denied" and not has_run:
        return replace(call, status="denied", may_have_run=False)
    if call.span_ids or call.is_hosted:
        return call
    if state == "started":
        return replace(call, start_ns=story.started_ns, answered_ns=None)
    is_held = state is not None
    is_seen = is_watched or story.start_would_be_seen
    if call.status == "requested":
        is_sure = state == "paused" or is_watched or (is_held and is_seen)
        return replace(call, may_have_run=False) if is_sure else call
    said = str(call.result)[:_MAX_DENIAL_CHARS]
    sounds_denied = _SOUNDS_DENIED.search(said) is not None
    if (is_held and is_seen) or (is_watched and sounds_denied) or _STOCK_DENIAL.match(said):
        return replace(call, status="denied", may_have_run=False)
    if state == "paused" and call.answered_ns:  # Its framework would have told of a denial.
        return replace(call, start_ns=call.answered_ns - 1, answered_ns=None)
    if is_held:
        return replace(call, status="denied" if sounds_denied else "requested", may_have_run=True)
    if is_watched and call.status == "ok":  # Or the test watches another function of that name.
        return replace(call, status="requested", may_have_run=True)
    return call


def _tools_of(span: Span) -> list[str]:
    return [str(each) for each in as_list(span.attributes.get(MARKED_TOOLS))]
