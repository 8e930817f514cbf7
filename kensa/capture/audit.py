"""Hears, through Python's audit events, of I/O that could hide a tool or a model call."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from kensa.capture.sink import Sink, active_sink
from kensa.core.errors import ReplayError
from kensa.wire.registry import provider_at, runs_a_model

accounted_for: ContextVar[bool] = ContextVar("kensa_accounted_for", default=False)
"""True while HTTP capture sends a request, of which it knows more than an audit event says."""

_REQUEST_LINE = re.compile(rb"([A-Z]{3,7}) ([^ ?]+)\S* HTTP/1")


def hear(event: str, args: tuple[Any, ...]) -> None:
    # Python calls this for every `open` and `id`, so the first test must be the only usual one.
    if event in _HANDLERS and (sink := active_sink()) and not accounted_for.get():
        _HANDLERS[event](sink, args)


def reach_model(sink: Sink, where: str) -> None:
    if sink.replaying:
        raise ReplayError(sink.refuse(f"A model request went to {where}"))
    sink.reached_model(where)


def _resolved(sink: Sink, args: tuple[Any, ...]) -> None:
    host = args[0].decode("ascii", "replace") if isinstance(args[0], bytes) else args[0]
    if isinstance(host, str) and provider_at(host):
        sink.did_io(f"connected to {host}")
        reach_model(sink, host)


def _connected(sink: Sink, args: tuple[Any, ...]) -> None:
    address = args[1]
    if isinstance(address, tuple):
        _resolved(sink, address)
        address = ":".join(map(str, address[:2]))
    sink.did_io(f"connected to {address}")


def _sent(sink: Sink, args: tuple[Any, ...]) -> None:
    """urllib, requests and boto3 all send through http.client, on old connections too."""
    connection, data = args
    if isinstance(data, bytes) and (line := _REQUEST_LINE.match(data)):
        method, path = line[1].decode(), line[2].decode("ascii", "replace")
        host = getattr(connection, "_tunnel_host", None) or connection.host
        sink.did_io(f"sent a request to {host}")
        at_provider = provider_at(host) is not None or b"\nanthropic-version:" in data.lower()
        if runs_a_model(method, path, at_provider=at_provider):
            reach_model(sink, f"{host}{path}")


def _started(sink: Sink, args: tuple[Any, ...]) -> None:
    sink.did_io("started a process", process=True)


_HANDLERS: dict[str, Callable[[Sink, tuple[Any, ...]], None]] = {
    "socket.getaddrinfo": _resolved,
    "socket.gethostbyname": _resolved,
    "socket.connect": _connected,
    "socket.sendto": _connected,
    "http.client.send": _sent,
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn", "os.spawn"),
        _started,
    ),
}
