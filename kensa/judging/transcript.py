"""What a conversation holds, and how an agent's output becomes its next messages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

from kensa.authoring.messages import KensaMessage, MessageRole
from kensa.core.jsonable import jsonable
from kensa.judging.sections import as_text

StopReason = Literal["script_ended", "user_stopped", "goal_met", "gave_up", "max_turns"]

_ROLES = get_args(MessageRole)


class Stop(NamedTuple):
    reason: StopReason


@dataclass(frozen=True, kw_only=True)
class Conversation:
    """The result of `case.converse`. Pass it to `judge` to judge all of it."""

    transcript: list[KensaMessage]
    output: Any
    """What the harness returned in the last turn."""
    turns: int
    """How many times the harness was called."""
    stop_reason: StopReason


def continued(transcript: Sequence[KensaMessage], output: Any) -> list[KensaMessage]:
    """The transcript after the agent has answered with text, messages or anything else."""
    data = _plain(output)
    if isinstance(data, dict) and "role" not in data and _are_messages(data.get("messages")):
        data = data["messages"]
    messages = [data] if isinstance(data, dict) else data
    if not _are_messages(messages):
        return [*transcript, {"role": "assistant", "content": as_text(output)}]
    # Many agents return the whole history, often with a system prompt of their own in front.
    last_asked = max((i for i, m in enumerate(messages) if _is_question(m)), default=-1)
    silence: list[KensaMessage] = [{"role": "assistant", "content": ""}]
    return [*transcript, *(messages[last_asked + 1 :] or silence)]


def _plain(output: Any) -> Any:
    """An SDK's message, cut to the fields that its API takes back as input."""
    if isinstance(output, list | tuple):
        return [_plain(item) for item in output]
    if hasattr(type(output), "model_dump") and hasattr(output, "role"):
        dumped = jsonable(output.model_dump(exclude_none=True))
        return {k: dumped[k] for k in ("role", "content", "tool_calls") if k in dumped}
    if isinstance(output, Mapping) and "messages" in output:
        return {**output, "messages": _plain(output["messages"])}
    return jsonable(output)


def _are_messages(data: Any) -> bool:
    return (
        isinstance(data, list)
        and bool(data)
        and all(isinstance(item, dict) and item.get("role") in _ROLES for item in data)
        and all("content" in item or "tool_calls" in item for item in data)
    )


def _is_question(message: Mapping[str, Any]) -> bool:
    """Anthropic's tool results have the role `user` too."""
    content = message.get("content")
    parts = content if isinstance(content, list) else []
    is_result = any(isinstance(part, dict) and part.get("type") == "tool_result" for part in parts)
    return message["role"] == "user" and not is_result
