"""Turns what a harness returned into plain data, without a framework's wrapping."""

import contextlib
import re
import sys
from collections.abc import AsyncIterable, Awaitable, Iterator, Mapping
from typing import Any

from kensa.core.errors import UsageError
from kensa.core.jsonable import jsonable

# The attribute that holds the answer, in each framework's result.
_RESULTS = {
    "agents": ("final_output",),
    "pydantic_ai": ("output", "result"),
    "smolagents": ("output",),
    "strands": ("message",),
    "crewai": ("raw",),
    "subprocess": ("stdout",),
}
_FRAMEWORKS = (
    *("agents", "pydantic_ai", "smolagents", "strands", "crewai", "langchain_core", "langgraph"),
    *("llama_index", "autogen_agentchat", "claude_agent_sdk", "agno", "semantic_kernel"),
)
# The events that end a stream and hold its result.
_LAST_EVENTS = ("FinalAnswerStep", "AgentRunResultEvent")
# A LangGraph event is at most a mode, a node, a state, its messages and a message deep.
_EVENT_DEPTH = 5
_UNREAD = re.compile("<Kensa cannot read this (.*?)>")


def is_conversation(output: Any) -> bool:
    return hasattr(output, "stop_reason") and hasattr(output, "transcript")


def last_output(output: Any) -> Any:
    return output.output if is_conversation(output) else output


def unwrapped(output: Any) -> Any:
    """The part of a framework's result that is its answer. Anything else stays as it is."""
    __tracebackhide__ = True
    output = last_output(output)
    if isinstance(output, Iterator | AsyncIterable | Awaitable | BaseException):
        refuse_unread(_unreadable(output) or "")
    if isinstance(output, list) and output and type(output[-1]).__name__ in _LAST_EVENTS:
        output = output[-1]
    if isinstance(output, Mapping):  # LangChain's two ways to give a structured answer.
        if "messages" in output and output.get("structured_response") is not None:
            return output["structured_response"]
        if output.keys() == {"raw", "parsed", "parsing_error"}:
            return output["raw" if output["parsed"] is None else "parsed"]
    fields = _RESULTS.get(_package_of(output), ())
    if fields and getattr(output, "is_complete", True) is False and _is_installed(output):
        refuse_unread(_mark(output))
    field = next((name for name in fields if hasattr(output, name)), None)
    return unwrapped(getattr(output, field)) if field else output


def data_of(output: Any) -> Any:
    __tracebackhide__ = True
    return jsonable(opened(unwrapped(output)), _unreadable)


def json_of(output: Any, *, by_alias: bool) -> Any:
    """As `data_of`, with each Pydantic model in the form that its JSON Schema describes."""

    def dumped(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: dumped(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [*map(dumped, value)]
        if hasattr(type(value), "model_dump"):
            with contextlib.suppress(Exception):  # It has a field that JSON cannot hold.
                return value.model_dump(mode="json", by_alias=by_alias)
        return value

    try:
        return jsonable(dumped(opened(unwrapped(output))), _unreadable)
    except RecursionError:
        return data_of(output)


def opened(value: Any) -> Any:
    """An object with no text of its own is read by its attributes, and never by its repr."""
    if isinstance(value, list | tuple):
        return [opened(each) for each in value]
    kind: Any = type(value)
    is_bare = kind.__str__ is object.__str__ and not hasattr(kind, "model_dump")
    is_bare = is_bare and not isinstance(value, Mapping | Iterator | AsyncIterable | Awaitable)
    if is_bare and getattr(value, "__dict__", None):
        return {name: each for name, each in vars(value).items() if not name.startswith("_")}
    return value


def is_unopened(output: Any) -> bool:
    """Whether it is a framework's object or list of events, with no known place for the answer."""
    if (value := unwrapped(output)) is not last_output(output):
        return False
    if isinstance(value, list) and not any(isinstance(each, str) for each in value):
        return _holds_frameworks(value, _EVENT_DEPTH + 1)
    return _holds_frameworks(value, 0)


def _holds_frameworks(value: Any, depth: int) -> bool:
    if isinstance(value, Mapping | list | tuple):
        inner = value.values() if isinstance(value, Mapping) else value
        return depth > 0 and any(_holds_frameworks(each, depth - 1) for each in inner)
    # Text and a retriever's documents are data, whoever made their class.
    is_data = isinstance(value, str) or type(value).__name__ == "Document"
    return not is_data and _package_of(value) in _FRAMEWORKS and _is_installed(value)


def _package_of(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _is_installed(value: Any) -> bool:
    """A project may well have a package of its own called `agents`."""
    return "-packages" in str(getattr(sys.modules.get(type(value).__module__), "__file__", ""))


def _unreadable(value: Any) -> str | None:
    """A mark in place of the value, which is an error only if it is part of the answer."""
    kind: Any = type(value)
    has_no_text = kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__
    is_unread = isinstance(value, Iterator | AsyncIterable | Awaitable | BaseException)
    return _mark(value) if is_unread or (has_no_text and not isinstance(value, Mapping)) else None


def _mark(value: Any) -> str:
    return f"<Kensa cannot read this {value.__class__.__name__}>"


def refuse_unread(text: str) -> None:
    __tracebackhide__ = True
    if found := _UNREAD.search(text):
        raise UsageError(
            f"The checks cannot read the {found[1]} that the agent returned. Have kensa_run "
            "return only the answer, as text or data. If that is a stream, read it to its end, "
            "and if it is an exception, raise it."
        )
