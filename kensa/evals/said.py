"""Reads what was said in messages and in a stream's chunks, in any SDK's or framework's shape."""

import itertools
from typing import Any, NamedTuple

from kensa.wire.shapes import objects

_SPEAKERS = {
    **dict.fromkeys(["assistant", "ai", "model", "response", "aimessagechunk"], "assistant"),
    **dict.fromkeys(["user", "human", "request"], "user"),
    **dict.fromkeys(["system", "developer"], "other"),
    **dict.fromkeys(["tool", "function"], "tool"),
}
_SPOKEN_PARTS = (None, "text", "output_text", "input_text", "refusal", "user-prompt")
# A part that calls a tool or gives its result has one of these as its type, or as a key.
_TOOL_PARTS = (
    *("tool_use", "tool_result", "toolUse", "toolResult", "tool-call", "tool-return"),
    *("function_call", "function_call_output", "function_response"),
    *("functionCall", "functionResponse"),
)
# How the types of a message's blocks end. A list with any other type is the harness's own data.
_BLOCKS = ("text", "thinking", "reasoning", "tool_use", "tool_result")
# Where a stream's chunk holds its text: in Chat Completions, at Anthropic and at Bedrock.
_DELTAS = (
    ("choices", 0, "delta", "content"),
    ("delta", "text"),
    ("contentBlockDelta", "delta", "text"),
)


class Said(NamedTuple):
    speaker: str
    """`assistant`, `user`, `tool`, or `other` for a system prompt."""
    text: str
    ends_on_tool: bool = False


def replies_of(history: list[Said]) -> list[str]:
    """What the agent said since the user last spoke."""
    asked = [n for n, said in enumerate(history) if said.speaker == "user" and said.text]
    since = history[max(asked, default=-1) + 1 :]
    texts = [said.text for said in since if said.speaker == "assistant"]
    # What it said on the way to a tool call is no answer, if its last message is empty.
    return [*filter(str.strip, texts[:-1]), *texts[-1:]]


def messages_in(data: Any) -> list[Said] | None:
    """None unless `data` is a message, a response, or a list of messages, blocks or chunks."""
    if isinstance(data, dict):
        if said := message_of(data):
            return [said]
        if data.get("object") == "response":
            return messages_in(data.get("output"))
        for key, inner in (("choices", "message"), ("candidates", "content")):  # A whole response.
            if (options := list(objects(data.get(key)))) and inner in options[0]:
                return messages_in(options[0][inner])
    if not isinstance(data, list):
        return None
    if pieces := [piece for item in data if (piece := _piece(item)) is not None]:
        return [Said("assistant", "".join(pieces))]
    # An item that is no message, such as a Responses API's reasoning, is passed over.
    if history := [said for item in data if (said := message_of(item))]:
        return history
    kinds = [str(each.get("type")) for each in objects(data)]
    is_content = "text" in kinds and all(kind.endswith(_BLOCKS) for kind in kinds)
    return [_of_parts("assistant", data)] if is_content else None


def is_chunk(item: Any) -> bool:
    return _piece(item) is not None


def _piece(chunk: Any) -> str | None:
    """The text that a stream's chunk adds. None if it is no chunk, or one that never has text."""
    match chunk:
        case [dict() as message, {"langgraph_node": _}]:
            own = message_of(message)
            return own.text if own and own.speaker == "assistant" else ""
        case {"type": "raw_response_event", "data": event}:  # OpenAI Agents
            return _piece(event)
    if not isinstance(chunk, dict):
        return None
    if chunk.get("object") == "chat.completion.chunk":
        return _at(chunk, *_DELTAS[0]) or ""
    if chunk.get("type") == "response.output_text.delta":
        return _at(chunk, "delta")
    is_message = chunk.get("type") == "AIMessageChunk" or "candidates" in chunk
    if is_message or {"done", "message"} <= chunk.keys():
        said = messages_in(chunk) or messages_in(chunk.get("message"))
        return said[0].text if said else None
    return next((text for path in _DELTAS if (text := _at(chunk, *path)) is not None), None)


def _at(data: Any, *path: str | int) -> str | None:
    try:
        for step in path:
            data = data[step]
    except (LookupError, TypeError):
        return None
    return data if isinstance(data, str) else None


def message_of(item: Any) -> Said | None:
    if isinstance(item, list) and len(item) == 2 and all(type(each) is str for each in item):
        item = {"role": item[0], "content": item[1]}  # As LangChain allows.
    if not isinstance(item, dict):
        return None
    if item.get("type") in ("function_call", "function_call_output"):
        return Said("tool", "", ends_on_tool=True)
    if item.keys().isdisjoint(("content", "parts", "tool_calls")):
        return None
    role = next((item[key] for key in ("role", "type", "kind") if item.get(key)), "")
    if not (speaker := _SPEAKERS.get(str(role).lower())):
        return None
    content = item.get("content") or item.get("parts") or item.get("refusal")
    if isinstance(content, dict):  # ADK's events wrap a message.
        values = "\n".join(str(each) for each in content.values() if each is not None)
        return message_of(content) or Said(speaker, _spoken(content) or values)
    said = _of_parts(speaker, content if isinstance(content, list) else [content])
    return said._replace(ends_on_tool=True) if speaker == "tool" or item.get("tool_calls") else said


def _of_parts(speaker: str, parts: list[Any]) -> Said:
    """An API cuts a sentence at each citation, so only another kind of part starts a new line."""
    runs = itertools.groupby(map(_spoken, parts), key=lambda text: text is not None)
    text = "\n".join(filter(None, ("".join(filter(None, run)) for _, run in runs)))
    last = parts[-1] if isinstance(parts[-1], dict) else {}
    kind = last.get("type", last.get("part_kind"))
    return Said(speaker, text, kind in _TOOL_PARTS or any(map(last.get, _TOOL_PARTS)))


def _spoken(part: Any) -> str | None:
    if not isinstance(part, dict):
        return part if isinstance(part, str) else None
    if part.get("thought") or part.get("type", part.get("part_kind")) not in _SPOKEN_PARTS:
        return None
    texts = (part.get(key) for key in ("text", "refusal", "content"))
    return next((text for text in texts if isinstance(text, str)), None)
