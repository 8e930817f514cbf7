"""Connects to where a client asked for, by the way that it would have taken without the gateway."""

import base64
import contextlib
import ipaddress
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from urllib.parse import SplitResult, unquote, urlsplit

import h11

from kensa.capture.gateway import trust
from kensa.capture.gateway.streams import Stream, TlsStream
from kensa.capture.io_events import in_flight
from kensa.capture.model_addresses import base_urls
from kensa.capture.roles import Role
from kensa.capture.sink import Sink, active_sink
from kensa.traces.providers import provider_at
from kensa.wire.exchange import wire_request

_PROXY_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class ProxyError(OSError):
    """The user's own proxy would not pass the connection on."""


@dataclass(frozen=True)
class Origin:
    host: str
    port: int
    is_secure: bool = False

    @classmethod
    def of(cls, url: str) -> "Origin":
        """Raises ValueError if it names no server."""
        parts = urlsplit(url)
        if not parts.hostname or parts.scheme not in ("http", "https"):
            raise ValueError(f"{url} is no HTTP address.")
        is_secure = parts.scheme == "https"
        return cls(parts.hostname, parts.port or (443 if is_secure else 80), is_secure)

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        scheme, usual = ("https", ":443") if self.is_secure else ("http", ":80")
        return f"{scheme}://{self.authority.removesuffix(usual)}"


@dataclass(frozen=True, kw_only=True)
class Caller:
    """A process that the gateway serves, with all that it starts."""

    role: Role
    environment: Mapping[str, str]
    """As it was before the gateway's variables were added."""
    model_hosts: tuple[str, ...] = ()
    is_native: bool = False
    """True for native code in the trial's own process, whose variables may change at any time."""
    is_only_for_replay: bool = False
    """True if the gateway is off outside a replay, so that no recording has its requests."""
    context: ssl.SSLContext | None = None
    """The client's own, for one in this process."""
    may_reach: Callable[[str, int], bool] | None = None
    """For a process that is confined."""

    def without_proxy(self) -> "Caller":
        return replace(self, environment={**self.environment, "no_proxy": "*"})

    def is_read_at(self, origin: Origin) -> bool:
        """Whether the gateway opens TLS there."""
        host, port = origin.host.rstrip("."), origin.port
        return (
            provider_at(host) is not None
            or any((host, port) == each[:2] for each in base_urls(self.environment))
            or any(_is_named(host, port, each) for each in self.model_hosts)
        )

    def proxy_for(self, origin: Origin) -> SplitResult | None:
        url = self._variable("https_proxy" if origin.is_secure else "http_proxy")
        url = url or self._variable("all_proxy")
        spared = self._variable("no_proxy").lower().replace(",", " ").split()
        if not url or any(_is_spared(origin, each) for each in spared):
            return None
        return urlsplit(url if "://" in url else f"http://{url}")

    def connect(self, origin: Origin, *, is_tunnel: bool = False) -> Stream:
        """A tunnel gets no TLS of the gateway's, and is a tunnel through the user's proxy too."""
        with _accounted_for(origin), contextlib.ExitStack() as on_failure:
            proxy = self.proxy_for(origin)
            address = _address_of(proxy) if proxy else (origin.host, origin.port)
            stream = Stream(socket.create_connection(address, None))
            on_failure.callback(stream.close)
            if proxy and proxy.scheme == "https":
                stream = TlsStream(stream, trust.context_for(self.environment), address[0])
            if proxy and proxy.scheme.startswith("socks"):
                _ask_socks(stream, proxy, origin)
            elif proxy and (is_tunnel or origin.is_secure):
                _ask_for_tunnel(stream, proxy, origin)
            if origin.is_secure and not is_tunnel:
                context = self.context or trust.context_for(self.environment)
                stream = TlsStream(stream, context, origin.host)
            on_failure.pop_all()
        return stream

    def _variable(self, name: str) -> str:
        return (self.environment.get(name) or self.environment.get(name.upper(), "")).strip()


def current_sink() -> Sink:
    """A child of a shared fixture may send a request between two trials."""
    return active_sink() or Sink()


def credentials_for(proxy: SplitResult) -> list[tuple[bytes, bytes]]:
    if proxy.username is None:
        return []
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair.encode()))]


def next_event(http: h11.Connection, stream: Stream) -> object:
    while (event := http.next_event()) is h11.NEED_DATA:
        http.receive_data(stream.read())
    return event


@contextlib.contextmanager
def _accounted_for(origin: Origin) -> Iterator[None]:
    """The gateway tells the trial what each connection is for, so Python's hooks need not."""
    token = in_flight.set(wire_request("CONNECT", origin.url, (), b""))
    try:
        yield
    finally:
        in_flight.reset(token)


def _is_named(host: str, port: int, pattern: str) -> bool:
    named = urlsplit(pattern if "://" in pattern else f"//{pattern}")
    return fnmatch(host, named.hostname or "") and named.port in (None, port)


def _is_spared(origin: Origin, entry: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(origin.host) in ipaddress.ip_network(entry.strip("[]"), False)
    ending = entry.rpartition("://")[2].lstrip("*").lstrip(".")
    names = (f".{origin.host}", f".{origin.authority}")
    return entry == "*" or any(name.endswith(f".{ending}") for name in names)


def _address_of(proxy: SplitResult) -> tuple[str, int]:
    with contextlib.suppress(KeyError, ValueError):
        usual = _PROXY_PORTS[proxy.scheme]
        if proxy.hostname:
            return proxy.hostname, proxy.port or usual
    raise ProxyError(f"A proxy's address must be a URL in one of: {', '.join(_PROXY_PORTS)}.")


def _ask_for_tunnel(stream: Stream, proxy: SplitResult, origin: Origin) -> None:
    http, target = h11.Connection(h11.CLIENT), origin.authority.encode()
    headers = [(b"Host", target), *credentials_for(proxy)]
    stream.write(http.send(h11.Request(method="CONNECT", target=target, headers=headers)))
    http.send(h11.EndOfMessage())
    status = getattr(next_event(http, stream), "status_code", 0)
    if not 200 <= status < 300:
        raise ProxyError(f"The proxy {proxy.hostname} answered {status} for {origin.authority}.")
    stream.unread = http.trailing_data[0]


def _ask_socks(stream: Stream, proxy: SplitResult, origin: Origin) -> None:
    """RFC 1928, and RFC 1929 for a password."""

    def ask(*pieces: bytes, expected: int = 0) -> None:
        stream.write(b"".join(pieces))
        if stream.take(2)[1] != expected:
            raise ProxyError(f"The proxy {proxy.hostname} refused to reach {origin.authority}.")

    def counted(text: str | None) -> bytes:
        return bytes([len(data := unquote(text or "").encode())]) + data

    method = 2 if proxy.username else 0
    ask(bytes([5, 1, method]), expected=method)
    if method:
        ask(b"\1", counted(proxy.username), counted(proxy.password))
    ask(b"\5\1\0\3", counted(origin.host), origin.port.to_bytes(2))
    stream.take(({1: 4, 4: 16}.get(stream.take(2)[1]) or stream.take(1)[0]) + 2)
