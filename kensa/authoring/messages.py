"""A chat message as a case holds it, and the check of a list of them."""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypedDict, get_args

from kensa.core.errors import UsageError

MessageRole = Literal["system", "developer", "user", "assistant", "tool"]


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
