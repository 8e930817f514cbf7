"""Parses the text in which a server sends a stream's events."""

import contextlib
import json
import re
from typing import Any

_SSE_LINE = re.compile(r"(data|event|id|retry|(?=:(?:[\w ]|$))): ?(.*)")
# The types of event that only a stream has.
FRAME = re.compile(
    r"(?:(?:message|stream|text|run|response|llm|new)[-_.]?)?"
    r"(?:done|end|stop|finish(?:ed)?|completed?|token|delta|chunk|ping|heartbeat)",
    re.I,
)
_VERCEL_PART = re.compile(r'([0-9a-k]):(".*"|\{.*}|\[.*])')
_VERCEL_TYPES = {"0": "token", "2": "data", "3": "error", "g": "reasoning"}


def body_of(data: Any) -> str | None:
    """A harness may return a response's body, or its lines, or the chunks in which it came."""
    if isinstance(data, list) and all(isinstance(each, str) for each in data):
        line_end = "\n" if "" in data else "\n\n"
        return ("" if any("\n" in each for each in data) else line_end).join(data)
    return data if isinstance(data, str) else None


def json_lines(text: str) -> list[Any] | None:
    events = [parsed_payload(line) for line in text.split("\n") if line.strip()]
    return events if len(events) > 1 and all(type(each) is dict for each in events) else None


def server_events(text: str) -> list[Any] | None:
    """Unlike a provider's, their data need not be JSON."""
    events: list[Any] = []
    name, data = "", list[str]()
    lines = re.split(r"\r?\n", text.removeprefix("\ufeff"))
    if "" not in lines[:-1] and "{" not in text:  # YAML may have such lines too.
        return None
    for line in [*lines, ""]:
        if found := _SSE_LINE.fullmatch(line):
            name = found[2] if found[1] == "event" else name
            data += [found[2]] if found[1] == "data" and found[2] != "[DONE]" else []
        elif line:
            return None
        elif data:
            payload = "\n".join(data)
            for each in json_lines(payload) or [parsed_payload(payload)]:
                events.append({"event": name} | (each if type(each) is dict else {"data": each}))
            name, data = "", []
    # It may have only a comment, or a last event with no data.
    is_empty = "[DONE]" in text or text.startswith(":") or FRAME.fullmatch(name)
    return events or ([{"event": "done"}] if is_empty else None)


def vercel_parts(text: str) -> list[Any] | None:
    """Version 4 of Vercel's AI SDK sends lines such as `0:"Hel"`, where 0 stands for text."""
    parts = [_VERCEL_PART.fullmatch(line) for line in text.splitlines() if line]
    events = [
        {"type": _VERCEL_TYPES.get(part[1], "metadata"), "data": parsed_payload(part[2])}
        for part in parts
        if part
    ]
    return events if events and all(parts) else None


def parsed_payload(payload: str) -> Any:
    """A token such as `99` stays text."""
    if payload.lstrip().startswith(("{", '"')):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(payload)
    return payload
