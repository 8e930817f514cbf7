"""Hears from agent frameworks what their requests do not say: who is at work, what is approved.

They also show how a tool ended. None of it rests on a framework's tracing.
The wrappers are rows of the table of patches.
"""

import contextlib
import copy
import functools
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from kensa.capture.agent_tools import call_agent_tool, is_controlled
from kensa.capture.decorating import decorate
from kensa.capture.patches import Args, Kwargs, Wrapper, assign
from kensa.capture.roles import agents_at_work, setting
from kensa.capture.sink import LiveSpan, Sink, Sinks, active_sink
from kensa.core.jsonable import jsonable
from kensa.traces.agents import within
from kensa.traces.approvals import MARK, MARKED_ARGUMENTS, MARKED_RESULT, Mark, mark_attributes
from kensa.traces.calls import Agents
from kensa.traces.dialects.values import as_list, parsed
from kensa.traces.tool_calls import OUTPUT_TOOL

_UNNAMED_GRAPH = "LangGraph"
# The nodes of LangGraph's and LangChain's ready-made agents.
_STOCK_NODES = ("agent", "model", "tools")
_NO = ("false", "n", "no", "deny", "denied", "reject", "rejected", "decline", "declined", "cancel")
_DECIDING_KEYS = ("approved", "approve", "action", "type", "decision", "decisions")


@dataclass(frozen=True)
class _InGraph:
    graph: Any = None
    is_named: bool = False
    node: str | None = None
    call: tuple[str | None, str] | None = None
    """The id and name of the tool call that is running."""


_NO_GRAPH = _InGraph()
NO_RESULT = object()
_in_graph: ContextVar[_InGraph] = ContextVar("kensa_in_graph", default=_NO_GRAPH)


@dataclass
class _Work:
    """What holds while a function, coroutine or generator of a framework runs."""

    agents: Agents
    place: _InGraph
    then: Callable[[Any], None] | None = None
    on_error: Callable[[BaseException], None] | None = None

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        with setting(agents_at_work, self.agents), setting(_in_graph, self.place):
            yield

    def _keeps_result(self) -> bool:
        return False

    def _returned(self, value: Any) -> None:
        if self.then:
            self.then(value)

    def _end(self, error: BaseException | None) -> None:
        if error and self.on_error:
            self.on_error(error)


def _run(begin: Callable[[], _Work], wrapped: Wrapper, args: Args, kwargs: Kwargs) -> Any:
    __tracebackhide__ = True
    run = decorate(wrapped, lambda *_: begin()) if active_sink() else wrapped
    return run(*args, **kwargs)


def _entering(name: object) -> Agents:
    """An agent with no name must not pass for the one that it works for."""
    agents = agents_at_work.get()
    name = name if isinstance(name, str) else ""
    return within(agents, name) if name or agents else agents


def leave_mark(
    sink: Sink,
    mark: Mark,
    call_id: str | None,
    tools: Sequence[str],
    arguments: Any = None,
    result: Any = NO_RESULT,
    at_ns: int = 0,
) -> None:
    attributes = mark_attributes(mark, call_id, tools)
    if result is not NO_RESULT:
        attributes[MARKED_RESULT] = jsonable(result)
    if isinstance(arguments := parsed(arguments), dict):
        attributes[MARKED_ARGUMENTS] = jsonable(arguments)
    span = LiveSpan(sink, "agent", MARK, attributes)
    span.start_ns = at_ns or span.start_ns
    span.end(at_ns=at_ns)


def note(mark: Mark, call_id: str | None, *tools: str | None, **details: Any) -> None:
    """Leaves a mark, if it is the agent that is at work."""
    if (sink := Sinks.trial or Sinks.parent_process) and sink.owner() == "agent":
        leave_mark(sink, mark, call_id, [each for each in tools if each], **details)


def _is_diverted(agent_tool: str) -> bool:
    note("is_agent", None, agent_tool)
    return is_controlled(agent_tool)


def value_at(thing: Any, path: str) -> Any:
    """None in a release that keeps it elsewhere."""
    return functools.reduce(lambda held, name: getattr(held, name, None), path.split("."), thing)


def run_agent(wrapped: Wrapper, agent: Any, args: Args, kwargs: Kwargs) -> Any:
    """Strands, ADK and smolagents."""
    return _run(lambda: _Work(_entering(value_at(agent, "name")), _NO_GRAPH), wrapped, args, kwargs)


