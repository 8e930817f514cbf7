"""Counts each tool call once, whether it was asked for, seen to run, or both."""

import functools
import json
import re
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kensa.traces.approvals import is_pause
from kensa.traces.calls import CONTINUES, CONTROLLED, MOCKED, Agents, ToolCall
from kensa.traces.dialects.conversation import read_prompt
from kensa.traces.dialects.messages import Result, ToolRequest
from kensa.traces.dialects.tool_spans import ToolSpan, is_python_call
from kensa.traces.dialects.values import as_dict, parsed
from kensa.traces.merging import Group, merge_by_id, merge_contained
from kensa.traces.model_calls import SeenCall
from kensa.traces.shell import exited_badly, is_shell_tool
from kensa.traces.tool_names import ToolName, mcp_namespace, mcp_tool, plain, tool_name
from kensa.traces.tool_results import shows_failure

OUTPUT_TOOL = re.compile(r"final_result(?:_\w+)?")
_OUTPUT_ANSWERS = re.compile(r"^Final result processed|^Output tool not used|and try again\.$")

# Far more than a tool's name has.
_MAX_WORDS = 32

_Run = Group[ToolSpan]
_Key = Callable[[ToolRequest | ToolSpan], Hashable]


@dataclass(slots=True, eq=False)
class _Asked:
    request: ToolRequest
    turn: SeenCall
    run: _Run | None = None
    result: Result | None = None
    shown_in: SeenCall | None = None
    """The model call that held the result."""


@dataclass(slots=True)
class CountedTools:
    calls: list[ToolCall] = field(default_factory=list)
    output_calls: list[ToolCall] = field(default_factory=list)
    nameless: list[str] = field(default_factory=list)
    """The name of each span that shows a call to some tool, but not to which."""


def count_tool_calls(
    found: Sequence[ToolSpan], seen: Sequence[SeenCall], agents: Mapping[str, Agents]
) -> CountedTools:
    """`seen` is in start order, and so is the result."""
    requested = {request.name for turn in seen for request in turn.reply.requests}
    found = [each for each in found if not (each.name in requested and is_pause(each))]
    continued = {each.span.attributes.get(CONTINUES) for each in found}
    found = [each for each in found if each.span.span_id not in continued]
    served = {each.name for each in found if each.name and each.server is not None}
    own_name = _own_names(served)
    runs = merge_by_id(map(Group, found), _name)
    runs = merge_contained(runs, _name, _agree)
    if served:
        runs = merge_contained(runs, lambda run: own_name(_name(run)), _agree)
    runs.sort(key=lambda run: run.start)
    asked = [_Asked(request, turn) for turn in seen for request in turn.reply.requests]
    if approved := {each.request.approval for each in asked} - {None}:
        asked = [each for each in asked if each.request.approval or each.request.id not in approved]
    unasked = _pair(asked, runs, own_name)
    _find_results(asked, seen)
    tools = CountedTools()
    for each, run in [*((each, each.run) for each in asked), *((None, run) for run in unasked)]:
        if name := (run and _name(run)) or (each and each.request.name):
            call = _combine(name, each, run, agents)
            (tools.output_calls if _is_output(call) else tools.calls).append(call)
        elif witness := (run or (each and each.turn)):
            tools.nameless.append(witness.members[0].span.name)
    tools.calls.sort(key=lambda call: call.start_ns)
    return tools


def _is_output(call: ToolCall) -> bool:
    """Pydantic AI has the model give a structured answer as a call, which it answers by itself."""
    if call.span_ids or not OUTPUT_TOOL.fullmatch(call.name):
        return False
    return not call.has_result or _OUTPUT_ANSWERS.search(str(call.result)) is not None


def _name(run: _Run) -> str | None:
    return (_from_mcp(run) or run.members[0]).name


def _from_mcp(run: _Run | None) -> ToolSpan | None:
    return next((each for each in run.members if each.server is not None), None) if run else None


def _own_names(served: set[str]) -> Callable[[str | None], str | None]:
    """Gives the MCP tool that a name may stand for, behind a client's prefix; or else that name."""
    by_spelling = {plain(name): name for name in sorted(served)}

    @functools.cache
    def own_name(name: str | None) -> str | None:
        if not (name and served) or name in served:
            return name
        words = plain(name).split("_")[-_MAX_WORDS:]
        endings = ("_".join(words[start:]) for start in range(len(words)))
        return next(filter(None, map(by_spelling.get, endings)), name)

    return own_name


