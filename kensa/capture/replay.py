"""Finds the recorded reply to a request, or says how the request differs from the recording."""

import itertools
import re
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from kensa.core.secrets import scrub, scrub_value
from kensa.records.span import Actor, Exchange

_SHOWN_DIFFERENCES = 3
_CONTEXT_CHARS = 40
# Enough to find the nearest among parallel calls, without comparing a whole long recording.
_CANDIDATES = 20
_ABSENT = "(absent)"

_Fields = tuple[tuple[str, str], ...]
"""A request as the place and text of each value, in a fixed order."""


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
        with self._lock:
            if replies := self._unserved.get(key):
                exchange = replies.popleft()
                if not replies:
                    del self._unserved[key]
                return exchange, bool(replies)
            waiting = [fields for whose, fields in self._unserved if whose == actor]
        whose = "the test or its simulated user" if actor == "user" else f"the {actor}"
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
