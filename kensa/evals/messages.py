"""Chat messages: those of a case, and those that an agent's output adds to a conversation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict, get_args

from kensa.core.errors import UsageError
from kensa.core.jsonable import jsonable
from kensa.evals.answers import replies_in
from kensa.evals.returned import unwrapped
from kensa.judge.prompt import as_text
from kensa.trial.context import current_trial

MessageRole = Literal["system", "developer", "user", "assistant", "tool"]
StopReason = Literal["script_ended", "user_stopped", "goal_met", "gave_up", "max_turns"]

_ROLES = get_args(MessageRole)


class KensaMessage(TypedDict):
    """A plain dict. Any other keys that an SDK adds are kept."""

    role: MessageRole
    content: NotRequired[str | list[Any] | None]
    name: NotRequired[str]
    tool_calls: NotRequired[list[Any]]
    tool_call_id: NotRequired[str]


def checked_messages(messages: Any, case_id: str) -> list[KensaMessage]:
    if not isinstance(messages, list | tuple) or not messages:
        raise UsageError(
            f"case {case_id!r}: messages must be a list such as "
            f'[{{"role": "user", "content": "Hi"}}], not {messages!r:.60}.'
        )
    return [
        _checked(message, f"case {case_id!r}, message {number}")
        for number, message in enumerate(messages, 1)
    ]


def _checked(message: Any, place: str) -> Any:
    if hasattr(message, "model_dump"):
        message = message.model_dump(exclude_none=True)
    if not isinstance(message, Mapping):
        raise UsageError(f"{place} must be a dict with a role and content, not {message!r:.60}.")
    role, content = message.get("role"), message.get("content")
    roles = get_args(MessageRole)
    if isinstance(role, str) and role.strip().lower() in roles:
        role = role.strip().lower()
    else:
        raise UsageError(f"{place} has the role {role!r}. Use one of: {', '.join(roles)}.")
    if not (isinstance(content, str | list) or (content is None and role == "assistant")):
        raise UsageError(f"{place}: content must be text or a list of parts, not {content!r:.60}.")
    if role == "tool" and not message.get("tool_call_id"):
        raise UsageError(f"{place} is a tool's result: give it the tool_call_id that it answers.")
    if (calls := message.get("tool_calls")) and not (role == "assistant" and type(calls) is list):
        raise UsageError(f"{place}: tool_calls must be a list, on an assistant's message.")
    return {**message, "role": role}


class UserStop(NamedTuple):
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
        # Of another API's messages, only the words can go back to the harness.
        replies = replies_in(output)
        answer = output if replays_first_release() else unwrapped(output)
        said = [as_text(answer)] if replies is None else replies or [""]
        return [*transcript, *(KensaMessage(role="assistant", content=text) for text in said)]
    # Many agents return the whole history, often with a system prompt of their own in front.
    last_asked = max((i for i, m in enumerate(messages) if _is_question(m)), default=-1)
    silence: list[KensaMessage] = [{"role": "assistant", "content": ""}]
    return [*transcript, *(messages[last_asked + 1 :] or silence)]


def replays_first_release() -> bool:
    """That release showed a judge all that the harness returned, and no tool call."""
    trial = current_trial()
    return bool(trial and trial.policy and not trial.policy.row_judge_sees_calls)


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
