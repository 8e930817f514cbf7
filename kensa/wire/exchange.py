"""A request to a model API and its reply, as bytes that belong to no HTTP library."""

import contextlib
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from kensa.wire.compression import decompress
from kensa.wire.framing import frames_of
from kensa.wire.shapes import UNREADABLE, Api, Json, Reply, objects, usage_attributes
from kensa.wire.usage import on_terms

_BILLED = ("input-token-count", "output-token-count", "service-tier", "performanceconfig-latency")
BILLING_HEADERS = tuple(f"x-amzn-bedrock-{name}" for name in _BILLED)
"""Bedrock's InvokeModel gives its tier, and some models' usage, only in these."""

# Longer than any mark of a last event, which may be split over two chunks.
_TAIL_BYTES = 64
_LINE_ENDED = re.compile(rb"(?:[}\]] *|\n)\r?\n\Z")


@dataclass(frozen=True, kw_only=True)
class WireRequest:
    method: str
    url: str = ""
    host: str
    port: int
    path: str
    query: str
    headers: Mapping[str, str]
    """Names are in lower case."""
    body: bytes
    """Empty for an upload that is streamed, which cannot be read without using it up."""
    encoding: str = ""
    """The Content-Encoding that has been undone in `body`."""

    @property
    def place(self) -> str:
        """For a message. The query may hold a key."""
        return f"{self.host}{'' if self.port in (80, 443) else f':{self.port}'}{self.path}"

    @property
    def server(self) -> str:
        """A test's own server gets a new loopback port in each run."""
        is_loopback = self.host in ("localhost", "::1") or self.host.startswith("127.")
        server = self.host if is_loopback else f"{self.host}:{self.port}"
        # Azure's version is no part of the path, and can change the answers.
        version = parse_qs(self.query).get("api-version")
        return f"{server} (api-version {version[0]})" if version else server


def wire_request(
    method: str, url: str, headers: Iterable[tuple[Any, Any]], body: object
) -> WireRequest:
    parts = urlsplit(url)
    if isinstance(body, str):
        body = body.encode("utf-8", "replace")
    named, encoding = lower_case(headers), ""
    data = bytes(body) if isinstance(body, bytes | bytearray) else b""
    # aiohttp sets the header first, and compresses the body as it sends it.
    if "content-encoding" in named and not data.startswith(b'{"'):
        with contextlib.suppress(ValueError):  # Unread, it is a hole if it goes to a model.
            data, encoding = decompress(data, named["content-encoding"]), named["content-encoding"]
    return WireRequest(
        method=method.upper(),
        url=url,
        host=parts.hostname or "",
        port=parts.port or (443 if parts.scheme == "https" else 80),
        path=unquote(parts.path),
        query=parts.query,
        headers=named,
        body=data,
        encoding=encoding,
    )


def lower_case(headers: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    def text(value: Any) -> str:
        return value.decode("latin-1") if isinstance(value, bytes) else str(value)

    return {text(name).lower(): text(value) for name, value in headers}


def inflate(body: bytes) -> bytes:
    """Undo gzip or deflate, as far as the body goes."""
    return zlib.decompressobj(wbits=zlib.MAX_WBITS | 32).decompress(body)


def joined(earlier: Sequence[Json], later: list[Any]) -> list[Json]:
    """A stream may be resumed from before the last event that arrived."""

    def number(event: Json) -> str:
        return str(event.get("sequence_number", event.get("event_id", id(event))))

    seen = set(map(number, earlier))
    return [*earlier, *(each for each in objects(later) if not seen or number(each) not in seen)]


class WireReply:
    """Begins with the reply's head, is fed its body as that is read, and is then read itself."""

    def __init__(
        self,
        api: Api,
        request: Json,
        status: int,
        headers: Mapping[str, str],
        decompress: Callable[[bytes], bytes] | None,
    ) -> None:
        self.status = status
        self.headers = headers
        self._api = api
        self._request = request
        self._decompress = decompress if headers.get("content-encoding") else None
        self._chunks: list[bytes] = []
        self._tail = b""
        self._in_last_event = False

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    def feed(self, chunk: bytes) -> bool:
        """Whether that ended a stream's last event. An agent may stop there, and close nothing."""
        self._chunks.append(chunk)
        self._tail = self._tail[-_TAIL_BYTES:] + chunk
        if self._api.last_event and self._api.last_event.search(self._tail):
            self._in_last_event = True
        if not (self._in_last_event and _LINE_ENDED.search(self._tail[-_TAIL_BYTES:])):
            return False
        self._in_last_event = False
        return self.read(read_all=False).is_whole

    def body(self) -> bytes:
        body = b"".join(self._chunks)
        if self._decompress:
            with contextlib.suppress(Exception):  # Each library has its own error. It is a hole.
                return self._decompress(body)
        return body

    def read(self, *, read_all: bool, earlier: Sequence[Json] = ()) -> Reply:
        """`earlier` are the events of the stream that this one resumes."""
        frames = frames_of(self.body())
        if not (frames.documents or read_all or frames.damage == "garbled"):
            return Reply(is_whole=False)
        try:
            if frames.is_stream:
                reply = self._api.read_stream(joined(earlier, frames.documents), self._request)
            else:
                reply = self._api.read_reply(frames.documents[0])
        except Exception:  # Any server may answer, in any shape.
            return Reply(unknown_calls=[UNREADABLE])
        if frames.damage == "garbled" or (read_all and (frames.damage or not frames.documents)):
            reply.unknown_calls.append(UNREADABLE)
        sent, received, tier, speed = (self.headers.get(name, "") for name in BILLING_HEADERS)
        if not reply.usage and sent.isdecimal():
            reply.usage = usage_attributes(int(sent), int(received) if received.isdecimal() else 0)
        reply.usage = on_terms(reply.usage, service_tier=tier, speed=speed)
        return reply
