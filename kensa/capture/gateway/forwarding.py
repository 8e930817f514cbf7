"""Serves one client's connection: reads its HTTP where a model may be, and tunnels the rest.

To `Sending` it is one more adapter, so its calls pass the same chain as the agent's own.
"""

import contextlib
import functools
import re
import ssl
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from http import HTTPStatus

import h11

from kensa.capture.chain import Serve
from kensa.capture.gateway import websocket
from kensa.capture.gateway.streams import Stream, readable, relay
from kensa.capture.gateway.tunnels import answer_tls, judge_request, speaks_http1, tunnel
from kensa.capture.gateway.upstream import (
    Caller,
    Origin,
    ProxyError,
    credentials_for,
    current_sink,
    next_event,
)
from kensa.capture.roles import acting_as
from kensa.capture.sending import Captured, Sending, refusal
from kensa.core import clock
from kensa.core.errors import ReplayError
from kensa.wire.compression import decompress
from kensa.wire.exchange import WireRequest, lower_case, wire_request
from kensa.wire.failures import describe

MAX_READ_BYTES = 256 << 20
"""More than any provider accepts. A longer body is passed on unread."""

_MAX_HEAD_BYTES = 1 << 20
# After this a silent client is taken to be waiting for the server to speak first.
_FIRST_BYTE_S = 2.0
_TLS_HANDSHAKE = b"\x16"
_METHOD = re.compile(rb"(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) ")
_ABSOLUTE = re.compile(rb"(?i)(https?://[^/?]+)/?(.*)")
_FOR_A_PROXY = (b"proxy-authorization", b"proxy-connection")
_BREAKS = (OSError, h11.ProtocolError)

Headers = list[tuple[bytes, bytes]]


class _ClientLeft(Exception):
    pass


def serve(client: Stream, caller_of: Callable[[bytes], Caller | None]) -> None:
    """`caller_of` takes a Proxy-Authorization header."""
    with (
        contextlib.closing(client),
        contextlib.closing(_Connection(client)) as connection,
        contextlib.suppress(_ClientLeft, *_BREAKS),
    ):
        for head in connection.requests():
            caller = caller_of(dict(head.headers).get(b"proxy-authorization", b""))
            if caller is None:
                return connection.reject(407, "Kensa's gateway serves only its own trial.")
            if head.method == b"KENSA":
                return connection.judge_tunnelled(caller)
            is_tunnel, url = head.method == b"CONNECT", _ABSOLUTE.fullmatch(head.target)
            try:
                origin = Origin.of((url[1] if url else b"http://" + head.target).decode())
            except ValueError:
                return connection.reject(400, "Kensa's gateway is a proxy, and needs a whole URL.")
            if caller.may_reach and not caller.may_reach(origin.host, origin.port):
                return connection.reject(403, f"{origin.authority} is closed to this workspace.")
            if is_tunnel:
                is_direct = b"kensa-direct" in dict(head.headers)
                return connection.open(caller.without_proxy() if is_direct else caller, origin)
            headers = [
                each for each in head.headers.raw_items() if each[0].lower() not in _FOR_A_PROXY
            ]
            connection.forward(
                caller, origin, head.method, b"/" + (url[2] if url else b""), headers
            )
    return None


