"""Finds the recorded reply to a request, or says how the request differs from the recording."""

import base64
import itertools
import json
import re
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from kensa.core.files import encode
from kensa.core.secrets import MASK, holds_secret, scrub, scrub_value
from kensa.records.span import Actor, Exchange
from kensa.wire.framing import frames_of

_SHOWN_DIFFERENCES = 3
_CONTEXT_CHARS = 40
# Enough to find the nearest among parallel calls, without comparing a whole long recording.
_CANDIDATES = 20
_ABSENT = "(absent)"
# Recordings of version 0.1.0 hold the mask for any word or field of these forms, secret or not.
_ONCE_MASKED = re.compile(r"\b(?:sk-|xai-|hf_)[\w-]{16,}|(?<=Bearer )[\w.~+/=-]{12,}", re.ASCII)
_ONCE_MASKED_FIELD = re.compile(
    r"(authorization|api[_-]?key|access_token|client_secret|password|cookie)(?:\[\d+\])?$", re.I
)

_Fields = tuple[tuple[str, str], ...]
"""A request as the place and text of each value, in a fixed order."""


def storable(exchange: Exchange) -> Exchange:
    """With no secret in its reply. The log's writer would miss one that is escaped or split."""
    if exchange.response_base64 and MASK not in exchange.response_base64:
        events = frames_of(base64.b64decode(exchange.response_base64)).documents
        if holds_secret("\n".join(map(json.dumps, events))):
            return replace(exchange, response=MASK, response_base64="")
    if not holds_secret(exchange.response):
        return exchange
    try:
        response = encode(msgspec.json.decode(exchange.response)).decode()
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        response = ""
    is_clean = MASK in response and not holds_secret(response)
    return replace(exchange, response=response if is_clean else MASK, literal_masks=0)


class Replay:
    def __init__(self, recording: Sequence[Exchange], ignored: Sequence[str]) -> None:
        self._ignored = [re.compile(pattern) for pattern in ignored]
        self._lock = threading.Lock()
        self._unserved: dict[tuple[Actor, _Fields], deque[Exchange]] = {}
        for exchange in recording:
            key = (exchange.actor, self._fields(exchange.path, exchange.request))
            self._unserved.setdefault(key, deque()).append(exchange)

    def take(self, actor: Actor, path: str, request: str) -> tuple[Exchange, bool] | str:
        """The reply and whether the same request was sent again, or else a message."""
        key = (actor, self._fields(path, request))
        whose = "the test or its simulated user" if actor == "user" else f"the {actor}"
        with self._lock:
            if key not in self._unserved:
                key = next((old for old in self._unserved if _same_once_masked(old, key)), key)
            if replies := self._unserved.get(key):
                exchange = replies.popleft()
                if not replies:
                    del self._unserved[key]
                # Whichever step masked it, and whenever, has left one more mask in it.
                if (exchange.response + exchange.response_base64).count(
                    MASK
                ) > exchange.literal_masks:
                    return (
                        f"The recorded reply to {whose} from {path} held a secret, which was "
                        "masked, so it is not what the model said. Run this case with `kensa eval`."
                    )
                return exchange, bool(replies)
            waiting = [fields for owner, fields in self._unserved if owner == actor]
        if not waiting:
            return (
                f"A request to {path} by {whose} is not in the recording, which has no more "
                "replies for it. Record again with `kensa eval`."
            )
        nearest = min((_differences(old, key[1]) for old in waiting[:_CANDIDATES]), key=len)
        lines = [f"A request by {whose} differs from the recording:", *nearest[:_SHOWN_DIFFERENCES]]
        if len(nearest) > _SHOWN_DIFFERENCES:
            lines.append(f"  and {len(nearest) - _SHOWN_DIFFERENCES} more")
        cure = (
            "If that part always varies, pass --ignore PATTERN or set replay_ignore in "
            "[tool.kensa]. If the change is meant, record again with `kensa eval`."
        )
        return "\n".join([*lines, cure])

    def _fields(self, path: str, request: str) -> _Fields:
        try:
            body = scrub_value(msgspec.json.decode(request))
        except msgspec.DecodeError:
            body = scrub(request)
        fields = [("(path)", scrub(path)), *_flatten(body, "")]
        for pattern in self._ignored:
            fields = [(place, pattern.sub("[ignored]", text)) for place, text in fields]
        return tuple(fields)


def _same_once_masked(recorded: tuple[Actor, _Fields], sent: tuple[Actor, _Fields]) -> bool:
    if recorded[0] != sent[0] or len(recorded[1]) != len(sent[1]):
        return False
    for (old_place, old), (place, new) in zip(recorded[1], sent[1], strict=True):
        if old == MASK and _ONCE_MASKED_FIELD.search(place) and place.startswith(old_place):
            continue
        if old_place != place or (
            old != new
            and (MASK not in old or _ONCE_MASKED.sub(MASK, old) != _ONCE_MASKED.sub(MASK, new))
        ):
            return False
    return True


def _flatten(value: Any, place: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for name in sorted(value):
            yield from _flatten(value[name], f"{place}.{name}" if place else name)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _flatten(item, f"{place}[{index}]")
    else:
        yield place, value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _differences(recorded: _Fields, sent: _Fields) -> list[str]:
    before, after = dict(recorded), dict(sent)
    return [
        _show(place, before.get(place, _ABSENT), after.get(place, _ABSENT))
        for place in before | after
        if before.get(place) != after.get(place)
    ]


def _show(place: str, before: str, after: str) -> str:
    shared = sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, before, after)))
    start = max(0, shared - _CONTEXT_CHARS)

    def excerpt(text: str) -> str:
        end = start + 3 * _CONTEXT_CHARS
        return f"{'...' if start else ''}{text[start:end]!r}{'...' if len(text) > end else ''}"

    return f"  {place}\n    recorded: {excerpt(before)}\n    now:      {excerpt(after)}"