def _agree(outer: _Run, inner: _Run) -> bool:
    if _name(outer) != _name(inner):  # It may as well be a function that calls the MCP tool.
        around = outer.members[0]
        return (
            not around.has_arguments
            or around.arguments == (_from_mcp(inner) or inner.members[0]).arguments
        )
    if _from_mcp(outer) and not _from_mcp(inner):
        return True  # The server is in this process, and converts arguments.
    if CONTROLLED in inner.sources and inner.members[-1].span.parent_id in _span_ids(outer):
        return True  # A framework converts arguments on their way to the function.
    ours, theirs = (_by_name(run.members[0].arguments) for run in (outer, inner))
    return all(ours[name] == theirs[name] for name in ours.keys() & theirs.keys())


def _span_ids(run: _Run | None) -> tuple[str, ...]:
    return tuple(each.span.span_id for each in run.members) if run else ()


def _by_name(arguments: Any) -> dict[str, Any]:
    return as_dict(arguments["kwargs"] if is_python_call(arguments) else arguments)


def _pair(
    asked: list[_Asked], runs: list[_Run], own_name: Callable[[str | None], str | None]
) -> list[_Run]:
    """Give each request its run, the surest matches first. Returns the runs left over."""
    passes: list[tuple[_Key, bool]] = [
        (lambda each: each.id and (each.id, each.name), True),
        (lambda each: each.id and (each.id, each.name), False),  # Two machines' clocks differ.
        (lambda each: each.name and (each.name, spelling(each.arguments)), True),
        (lambda each: each.name and (_server(each), own_name(each.name), _sent(each)), True),
        (lambda each: each.name and (each.name, spelling(_inner(each.arguments))), True),
        (lambda each: each.name, True),
        # The model knows a tool by its server's name too, and its function does not.
        (lambda each: each.name and (tool_name(each.name).bare, spelling(each.arguments)), True),
        (lambda each: each.name and (own_name(each.name), _sent(each)), True),
        # A client may also add arguments, or drop some.
        (lambda each: _server(each) is not None and own_name(each.name), True),
    ]
    for key, in_time in passes:
        if runs and (asked := [each for each in asked if each.run is None]):
            runs = _pair_by(key, asked, runs, in_time=in_time)
    # One side may have only the id, and take its name from the other.
    by_id = {each.request.id: each for each in asked if each.request.id and not each.run}
    left = []
    for run in runs:
        match = by_id.get(run.id or "")
        if match and not match.run and not (match.request.name and _name(run)):
            match.run = run
        else:
            left.append(run)
    return left


def _server(each: ToolRequest | ToolSpan) -> str | None:
    if isinstance(each, ToolSpan):
        return each.server
    tool = tool_name(each.name or "", each.namespace)
    return tool.server if tool.is_mcp else None


def _sent(each: ToolRequest | ToolSpan) -> str | None:
    return spelling(each.arguments or {})


def _pair_by(key: _Key, asked: list[_Asked], runs: list[_Run], *, in_time: bool) -> list[_Run]:
    """A run answers the latest turn that asked for it, and never a turn that began after it."""
    coming = deque(asked)
    turns: dict[Hashable, list[deque[_Asked]]] = {}
    left = []
    for run in runs:
        while coming and (not in_time or coming[0].turn.call.start_ns <= run.start):
            each = coming.popleft()
            stack = turns.setdefault(key(each.request), [])
            if not stack or stack[-1][0].turn is not each.turn:
                stack.append(deque())
            stack[-1].append(each)
        labels = (label for member in run.members if (label := key(member)))
        if found := next(filter(None, map(turns.get, labels)), None):
            found[-1].popleft().run = run
            if not found[-1]:
                found.pop()
        else:
            left.append(run)
    return left


def spelling(arguments: Any) -> str | None:
    try:
        return json.dumps(arguments, sort_keys=True, default=str)
    except (TypeError, ValueError, RecursionError):
        return None


def _find_results(asked: list[_Asked], seen: Sequence[SeenCall]) -> None:
    """A result is in a later request, even a rejected one; a hosted tool's is in its own reply."""
    coming = deque(asked)
    waiting: dict[str, list[_Asked]] = {}
    for turn in seen:
        if waiting:
            prompts = (read_prompt(each.span.attributes).results for each in turn.members)
            _answer(waiting, next(filter(None, prompts), {}), turn)
        own: dict[str, list[_Asked]] = {}
        while coming and coming[0].turn is turn:
            each = coming.popleft()
            if each.request.key:
                own.setdefault(each.request.key, []).append(each)
        waiting |= own
        _answer(waiting, turn.reply.results, turn)