def openai_turn(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    given = [kwargs.get("bindings"), *args[1:2], kwargs.get("agent")]
    names = (value_at(each, "public_agent.name") or value_at(each, "name") for each in given)
    name = next(filter(None, names), None)

    def note_ending(result: Any) -> None:
        for each in value_at(result, "next_step.interruptions") or ():
            note("paused", value_at(each, "call_id"), value_at(each, "tool_name"))
        # The run ends, as at `stop_at_tool_names`.
        if hasattr(value_at(result, "next_step"), "output"):
            _note_outputs(value_at(result, "new_step_items"))

    return _run(lambda: _Work(_entering(name), _NO_GRAPH, note_ending), wrapped, args, kwargs)


def openai_hand_off(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    """A filter may keep this step's results from the next agent, and so from every request."""
    calls = [
        (value_at(each, "tool_call.call_id"), value_at(each, "tool_call.name"))
        for each in kwargs.get("run_handoffs") or ()
    ]
    for place, call in enumerate(calls):
        note("paused" if place else "started", *call)  # All but the first are never run.

    def note_ending(result: Any) -> None:
        if calls and not hasattr(value_at(result, "next_step"), "new_agent"):
            note("raised", *calls[0])
        _note_outputs(kwargs.get("new_step_items"))

    return _run(lambda: _Work(agents_at_work.get(), _NO_GRAPH, note_ending), wrapped, args, kwargs)


def _note_outputs(items: Any) -> None:
    for raw in (value_at(each, "raw_item") for each in items or ()):
        if isinstance(raw, dict) and raw.get("type") == "function_call_output":
            note("returned", raw.get("call_id"), result=raw.get("output"))


def openai_denial(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    note("denied", kwargs.get("call_id"), kwargs.get("tool_name"))
    return wrapped(*args, **kwargs)


def openai_tool(wrapped: Any, invoker: Any, args: Args, kwargs: Kwargs) -> Any:
    name = value_at(args[0], "tool_name") if args else None
    note("started", value_at(args[0], "tool_call_id") if args else None, name)
    if not (name and value_at(invoker, "_function_tool._is_agent_tool") and _is_diverted(name)):
        return wrapped(*args, **kwargs)

    async def invoke(context: Any, text: str) -> Any:
        real = functools.partial(invoker._invoke_tool_impl, context, text)
        return await call_agent_tool(name, json.loads(text or "{}"), real)

    # Inside the invoker, which shows the model an error as the tool's result.
    diverted = copy.copy(invoker)
    assign(diverted, _invoke_tool_impl=invoke)
    return wrapped.__func__(diverted, *args, **kwargs)


def openai_tool_error(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    context = kwargs.get("context")
    note("raised", value_at(context, "tool_call_id"), value_at(context, "tool_name"))
    return wrapped(*args, **kwargs)


@contextlib.contextmanager
def pydantic_context(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Iterator[None]:
    agent = value_at(args[0], "agent") if args else None
    agents = agents_at_work.get() if agent is None else _entering(value_at(agent, "name"))
    with wrapped(*args, **kwargs), _Work(agents, _NO_GRAPH)._current():
        yield


def pydantic_tool(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    _mark_pydantic("started", value_at(args[0], "call") if args else None)
    return wrapped(*args, **kwargs)


def pydantic_output(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    """An output function ends the run, so no request holds its result."""
    given = args[0] if args else None
    call = (value_at(given, "call.tool_call_id"), value_at(given, "call.tool_name"))
    if not call[1] or OUTPUT_TOOL.fullmatch(call[1]) or value_at(given, "ctx.partial_output"):
        return wrapped(*args, **kwargs)
    note("started", *call)
    work = _Work(agents_at_work.get(), _NO_GRAPH, lambda got: note("returned", *call, result=got))
    return _run(lambda: work, wrapped, args, kwargs)


def pydantic_pause(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    for call in kwargs.get("approvals") or ():
        _mark_pydantic("paused", call)
    return wrapped(*args, **kwargs)


def pydantic_result(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    if args and value_at(args[0], "kind") == "tool-denied":
        _mark_pydantic("denied", kwargs.get("call"))
    return wrapped(*args, **kwargs)


def _mark_pydantic(mark: Mark, call: Any) -> None:
    arguments = value_at(call, "args") if mark == "started" else None
    note(mark, value_at(call, "tool_call_id"), value_at(call, "tool_name"), arguments=arguments)


def run_graph(wrapped: Wrapper, graph: Any, args: Args, kwargs: Kwargs) -> Any:
    """A graph with no name goes by the node that runs it."""

    def begin() -> _Work:
        name = value_at(graph, "name")
        name = _in_graph.get().node if name == _UNNAMED_GRAPH else name
        agents = _entering(name) if name else agents_at_work.get()
        return _Work(agents, _InGraph(graph, is_named=bool(name)))

    return _run(begin, wrapped, args, kwargs)


def run_node(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    """In a graph that has no name at all, each node is an agent."""

    def begin() -> _Work:
        place, name = _in_graph.get(), value_at(args[0], "name") if args else None
        node = None if name in _STOCK_NODES else name
        if node and place.is_named:
            note("node", None, node)
        agents = agents_at_work.get() if place.is_named else _entering(node)
        return _Work(agents, replace(place, node=node, call=None))

    return _run(begin, wrapped, args, kwargs)


def langchain_tool(wrapped: Wrapper, tool: Any, args: Args, kwargs: Kwargs) -> Any:
    call = (kwargs.get("tool_call_id"), tool.name)

    def note_ending(result: Any) -> None:
        settings = (kwargs.get("config") or {}).get("configurable") or {}
        if _says_no(value_at(settings.get("__pregel_scratchpad"), "resume")):
            note("told_no", *call)
        if call[0] and (tool.return_direct or hasattr(result, "goto")):  # No model may be told.
            update = value_at(result, "update")
            sent = as_list(update.get("messages")) if isinstance(update, dict) else [result]
            own = (
                value_at(each, "content")
                for each in sent
                if value_at(each, "tool_call_id") == call[0]
            )
            note("returned", *call, result=next(own, NO_RESULT))

    def note_error(error: BaseException) -> None:
        # LangGraph also raises to pause, and to hand over to a parent graph.
        kinds = [kind.__name__ for kind in type(error).__mro__]
        if isinstance(error, Exception) and "GraphBubbleUp" not in kinds:
            note("raised", *call, arguments=_models_part(tool, args[0] if args else None))

    def begin() -> _Work:
        note("started", *call, arguments=_models_part(tool, args[0] if args else None))
        place = replace(_in_graph.get(), node=None, call=call)
        return _Work(agents_at_work.get(), place, note_ending, note_error)

    return _run(begin, wrapped, args, kwargs)


def langchain_handled_error(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    if call := _in_graph.get().call:
        note("raised", *call)
    return wrapped(*args, **kwargs)


def _models_part(tool: Any, given: Any) -> Any:
    """Without what LangChain injects, such as the graph's whole state."""
    keep = value_at(tool, "_filter_injected_args")
    return keep(given) if keep and isinstance(given, dict) else None


def graph_interrupt(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    place = _in_graph.get()
    if place.call:
        note("paused", *place.call)
    elif place.graph is not None:
        nodes = (value_at(place.graph, "nodes") or {}).values()
        tools = [name for node in nodes for name in value_at(node, "bound.tools_by_name") or ()]
        note("all_paused", None, *tools)
    return wrapped(*args, **kwargs)


def _says_no(answer: Any) -> bool:
    if isinstance(answer, Mapping):
        return any(_says_no(answer.get(key)) for key in _DECIDING_KEYS)
    if isinstance(answer, Sequence) and not isinstance(answer, str | bytes):
        return bool(answer) and _says_no(answer[-1])
    return isinstance(answer, bool | str) and str(answer).strip().lower() in _NO


def adk_agent_tool(wrapped: Wrapper, tool: Any, args: Args, kwargs: Kwargs) -> Awaitable[Any]:
    real = functools.partial(wrapped, *args, **kwargs)
    if not _is_diverted(tool.name):
        return real()  # type: ignore[no-any-return]
    return call_agent_tool(tool.name, kwargs.get("args"), real)


def strands_agent_tool(wrapped: Wrapper, tool: Any, args: Args, kwargs: Kwargs) -> Any:
    stream = functools.partial(wrapped, *args, **kwargs)
    if not _is_diverted(tool.tool_name):
        return stream()
    return _strands_events(tool.tool_name, args[0] if args else kwargs["tool_use"], stream)


async def _strands_events(
    name: str, use: dict[str, Any], stream: Callable[[], AsyncIterator[Any]]
) -> AsyncIterator[Any]:
    """Strands takes a tool's last event for its result."""
    events: list[Any] = []

    async def real() -> Any:
        events.extend([each async for each in stream()])
        content = (value_at(events[-1], "tool_result") or {}).get("content", [])
        return content[0].get("text", content) if len(content) == 1 else content

    result = await call_agent_tool(name, use.get("input"), real)
    text = result if isinstance(result, str) else json.dumps(result, default=str)
    mocked = {"toolUseId": use["toolUseId"], "status": "success", "content": [{"text": text}]}
    for event in events or [mocked]:
        yield event
