"""Tells a child's requests to a model from those to a tool's web service, where only it can see.

With the gateway on, it is shown each POST that goes over TLS, before the last of it is sent.
`gateway/preload.js` does the same for Node. With the gateway off, the trial is told the address.
"""

from __future__ import annotations

import os
import sys
from io import FileIO

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MAX_BODY_BYTES = 32 << 20
_IS_READ, _IS_REFUSED = b"208", b"409"
_TLS_WRITES = (("SSLSocket", "send"), ("SSLSocket", "write"), ("SSLObject", "write"))
_MAX_HEAD_BYTES = 1 << 14
_MODEL_ENDINGS = (b"/chat/completions", b"/v1/completions", b"enerateContent", b"/converse")
# A shop has such paths too.
_LIKELY_ENDINGS = (b"/responses", b"/messages", b"/api/chat", b"/api/generate")
_SIGNS = (b"openai", b"anthropic", b"ollama", b'"model"')


def show_requests(gateway: str) -> None:
    """`gateway` is its URL."""
    _wrap_once_used("ssl", _TLS_WRITES, lambda write: _showing(write, gateway))


def report_models(spool: str) -> None:
    plain = (("socket", "send"), ("socket", "sendall"))
    _wrap_once_used("socket", plain, lambda write: _reporting(write, spool, 80))
    _wrap_once_used("ssl", _TLS_WRITES, lambda write: _reporting(write, spool, 443))


def _wrap_once_used(
    name: str, methods: tuple[tuple[str, str], ...], wrap: Callable[[Any], object]
) -> None:
    """A child that makes no socket does not pay for importing the module."""
    waiting = [True]

    def on_audit(event: str, args: object) -> None:
        if waiting and event.startswith("socket."):
            module = sys.modules.get(name)
            if all(hasattr(module, kind) for kind, _ in methods):
                waiting.clear()
                for kind, method in methods:
                    holder = getattr(module, kind)
                    setattr(holder, method, wrap(getattr(holder, method)))

    sys.addaudithook(on_audit)


def _reporting(write: Callable[..., int], spool: str, usual_port: int) -> Callable[..., int]:
    def report_and_write(self: Any, data: Any, *args: Any, **kwargs: Any) -> int:
        if _is_post(data) and (address := _model_in(bytes(data)[:_MAX_HEAD_BYTES], usual_port)):
            import json

            note = json.dumps({"at_ns": 0, "born_ns": 0, "model_address": address}) + "\n"
            try:
                descriptor = os.open(spool, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
                with FileIO(descriptor, "a") as file:
                    file.write(note.encode())
            except OSError:  # A confined child may not write there.
                pass
        return write(self, data, *args, **kwargs)

    return report_and_write


def _model_in(request: bytes, usual_port: int) -> tuple[str, int, str] | None:
    """Of the path it gives only the end, since the rest may hold a secret."""
    path, lowered = request.split()[1].partition(b"?")[0], request.lower()
    endings = _MODEL_ENDINGS + _LIKELY_ENDINGS * any(sign in lowered for sign in _SIGNS)
    ending = next(filter(path.endswith, endings), None)
    place = lowered.partition(b"\r\nhost:")[2].partition(b"\r\n")[0].strip().decode("latin-1")
    host, _, port = place.rpartition(":")
    if not (host and port.isdecimal()):
        host, port = place, str(usual_port)
    return (host.strip("[]"), int(port), ending.decode()) if ending and host else None


def _showing(write: Callable[..., int], gateway: str) -> Callable[..., int]:
    def show_and_write(self: Any, data: Any, *args: Any, **kwargs: Any) -> int:
        state = vars(self)
        begun: bytearray | None = state.get("_kensa_request")
        if begun is None:
            is_secure = getattr(self, "_sslobj", None) is not None
            if not (is_secure and _is_post(data)) or "_kensa_is_read" in state or _is_captured():
                return write(self, data, *args, **kwargs)
            begun = state["_kensa_request"] = bytearray()
        if request := _if_whole(begun, bytes(data)):
            del state["_kensa_request"]
            status = _ask(gateway, request)
            if status == _IS_REFUSED:
                raise ConnectionAbortedError("A replay sends no request to a model.")
            if status == _IS_READ:
                state["_kensa_is_read"] = True
        written = write(self, data, *args, **kwargs)
        begun += bytes(data)[:written]
        return written

    return show_and_write


def _is_post(data: Any) -> bool:
    # A view that outlived a failed write would keep its caller from resizing the buffer.
    with memoryview(data) as view:
        return view.ndim == 1 and bytes(view[:6]) == b"POST /"


def _is_captured() -> bool:
    """Whether Kensa is at work in this child too, and has the request already."""
    in_flight = getattr(sys.modules.get("kensa.capture.io_events"), "in_flight", None)
    return in_flight is not None and in_flight.get() is not None


def _if_whole(begun: bytearray, piece: bytes) -> bytes | None:
    """Only JSON of a stated length is waited for. Any other request is judged by its head."""
    start = begun if b"\r\n\r\n" in begun else begun + piece
    if (end := start.find(b"\r\n\r\n")) < 0:
        return None
    lines = bytes(start[:end]).lower().split(b"\r\n")
    headers = {name: value.strip() for name, _, value in (each.partition(b":") for each in lines)}
    stated = headers.get(b"content-length", b"")
    size = int(stated) if stated.isdigit() else 0
    kind = headers.get(b"content-type", b"json")
    # urllib calls any body a form, unless it is told otherwise.
    if size > _MAX_BODY_BYTES or not (b"json" in kind or b"urlencoded" in kind):
        size = 0
    whole = end + 4 + size
    return bytes(begun + piece)[:whole] if len(begun) + len(piece) >= whole else None


def _ask(gateway: str, request: bytes) -> bytes:
    """Gives the status of the gateway's answer."""
    import binascii
    import socket

    credentials, _, address = gateway.partition("//")[2].partition("@")
    host, _, port = address.partition(":")
    key = binascii.b2a_base64(credentials.encode(), newline=False)
    head = b"KENSA / HTTP/1.1\r\nHost: gateway\r\nProxy-Authorization: Basic %b\r\n" % key
    try:
        with socket.create_connection((host, int(port)), None) as connection:
            connection.sendall(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(request), request))
            with connection.makefile("rb") as answer:
                return answer.readline()[9:12]
    except OSError:  # The trial is over.
        return b""
