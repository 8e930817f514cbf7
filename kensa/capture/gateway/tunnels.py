"""A client's encrypted connection: answered in the server's place, or else passed on unread."""

import contextlib
import re
import ssl

from kensa.capture.gateway.authority import authority
from kensa.capture.gateway.streams import Stream, TlsStream, relay
from kensa.capture.gateway.upstream import Caller, Origin, current_sink
from kensa.capture.roles import acting_as
from kensa.core.errors import ReplayError
from kensa.records.trial import Fault
from kensa.wire.exchange import lower_case, wire_request

_ALPN = re.compile(rb"(?=\x00\x10\x00(.)\x00(.)(.*))", re.S)
_DISTRUST = re.compile("UNKNOWN_CA|BAD_CERTIFICATE|CERTIFICATE_UNKNOWN")


def speaks_http1(client: Stream) -> bool:
    """gRPC offers only HTTP/2 in its first message, and would break if the gateway answered."""
    hello = client.peek(5 + int.from_bytes(client.peek(5)[3:5]))
    for size, inner, rest in _ALPN.findall(hello):
        if size[0] == inner[0] + 2 and b"\x02h2" in rest[: inner[0]]:
            return b"\x08http/1.1" in rest[: inner[0]]
    return True


def answer_tls(client: Stream, origin: Origin) -> Stream:
    try:
        return TlsStream(client, authority().context_for(origin.host))
    except ssl.SSLError as error:
        if _DISTRUST.search(str(error)):
            message = (
                f"A client refused the gateway's certificate for {origin.host}. Have it trust the "
                "file that SSL_CERT_FILE names, or run it without --gateway."
            )
            current_sink().add_fault(
                Fault(kind="setup", code="gateway_distrusted", message=message)
            )
        raise


def tunnel(client: Stream, caller: Caller, origin: Origin) -> None:
    sink = current_sink()
    with acting_as(sink.role_of_native_code() if caller.is_native else caller.role):
        try:
            sink.passing_on(origin.host, origin.port, client.socket)
        except ReplayError:  # The trial has the fault, and the client sees its connection end.
            return
        with contextlib.closing(caller.connect(origin, is_tunnel=True)) as server:
            relay(client, server)


def judge_request(caller: Caller, request: bytes) -> int:
    """Of one that a child is about to send through a tunnel. Gives the status to answer with.

    208 tells the child that the gateway reads that connection anyway, and 409 not to send."""
    head, _, body = request.partition(b"\r\n\r\n")
    line, *lines = head.split(b"\r\n")
    headers = [(name, value.strip()) for name, _, value in (x.partition(b":") for x in lines)]
    try:
        origin = Origin.of("https://" + lower_case(headers).get("host", ""))
        url = origin.url + line.split()[1].decode("latin-1")
        if caller.is_read_at(origin):
            return 208
        sink = current_sink()
        with acting_as(sink.role_of_native_code() if caller.is_native else caller.role):
            sink.tunnelling(wire_request("POST", url, headers, body))
    except ReplayError:
        return 409
    except (ValueError, IndexError):
        return 400
    return 200
