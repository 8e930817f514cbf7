"""Hears from agent frameworks what their requests do not say: who is at work, what is approved.

They also show how a tool ended. None of it rests on a framework's tracing.
The wrappers are rows of the table of patches.
"""

import contextlib
import copy
import functools
import inspect
import json
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from kensa.capture.agent_tools import call_agent_tool, is_controlled
from kensa.capture.child_startup.kensa_swapping import real_code
from kensa.capture.decorating import decorate
from kensa.capture.helpers import RECORDED_AS, ToolHandle
from kensa.capture.patches import Args, Kwargs, Wrapper, assign
from kensa.capture.roles import agents_at_work, setting
from kensa.capture.sink import LiveSpan, Sink, Sinks, active_sink, enclosure
from kensa.core.jsonable import jsonable
from kensa.records.trial import Fault
from kensa.traces.agents import within
from kensa.traces.approvals import MARK, MARKED_ARGUMENTS, MARKED_RESULT, Mark, mark_attributes
from kensa.traces.calls import CONTROLLED, RECORDED, Agents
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
_NO_RESULT = object()
_in_graph: ContextVar[_InGraph] = ContextVar("kensa_in_graph", default=_NO_GRAPH)
_managed_agent: ContextVar[Any] = ContextVar("kensa_managed_agent", default=None)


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
    result: Any = _NO_RESULT,
    at_ns: int = 0,
) -> None:
    attributes = mark_attributes(mark, call_id, tools)
    if result is not _NO_RESULT:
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


def _at(thing: Any, path: str) -> Any:
    """None in a release that keeps it elsewhere."""
    return functools.reduce(lambda held, name: getattr(held, name, None), path.split("."), thing)


def run_agent(wrapped: Wrapper, agent: Any, args: Args, kwargs: Kwargs) -> Any:
    """Strands, ADK and smolagents."""
    return _run(lambda: _Work(_entering(_at(agent, "name")), _NO_GRAPH), wrapped, args, kwargs)


