"""Decides what the judge is shown of a test's values, and refuses those that say nothing yet."""

from collections.abc import AsyncIterable, Awaitable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from kensa.core.errors import UsageError
from kensa.judging.sections import as_text
from kensa.judging.transcript import Conversation
from kensa.traces.calls import ToolCall

_NOT_RECORDED = "(not recorded)"
_STATUSES = {"ok": "ran", "error": "failed", "requested": "requested, but never seen to run"}


def refuse_unread(**values: Any) -> None:
    """A judge shown `<generator object>` would find that it promises no refund."""
    __tracebackhide__ = True
    for name, value in values.items():
        for part in _parts(value):
            if isinstance(part, Awaitable | Iterator | AsyncIterable):
                cure = "Await it" if isinstance(part, Awaitable) else "Read it to its end"
                raise UsageError(
                    f"judge() cannot read the {type(part).__name__} in its {name}. "
                    f"{cure}, and pass what it gives."
                )
        if name == "output" and _is_opaque(value):
            raise UsageError(
                f"judge() cannot read the {type(value).__name__} given as its output. "
                "Pass its text, or a dict, dataclass or pydantic model."
            )


def sections_for(output: Any, *, input: Any, trace: Any, context: Any) -> dict[str, str]:
    """Raises TraceError for a trace whose tool calls are not all known."""
    given = {"input": input, "context": context}
    shown = {name: as_text(value) for name, value in given.items() if value is not None}
    if trace is not None:
        if not hasattr(trace, "tools"):
            raise UsageError(
                f"judge() takes the kensa_trace fixture as trace=, not a {type(trace).__name__}. "
                "Pass anything else as context=."
            )
        lines = [as_text(_described(call)) for call in trace.tools.calls]
        shown["tool_calls"] = "\n".join(lines) or "The agent called no tools."
    shown["output"] = as_text(output.transcript if isinstance(output, Conversation) else output)
    return shown


def _described(call: ToolCall) -> dict[str, Any]:
    """Ids and times are left out: they tell a judge nothing, and differ between runs."""
    return {
        "tool": call.name,
        "arguments": call.arguments if call.has_arguments else _NOT_RECORDED,
        "result": call.result if call.has_result else _NOT_RECORDED,
        "status": _STATUSES[call.status],
    }


def _parts(value: Any) -> Iterator[Any]:
    waiting, seen = [value], {}
    while waiting:
        part = waiting.pop()
        if id(part) in seen or isinstance(part, Conversation):
            continue
        seen[id(part)] = part  # Kept alive, so that no other part takes its id.
        yield part
        if isinstance(part, Mapping):
            waiting += part.values()
        elif isinstance(part, list | tuple):
            waiting += part
        elif is_dataclass(part):
            waiting += [getattr(part, each.name, None) for each in fields(part)]


def _is_opaque(value: Any) -> bool:
    if is_dataclass(value) or isinstance(value, Mapping):
        return False
    kind: Any = type(value)
    unnamed = kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__
    return callable(value) or (unnamed and not hasattr(kind, "model_dump"))
