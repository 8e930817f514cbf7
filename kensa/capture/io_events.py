"""Hears, through Python's audit events, of I/O that could hide a tool or a model call."""

import os
import re
import socket
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from kensa.capture.patches import Args, Kwargs
from kensa.capture.sink import Sink, active_sink
from kensa.core.errors import ReplayError
from kensa.process.addresses import is_looking_up
from kensa.traces.providers import provider_at
from kensa.wire.exchange import WireRequest
from kensa.wire.registry import runs_a_model

in_flight: ContextVar[WireRequest | None] = ContextVar("kensa_in_flight", default=None)
"""The request that an adapter is sending, of which it knows more than an audit event says."""

# These ask the system about itself, as the SDKs do for their headers.
_INQUIRING_MODULES: tuple[str, ...] = ("platform", "distro.distro", "ctypes.util", "uuid")
# The processes that these start are Kensa's own, and get none of the gateway's variables.
_INQUIRING_MODULES += ("kensa.workspace.repository", "kensa.judge.command")
_MAX_CONNECTS = 20
_INTERNET = (socket.AF_INET, socket.AF_INET6)
_REQUEST_LINE = re.compile(rb"([A-Z]{3,7}) ([^ ?]+)\S* HTTP/1")


@dataclass
class IoEvidence:
    """What an agent did that its spans may not account for."""

    first: str | None = None
    unexplained: str | None = None
    """The first that did not go to a model's provider."""
    remote: str | None = None
    """The first that went over the network, other than a model call that was captured."""
    started_process: bool = False
    tunnels: dict[str, None] = field(default_factory=dict)
    """The hosts to which the gateway passed a connection on, unread."""
    model_contacts: list[tuple[int | None, str]] = field(default_factory=list)
    """When and where it reached a model by a route that capture cannot read.

    The time is None for a connection that was only found open."""

    def note(
        self, what: str, *, process: bool = False, explained: bool = False, is_remote: bool = False
    ) -> None:
        self.remote = self.remote or (what if is_remote else None)
        self.first = self.first or what
        self.unexplained = self.unexplained or (None if explained else what)
        self.started_process |= process


def hear(event: str, args: tuple[Any, ...]) -> None:
    # Python calls this for every `open` and `id`, so the first test must be the only usual one.
    if event in _HANDLERS and (sink := active_sink()) and not is_looking_up.get():
        is_read = in_flight.get() is not None
        is_connect = event == "socket.connect"
        host, port = args[1][:2] if is_connect and args[0].family in _INTERNET else ("", 0)
        is_read = is_read or sink.is_gateway(host, port)
        if not is_read:
            _HANDLERS[event](sink, args)
        if is_connect:
            if isinstance(args[1], str | bytes):  # The path of a Unix socket.
                host = os.fsdecode(args[1])
            sink.connecting(args[0], str(host), port, is_read=is_read)


def connect(wrapped: Callable[..., None], own: socket.socket, args: Args, kwargs: Kwargs) -> None:
    __tracebackhide__ = True
    try:
        _connect(wrapped, own, args, kwargs)
    finally:
        if own.family in _INTERNET and own.fileno() >= 0 and (sink := active_sink()):
            sink.connected(own)


def _connect(wrapped: Callable[..., None], own: socket.socket, args: Args, kwargs: Kwargs) -> None:
    """A signal can end a connect that waits for the kernel's log, before it has begun.

    Python takes an interrupted connect to be under way, and would leave the socket unconnected.
    """
    __tracebackhide__ = True
    for _ in range(_MAX_CONNECTS - 1):
        try:
            wrapped(*args, **kwargs)
        except InterruptedError:
            continue
        if not _never_connected(own):
            return
    wrapped(*args, **kwargs)


def _never_connected(connection: socket.socket) -> bool:
    """Not one that its peer has reset already, which has a port of its own."""
    return connection.family in _INTERNET and connection.getsockname()[1] == 0


def note_process(sink: Sink) -> None:
    if not is_inquiry():
        sink.did_io("started a process", process=True)


def is_inquiry() -> bool:
    """Whether the running code only asks the system about itself."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") not in _INQUIRING_MODULES:
        frame = frame.f_back
    return frame is not None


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
    is_remote = args[0].family in _INTERNET and args[0].type == socket.SOCK_STREAM
    sink.did_io(f"connected to {address}", is_remote=is_remote)


def _sent(sink: Sink, args: tuple[Any, ...]) -> None:
    """urllib, requests and boto3 all send through http.client, on old connections too."""
    connection, data = args
    if isinstance(data, bytes) and (line := _REQUEST_LINE.match(data)):
        method, path = line[1].decode(), line[2].decode("ascii", "replace")
        host = getattr(connection, "_tunnel_host", None) or connection.host
        sink.did_io(f"sent a request to {host}", is_remote=True)
        by_header = "anthropic" if b"\nanthropic-version:" in data.lower() else None
        if runs_a_model(method, path, provider=provider_at(host) or by_header):
            reach_model(sink, f"{host}{path}")


_HANDLERS: dict[str, Callable[[Sink, tuple[Any, ...]], None]] = {
    "socket.getaddrinfo": _resolved,
    "socket.gethostbyname": _resolved,
    "socket.connect": _connected,
    "socket.sendto": _connected,
    "http.client.send": _sent,
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn", "os.spawn"),
        lambda sink, args: note_process(sink),
    ),
}