def _answer(
    waiting: dict[str, list[_Asked]], results: dict[str, list[Result]], turn: SeenCall
) -> None:
    for key, answers in results.items():
        for each, result in zip(waiting.pop(key, ()), answers, strict=False):
            each.result, each.shown_in = result, turn


def _combine(
    name: str, asked: _Asked | None, run: _Run | None, agents: Mapping[str, Agents]
) -> ToolCall:
    members = sorted(run.members, key=_distance) if run else []
    served = _from_mcp(run)
    namespace = _namespace(asked.request, name) if asked else None
    answer = asked.result if asked else None
    arguments = [_arguments(each, asked) for each in members if each.has_arguments]
    if asked and asked.request.arguments is not None:
        arguments.append(asked.request.arguments)
    # A span may hold a bare or positional value, where the request names it.
    arguments.sort(key=lambda value: not isinstance(value, dict) or is_python_call(value))
    sent = as_dict(arguments[0]) if arguments else {}
    given = next((as_dict(each.arguments) for each in members if each.source == CONTROLLED), {})
    results = [each.result for each in members if each.has_result]
    if answer and answer.value is not None:
        results.append(_result_value(answer.value))
    failed = any(each.failed for each in members) or (answer and answer.failed)
    failed = failed or any(map(shows_failure, results))
    failed = failed or (is_shell_tool(name) and any(map(exited_badly, results)))
    turn = asked.turn.call if asked else None
    asked_at = (turn.end_ns or turn.start_ns) if turn else 0
    return ToolCall(
        name=name,
        arguments=arguments[0] if arguments else None,
        result=results[0] if results else None,
        status="error" if failed else "ok" if run or answer else "requested",
        id=(asked.request.id if asked else None) or (run.id if run else None),
        has_arguments=bool(arguments),
        has_result=bool(results),
        added_arguments={name: value for name, value in given.items() if name not in sent},
        span_ids=_span_ids(run),
        mocked=any(each.span.attributes.get(MOCKED) for each in members),
        namespace=f"mcp__{served.server}" if served else namespace,
        alias=_alias(mcp_tool(name, served.server), asked, members) if served else None,
        shown=answer.value if answer else None,
        shown_ns=asked.shown_in.call.start_ns if asked and asked.shown_in else None,
        is_hosted=bool(asked and asked.shown_in is asked.turn),
        is_only_watched=not asked and all(each.source == CONTROLLED for each in members),
        requested_by=turn.span_ids[0] if turn else None,
        agents=turn.agents if turn else next(filter(None, map(agents.get, _span_ids(run))), ()),
        asked_ns=turn.start_ns if turn else None,
        answered_ns=asked.shown_in.call.start_ns if asked and asked.shown_in else None,
        start_ns=run.start if run else asked_at,
        end_ns=members[0].span.end_ns if members else None,
    )


def _distance(run: ToolSpan) -> tuple[bool, bool]:
    """From what the tool was sent, and what it gave back."""
    return run.server is None, run.source == CONTROLLED


def _alias(own: ToolName, asked: _Asked | None, members: list[ToolSpan]) -> ToolName | None:
    names = [tool_name(each.name) for each in members if each.name and each.server is None]
    if asked and asked.request.name:
        names.insert(0, tool_name(asked.request.name, asked.request.namespace))
    others = (each for each in names if each != own and (each.server or each.bare != own.bare))
    return next(others, None)


def _namespace(request: ToolRequest, name: str) -> str | None:
    """A call goes by its span's name, which may lack the prefix that its request had."""
    if request.namespace or request.name in (None, name):
        return request.namespace
    tool = tool_name(request.name or name)
    return mcp_namespace(tool.server) if tool.is_mcp else tool.server


def _arguments(run: ToolSpan, asked: _Asked | None) -> Any:
    """A mocked or watched function also sees its defaults, and what a framework injects."""
    if not (asked and isinstance(asked.request.arguments, dict)):
        return run.arguments
    if run.source != CONTROLLED:
        is_wrapped = run.server is None and _inner(run.arguments) == _inner(asked.request.arguments)
        return asked.request.arguments if is_wrapped else run.arguments
    given = as_dict(run.arguments)
    return {name: given.get(name, value) for name, value in asked.request.arguments.items()}


def _inner(arguments: Any) -> Any:
    """A tracer names the one parameter in which a function takes all the arguments."""
    match [*as_dict(arguments).items()]:
        case [("input" | "args" | "kwargs", dict(inner))]:
            return inner
    return arguments


def _result_value(value: Any) -> Any:
    """A lone text block is that text, and JSON text is what it spells."""
    match value := parsed(value):
        case [{"type": "text" | "input_text", "text": str(text)}]:
            return parsed(text)
    return value
