"""Hears from smolagents how its agents' calls and runs end."""

import inspect
import traceback
from contextvars import ContextVar
from typing import Any

from kensa.capture.child_startup.kensa_swapping import real_code
from kensa.capture.frameworks import NO_RESULT, note, value_at
from kensa.capture.helpers import RECORDED_AS, ToolHandle
from kensa.capture.patches import Args, Kwargs, Wrapper
from kensa.capture.roles import setting
from kensa.capture.sink import active_sink, enclosure
from kensa.core.jsonable import jsonable
from kensa.records.trial import Fault
from kensa.traces.calls import CONTROLLED, RECORDED

_managed_agent: ContextVar[Any] = ContextVar("kensa_managed_agent", default=None)


def smolagents_tool(wrapped: Wrapper, agent: Any, args: Args, kwargs: Kwargs) -> Any:
    """A ToolCallingAgent sends the results as an "Observation:", which names no call."""
    if len(args) != 2 or args[0] == "final_answer":
        return wrapped(*args, **kwargs)
    name, arguments = args[0], jsonable(args[1])  # Now, since the tool may change them.
    try:
        result = wrapped(*args, **kwargs)
    except Exception as error:
        is_known = name in {**agent.tools, **agent.managed_agents}
        said = NO_RESULT if is_known else str(error)  # It shows that nothing ran.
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
        code = value_at(inspect.unwrap(tool.forward), "__code__")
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
        if name and not _came_through(value_at(agent.run, "__code__"), error):
            _record_failed_call(name, args, kwargs, error, {})
        raise


def smolagents_limit(wrapped: Wrapper, agent: Any, args: Args, kwargs: Kwargs) -> Any:
    """Other frameworks raise at their limit. smolagents has the model write an answer anyway."""
    last_error = value_at(agent.memory.steps[-1], "error") if agent.memory.steps else None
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
