"""Cuts a reply's body into its JSON documents, and reads whatever the providers' SDKs read."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_NEXT_DOCUMENT = re.compile(r"[^\s,\[\]]")
_decoder = json.JSONDecoder()


@dataclass
class Frames:
    documents: list[Any] = field(default_factory=list)
    is_stream: bool = True
    damage: Literal["cut", "garbled"] | None = None
    """`cut` if only the last document is unreadable, as in a body that was not read to its end."""


class _Cut(ValueError):
    pass


def frames_of(content_type: str, body: bytes) -> Frames:
    """By the body's shape: an SDK that asked for a stream reads one, whatever its content type."""
    frames = Frames()
    text = body.decode("utf-8-sig", "replace")
    opening = text.lstrip()[:1]
    try:
        for document in _json_documents(text) if opening in ("{", "[") else _server_events(text):
            frames.documents.append(document)
    except (ValueError, RecursionError) as error:
        frames.damage = "cut" if isinstance(error, _Cut) else "garbled"
    frames.is_stream = opening != "{" or len(frames.documents) > 1
    return frames


def _json_documents(text: str) -> Iterator[Any]:
    """One object, one on each line, or an array of them."""
    end = 0
    while found := _NEXT_DOCUMENT.search(text, end):
        try:
            document, end = _decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            raise _Cut from error
        yield document


def _server_events(text: str) -> Iterator[Any]:
    name, data = "", []
    lines = _LINE_BREAK.split(text)
    for number, line in enumerate([*lines, ""], 1):
        kind, _, value = line.partition(":")
        if kind == "event":
            name = value.strip()
        elif kind == "data":
            data.append(value.removeprefix(" "))
        elif not line:
            payload = "\n".join(data)
            if payload.startswith("[DONE]"):
                return
            if payload.strip() and name != "ping":
                try:
                    event = json.loads(payload)
                except json.JSONDecodeError as error:
                    raise (_Cut() if number >= len(lines) else error) from None
                # Anthropic's SDK takes the type from the event's name, if the data has none.
                yield {"type": name} | event if name and isinstance(event, dict) else event
            name, data = "", []