class _Connection:
    def __init__(self, client: Stream) -> None:
        self._client = client
        self._http = _http(h11.SERVER)
        self._server: Stream | None = None
        self._server_http = _http(h11.CLIENT)
        self._server_way: tuple[Caller, Origin] | None = None

    def close(self) -> None:
        if self._server:
            self._server.close()
            self._server = None

    def requests(self) -> Iterator[h11.Request]:
        while isinstance(head := next_event(self._http, self._client), h11.Request):
            yield head
            if set(self._http.states.values()) != {h11.DONE}:
                break
            self._http.start_next_cycle()
        if self._http.our_state is not h11.SEND_BODY:  # A reply that broke off must look so.
            self._client.end_writing()

    def reject(self, status: int, reason: str) -> None:
        headers = {"connection": "close", "content-type": "text/plain"}
        headers |= {"proxy-authenticate": 'Basic realm="Kensa"'} if status == 407 else {}
        for _ in self._body():  # A client that is still sending would miss the answer.
            pass
        self._answer(Serve(status=status, headers=headers, body=reason.encode()), None)

    def judge_tunnelled(self, caller: Caller) -> None:
        """The body is a request that a child is about to send over TLS. Nothing is passed on."""
        status = judge_request(caller, b"".join(self._body()))
        self._answer(Serve(status=status, headers={"connection": "close"}, body=b""), None)

    def open(self, caller: Caller, origin: Origin) -> None:
        """Answers a CONNECT at once, since in a replay the server may be off."""
        client, is_read = self._client, caller.is_read_at(origin)
        next_event(self._http, client)
        client.unread = self._http.trailing_data[0]
        client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        has_spoken = readable([client], None if is_read else _FIRST_BYTE_S)
        first = client.peek(1) if has_spoken else b""
        if has_spoken and not first:
            return None
        origin = replace(origin, is_secure=first.startswith(_TLS_HANDSHAKE))
        if origin.is_secure and is_read and speaks_http1(client):
            self._client = answer_tls(client, origin)
        elif not _METHOD.match(first):
            return tunnel(client, caller, origin)
        self._http = _http(h11.SERVER)
        for head in self.requests():
            self.forward(caller, origin, head.method, head.target, head.headers.raw_items())
        return None

    def forward(
        self, caller: Caller, origin: Origin, method: bytes, target: bytes, headers: Headers
    ) -> None:
        rest, body = self._body(), bytearray()
        while len(body) <= MAX_READ_BYTES and (piece := next(rest, None)) is not None:
            body += piece
        read = bytes(body) if len(body) <= MAX_READ_BYTES else b""
        request = wire_request(
            method.decode(), origin.url + target.decode("latin-1"), headers, read
        )
        if "host" not in request.headers:  # HTTP/1.0 needs none.
            headers = [(b"Host", origin.url.partition("//")[2].encode()), *headers]
        head = h11.Request(method=method, target=target, headers=headers)
        sink = current_sink()
        with acting_as(sink.role_of_native_code() if caller.is_native else caller.role):
            try:
                if websocket.is_for_responses(request):
                    return self._bridge(caller, origin, head, request)
                with Sending(
                    sink,
                    request,
                    _BREAKS,
                    from_native_code=caller.is_native,
                    was_unseen=caller.is_only_for_replay,
                ) as sending:
                    if sending.served:
                        sending.wait(for_whole=False)
                        return self._answer(sending.served, sending.captured)
                    if not sending.captured:
                        sink.passing_on(origin.host, origin.port, None)
                    sent = sending.edited.body if sending.edited else bytes(body)
                    reply = self._send(caller, origin, _edited(head, sending), [sent], rest)
                self._pass_back(reply, sending.captured)
            except ReplayError as error:
                self._answer(refusal("kensa_replay", str(error)), None)
            except (ssl.SSLCertVerificationError, ProxyError) as error:
                # Any other failure reaches the client as it would have: as a lost connection.
                self.reject(502, f"Kensa's gateway: {describe(error)}")

    def _body(self) -> Iterator[bytes]:
        if self._http.they_are_waiting_for_100_continue:
            proceed = h11.InformationalResponse(status_code=100, headers=[])
            self._client.write(self._http.send(proceed))
        while self._http.their_state is h11.SEND_BODY:
            if isinstance(event := next_event(self._http, self._client), h11.Data):
                yield bytes(event.data)

    def _send(
        self, caller: Caller, origin: Origin, head: h11.Request, *bodies: Iterable[bytes]
    ) -> h11.Response | h11.InformationalResponse:
        """Gives the head of the server's reply."""
        is_upgrade = b"upgrade" in dict(head.headers)
        server = self._server_for(caller, origin, is_tunnel=is_upgrade and not origin.is_secure)
        proxy = None if is_upgrade or origin.is_secure else caller.proxy_for(origin)
        if proxy and proxy.scheme.startswith("http"):
            head = h11.Request(
                method=head.method,
                target=origin.url.encode() + head.target,
                headers=[*head.headers.raw_items(), *credentials_for(proxy)],
            )
        http = self._server_http
        data = http.send(head)
        # A server may refuse a request, and hang up, before it has all been sent.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            for piece in (piece for body in bodies for piece in body):
                server.write(data + http.send(h11.Data(piece)))
                data = b""
            if data := data + http.send(h11.EndOfMessage()):
                server.write(data)
        while True:
            if (event := http.next_event()) is h11.NEED_DATA:
                if not (data := server.read() if is_upgrade else self._hear(server)):
                    raise ConnectionResetError("The server hung up without a reply.")
                http.receive_data(data)
            elif isinstance(event, h11.Response) or (
                isinstance(event, h11.InformationalResponse) and event.status_code == 101
            ):
                return event

    def _server_for(self, caller: Caller, origin: Origin, *, is_tunnel: bool) -> Stream:
        server, http = self._server, self._server_http
        if server and self._server_way == (caller, origin) and not is_tunnel:
            # An idle server says nothing, unless it has hung up.
            with contextlib.suppress(*_BREAKS):
                if not readable([server], 0) or server.read_once() is None:
                    http.start_next_cycle()
                    return server
        self.close()
        self._server = caller.connect(origin, is_tunnel=is_tunnel)
        self._server_way = (caller, origin)
        self._server_http = _http(h11.CLIENT)
        return self._server

    def _hear(self, server: Stream) -> bytes:
        """Watches the client too: a model that nobody listens to must stop, as it would have."""
        while True:
            if server in readable([server, self._client]):
                if (data := server.read_once()) is not None:
                    return data
                continue
            try:
                data = self._client.read_once()
            except OSError:
                data = b""
            if data == b"":
                raise _ClientLeft("The client hung up.")
            if data:
                self._http.receive_data(data)

    def _pass_back(
        self, reply: h11.Response | h11.InformationalResponse, captured: Captured | None
    ) -> None:
        """Capture has each piece first, since the client may exit as soon as it has the last."""
        assert self._server
        server, source = self._server, self._server_http
        head = {"status_code": reply.status_code, "reason": reply.reason, "headers": reply.headers}
        data = self._http.send(type(reply)(**head))  # type: ignore[arg-type]  # As HTTP/1.1.
        if reply.status_code == 101:
            self._write(data)
            server.unread, self._client.unread = (
                source.trailing_data[0],
                self._http.trailing_data[0],
            )
            return relay(self._client, server)
        if captured:
            encoding = lower_case(reply.headers).get("content-encoding", "")
            captured.begin(
                reply.status_code, reply.headers, lambda body: decompress(body, encoding)
            )
        try:
            while not isinstance(event := source.next_event(), h11.EndOfMessage):
                if isinstance(event, h11.Data):
                    if captured:
                        captured.feed(bytes(event.data))
                    data += self._http.send(event)
                else:
                    data, ready = b"", data
                    self._write(ready)
                    source.receive_data(self._hear(server))
        except (_ClientLeft, *_BREAKS) as error:
            if captured:
                captured.end(read_all=False, error=error if isinstance(error, _BREAKS) else None)
            self._write(data)
            raise
        if captured:
            captured.end(read_all=True)
        self._write(data + self._http.send(event))
        return None

    def _answer(self, served: Serve, captured: Captured | None) -> None:
        """In the server's place. A reply that had broken off promises a byte more than it holds."""
        name, _, text = (served.error or "").partition(": ")
        broken = type(name, (ConnectionError,), {})(text) if served.error else None
        if served.status is None:
            raise broken or ConnectionResetError
        headers = served.headers | {"content-length": str(len(served.body) + bool(broken))}
        reason = HTTPStatus(served.status).phrase if served.status in list(HTTPStatus) else ""
        head = h11.Response(status_code=served.status, reason=reason, headers=[*headers.items()])
        data = self._http.send(head)
        pieces = served.delivery.pieces(served.body) if served.delivery else [(0.0, served.body)]
        if captured:
            captured.begin(served.status, served.headers.items(), None)
        try:
            for wait_s, piece in pieces:
                if wait_s:
                    self._write(data)
                    data = b""
                    clock.sleep(wait_s)
                if captured:
                    captured.feed(piece)
                with contextlib.suppress(h11.LocalProtocolError):  # A reply to HEAD has no body.
                    data += self._http.send(h11.Data(piece))
        except _ClientLeft:
            if captured:
                captured.end(read_all=False)
            raise
        if captured:
            captured.end(read_all=not broken, error=broken)
        if not broken and self._http.our_state is h11.SEND_BODY:
            data += self._http.send(h11.EndOfMessage())
        self._write(data)

    def _bridge(
        self, caller: Caller, origin: Origin, head: h11.Request, request: WireRequest
    ) -> None:
        def shake_hands() -> tuple[h11.Response | h11.InformationalResponse, Stream]:
            reply = self._send(caller, origin, head)
            assert self._server
            if reply.status_code == 101:
                self._server.unread = self._server_http.trailing_data[0]
            return reply, self._server

        bridge = websocket.Bridge(self._client, request, shake_hands)
        reply = bridge.open()
        if isinstance(reply, Serve):
            self._answer(reply, None)
        elif reply.status_code != 101:
            self._pass_back(reply, None)
        else:
            self._write(self._http.send(reply))
            self._client.unread = self._http.trailing_data[0]
            bridge.run()

    def _write(self, data: bytes) -> None:
        try:
            if data:
                self._client.write(data)
        except OSError as error:
            raise _ClientLeft("The client hung up.") from error


_http = functools.partial(h11.Connection, max_incomplete_event_size=_MAX_HEAD_BYTES)


def _edited(head: h11.Request, sending: Sending) -> h11.Request:
    """An edited body goes out whole."""
    if not (sending.edited or sending.headers):
        return head
    dropped, target = set(sending.headers), head.target
    if sending.edited:
        dropped |= {"transfer-encoding"}
        target = b"/" + sending.edited.url.split("/", 3)[3].encode("latin-1")
    kept = [each for each in head.headers.raw_items() if each[0].decode().lower() not in dropped]
    added = [(name.encode(), value.encode("latin-1")) for name, value in sending.headers.items()]
    return h11.Request(method=head.method, target=target, headers=[*kept, *added])