def openai_turn(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    given = [kwargs.get("bindings"), *args[1:2], kwargs.get("agent")]
    names = (_at(each, "public_agent.name") or _at(each, "name") for each in given)
    name = next(filter(None, names), None)

    def note_ending(result: Any) -> None:
        for each in _at(result, "next_step.interruptions") or ():
            note("paused", _at(each, "call_id"), _at(each, "tool_name"))
        if hasattr(_at(result, "next_step"), "output"):  # The run ends, as at `stop_at_tool_names`.
            _note_outputs(_at(result, "new_step_items"))

    return _run(lambda: _Work(_entering(name), _NO_GRAPH, note_ending), wrapped, args, kwargs)


def openai_hand_off(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    """A filter may keep this step's results from the next agent, and so from every request."""
    calls = [
        (_at(each, "tool_call.call_id"), _at(each, "tool_call.name"))
        for each in kwargs.get("run_handoffs") or ()
    ]
    for place, call in enumerate(calls):
        note("paused" if place else "started", *call)  # All but the first are never run.

    def note_ending(result: Any) -> None:
        if calls and not hasattr(_at(result, "next_step"), "new_agent"):
            note("raised", *calls[0])
        _note_outputs(kwargs.get("new_step_items"))

    return _run(lambda: _Work(agents_at_work.get(), _NO_GRAPH, note_ending), wrapped, args, kwargs)


def _note_outputs(items: Any) -> None:
    for raw in (_at(each, "raw_item") for each in items or ()):
        if isinstance(raw, dict) and raw.get("type") == "function_call_output":
            note("returned", raw.get("call_id"), result=raw.get("output"))


def openai_denial(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    note("denied", kwargs.get("call_id"), kwargs.get("tool_name"))
    return wrapped(*args, **kwargs)


def openai_tool(wrapped: Any, invoker: Any, args: Args, kwargs: Kwargs) -> Any:
    name = _at(args[0], "tool_name") if args else None
    note("started", _at(args[0], "tool_call_id") if args else None, name)
    if not (name and _at(invoker, "_function_tool._is_agent_tool") and _is_diverted(name)):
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
    note("raised", _at(context, "tool_call_id"), _at(context, "tool_name"))
    return wrapped(*args, **kwargs)


def smolagents_tool(wrapped: Wrapper, agent: Any, args: Args, kwargs: Kwargs) -> Any:
    """A ToolCallingAgent sends the results as an "Observation:", which names no call."""
    if len(args) != 2 or args[0] == "final_answer":
        return wrapped(*args, **kwargs)
    name, arguments = args[0], jsonable(args[1])  # Now, since the tool may change them.
    try:
        result = wrapped(*args, **kwargs)
    except Exception as error:
        is_known = name in {**agent.tools, **agent.managed_agents}
        said = _NO_RESULT if is_known else str(error)  # It shows that nothing ran.
        note("raised", None, name, arguments=arguments, result=said)
        raise
    note("returned", None, name, arguments=arguments, result=result)
    return result


def smolagents_call(wrapped: Wrapper, tool: Any, args: Args, kwargs: Kwargs) -> Any:
    """A CodeAgent's call with wrong arguments never enters the function, where a watch waits."""
    __tracebackhide__ = True
    try:
        return wrapped(*args, **kwargs)
    except Exception as error:
        code = _at(inspect.unwrap(tool.forward), "__code__")
        is_watched = code and real_code(code) is not code
        if is_watched and not (_came_through(code, error) or hasattr(tool.forward, RECORDED_AS)):
            named = {key: each for key, each in kwargs.items() if key != "sanitize_inputs_outputs"}
            _record_failed_call(tool.name, args, named, error, {CONTROLLED: True})
        raise


def smolagents_managed(wrapped: Wrapper, agent: Any, args: Args, kwargs: Kwargs) -> Any:
    """A manager's call with wrong arguments never enters `run`, where `record_tool_call` waits."""
    __tracebackhide__ = True
    try:
        # Only a manager gives an agent `inputs`.
        with setting(_managed_agent, agent if hasattr(agent, "inputs") else None):
            return wrapped(*args, **kwargs)
    except Exception as error:
        name = getattr(agent.run, RECORDED_AS, None)
        if name and not _came_through(_at(agent.run, "__code__"), error):
            _record_failed_call(name, args, kwargs, error, {})
        raise


def smolagents_limit(wrapped: Wrapper, agent: Any, args: Args, kwargs: Kwargs) -> Any:
    """Other frameworks raise at their limit. smolagents has the model write an answer anyway."""
    last_error = _at(agent.memory.steps[-1], "error") if agent.memory.steps else None
    answer = wrapped(*args, **kwargs)
    message = (
        f"The smolagents agent {agent.name or type(agent).__name__} reached max_steps, so its "
        "answer is only a fallback. If the task takes more steps, raise max_steps."
    ) + (f" Its last step failed: {last_error!s:.500}" if last_error else "")
    if _managed_agent.get() is not agent:
        if (sink := active_sink()) and sink.owner() == "agent":
            sink.add_fault(Fault(kind="agent", code="max_steps", message=message))
    elif hasattr(agent.run, RECORDED_AS) and (around := enclosure.get()):
        around[0].attributes["gen_ai.tool.call.result"] = jsonable(answer)
        around[0].end(message)
    else:
        note("raised", None, agent.name, result=answer)
    return answer


def _came_through(code: object, error: Exception) -> bool:
    return any(frame.f_code is code for frame, _ in traceback.walk_tb(error.__traceback__))


def _record_failed_call(
    name: str, args: Args, kwargs: Kwargs, error: Exception, more: dict[str, Any]
) -> None:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": {"args": args, "kwargs": kwargs} if args else kwargs,
        RECORDED: True,
    }
    ToolHandle(f"execute_tool {name}", f"tool {name}", attributes | more)._end(error)


@contextlib.contextmanager
def pydantic_context(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Iterator[None]:
    agent = _at(args[0], "agent") if args else None
    agents = agents_at_work.get() if agent is None else _entering(_at(agent, "name"))
    with wrapped(*args, **kwargs), _Work(agents, _NO_GRAPH)._current():
        yield


def pydantic_tool(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    _mark_pydantic("started", _at(args[0], "call") if args else None)
    return wrapped(*args, **kwargs)


def pydantic_output(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    """An output function ends the run, so no request holds its result."""
    given = args[0] if args else None
    call = (_at(given, "call.tool_call_id"), _at(given, "call.tool_name"))
    if not call[1] or OUTPUT_TOOL.fullmatch(call[1]) or _at(given, "ctx.partial_output"):
        return wrapped(*args, **kwargs)
    note("started", *call)
    work = _Work(agents_at_work.get(), _NO_GRAPH, lambda got: note("returned", *call, result=got))
    return _run(lambda: work, wrapped, args, kwargs)


def pydantic_pause(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    for call in kwargs.get("approvals") or ():
        _mark_pydantic("paused", call)
    return wrapped(*args, **kwargs)


def pydantic_result(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    if args and _at(args[0], "kind") == "tool-denied":
        _mark_pydantic("denied", kwargs.get("call"))
    return wrapped(*args, **kwargs)


def _mark_pydantic(mark: Mark, call: Any) -> None:
    arguments = _at(call, "args") if mark == "started" else None
    note(mark, _at(call, "tool_call_id"), _at(call, "tool_name"), arguments=arguments)


def run_graph(wrapped: Wrapper, graph: Any, args: Args, kwargs: Kwargs) -> Any:
    """A graph with no name goes by the node that runs it."""

    def begin() -> _Work:
        name = _at(graph, "name")
        name = _in_graph.get().node if name == _UNNAMED_GRAPH else name
        agents = _entering(name) if name else agents_at_work.get()
        return _Work(agents, _InGraph(graph, is_named=bool(name)))

    return _run(begin, wrapped, args, kwargs)


def run_node(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    """In a graph that has no name at all, each node is an agent."""

    def begin() -> _Work:
        place, name = _in_graph.get(), _at(args[0], "name") if args else None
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
        if _says_no(_at(settings.get("__pregel_scratchpad"), "resume")):
            note("told_no", *call)
        if call[0] and (tool.return_direct or hasattr(result, "goto")):  # No model may be told.
            update = _at(result, "update")
            sent = as_list(update.get("messages")) if isinstance(update, dict) else [result]
            own = (_at(each, "content") for each in sent if _at(each, "tool_call_id") == call[0])
            note("returned", *call, result=next(own, _NO_RESULT))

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
    keep = _at(tool, "_filter_injected_args")
    return keep(given) if keep and isinstance(given, dict) else None


def graph_interrupt(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    place = _in_graph.get()
    if place.call:
        note("paused", *place.call)
    elif place.graph is not None:
        nodes = (_at(place.graph, "nodes") or {}).values()
        tools = [name for node in nodes for name in _at(node, "bound.tools_by_name") or ()]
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
        content = (_at(events[-1], "tool_result") or {}).get("content", [])
        return content[0].get("text", content) if len(content) == 1 else content

    result = await call_agent_tool(name, use.get("input"), real)
    text = result if isinstance(result, str) else json.dumps(result, default=str)
    mocked = {"toolUseId": use["toolUseId"], "status": "success", "content": [{"text": text}]}
    for event in events or [mocked]:
        yield event
