"""A span while it is open, and the sink that hears of it: a trial, a parent process or a file."""

import os
import socket
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakValueDictionary

from kensa.capture.chain import Call, Chain, Refuse, Serve
from kensa.capture.chain import Owner as Owner
from kensa.capture.history import History
from kensa.capture.roles import Role, agents_at_work, current_role
from kensa.core import clock
from kensa.records.span import Exchange, Span
from kensa.records.trial import Fault
from kensa.traces.agents import AGENTS, agents_of
from kensa.traces.calls import Agents
from kensa.wire.exchange import WireRequest
from kensa.wire.mcp import McpServer
from kensa.wire.registry import ModelRoute
from kensa.wire.side_requests import SideRoute

if TYPE_CHECKING:
    import ssl

GATEWAY_VARIABLE = "KENSA_SPOOL_GATEWAY"
"""In a child: the URL of the trial's gateway."""


@dataclass(kw_only=True)
class RemoteRequest:
    """A request to a remote agent, whose spans will come under this one."""

    where: str
    trace_id: str
    span_id: str
    sent_ns: int
    answered_ns: int | None = None
    has_failed: bool = False


class Awaited(Protocol):
    """A model call whose reply is being made in the background."""

    route: ModelRoute

    def fetched(self, ending: Any, *, resumes_stream: bool) -> None: ...

    def give_up(self) -> None: ...


class Sink:
    """Any thread may call a method, and none raises unless it says so."""

    replaying = False
    """True if no model request may be sent."""
    has_gateway = False
    is_for_trial = False
    """True if it keeps exchanges, and ends before long."""
    refused_request = "A child process sent a model request to"

    def __init__(self) -> None:
        self.history = History()
        self.origin = object()
        """Marks the work that its agent begins."""
        self.tests_own_calls: list[bool] = []
        """Whether each was replayed. They have no spans by which to count them."""
        self.chain = Chain(replay=[self._refuse_if_replaying])
        self.being_sent: dict[object, WireRequest] = {}
        """The captured requests that are with an adapter's library now."""
        self.decorated_tools: set[str] = set()
        self.tool_functions: dict[str, dict[object, Callable[..., Any]]] = {}
        """The decorated, watched or mocked functions of each tool, by their code."""
        self.mcp_servers: dict[McpServer, bool] = {}
        """Each that was read, and whether anyone but the test used it."""
        self.mcp_addresses: dict[tuple[str, int, str], McpServer] = {}
        self.refused: dict[object, Callable[[], None]] = {}
        """Ends each request that was refused with a body that is yet to be read, or never is."""
        self.on_launch: Callable[[Any, Mapping[str, str]], None] | None = None
        """Given the command and variables of each process that starts, a fixture's included."""
        self.replies: dict[str, Awaited | None] = {}
        """The id of each model's reply, and its request while that runs in the background."""
        self.tests_own_replies: set[str] = set()
        """The ids of those that the test started in the background, which have no span."""

    def read_servers(self) -> list[McpServer]:
        """Those whose calls would be seen. One that the test alone asked, and left, is not."""
        servers = list(self.mcp_servers.items())
        return [
            each for each, is_used in servers if (is_used or each.is_open) and not each.is_hosted
        ]

    def owner(self) -> Owner:
        """Whose is the work that begins here and now."""
        return "agent"

    def role_to_hand_on(self) -> Role:
        return current_role()

    def began(self, span: "LiveSpan") -> None:
        pass

    def ended(self, owner: Owner, span: Span) -> None:
        pass

    def requested(self, span: "LiveSpan", messages: list[dict[str, Any]]) -> None:
        """All that a model is sent. Its span holds only what is new."""

    def exchanged(self, exchange: Exchange) -> None:
        pass

    def did_io(
        self, what: str, *, process: bool = False, explained: bool = False, is_remote: bool = False
    ) -> None:
        """`what` completes "the agent ...". I/O is explained if it went to a model's provider."""

    def connecting(self, connection: socket.socket, host: str, port: int, *, is_read: bool) -> None:
        """`is_read` if it is for an adapter's request. In a replay, one to a model raises."""

    def connected(self, connection: socket.socket) -> None:
        """The attempt has been made. It may have failed, or still be under way."""

    def saw_request(self, request: WireRequest, *, to_model: bool) -> None:
        """An adapter has this request, which shows what is at its address."""

    def sent(self, request: WireRequest, began_ns: int) -> None:
        """The adapter's library has finished sending it, in this thread."""

    def is_models_address(self, request: WireRequest) -> bool:
        return False

    def reached_model(self, where: str) -> None:
        """A request went to a model by a route that capture cannot read."""

    def remote_request(self, request: WireRequest) -> RemoteRequest | None:
        """None unless the agent sends it to a remote agent. In a replay, that raises."""
        return None

    def child_variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """What to set for a process that is about to start."""
        return {}

    def expect_models_of(self, folder: str) -> None:
        """A process is about to start there, and may load that folder's `.env`."""

    def is_gateway(self, host: str | None, port: int | None) -> bool:
        return host == "127.0.0.1" and os.environ.get(GATEWAY_VARIABLE, "").endswith(f":{port}")

    def gateway_for(
        self, environment: Mapping[str, str], context: "ssl.SSLContext | None"
    ) -> str | None:
        """A proxy's URL, for one connection of this process that no adapter can read."""
        return None

    def role_of_native_code(self) -> Role:
        return "unknown"

    def passing_on(self, host: str, port: int, tunnel: socket.socket | None) -> None:
        """The gateway has a tunnel, or a request that is no model call. A replay may raise."""

    def tunnelling(self, request: WireRequest) -> None:
        """A child is about to send this where the gateway cannot read it. A replay may raise."""

    def was_recorded_over_socket(self, path: str) -> bool | None:
        """Whether the requests to this path came by a WebSocket. None if there were none."""
        return None

    def started(self, work: object) -> None:
        """The agent started a thread, future or process, which may outlive case.run."""

    def awaits_entry(self, helper: object, name: str | None) -> None:
        """A recording helper was made, or (with no name) put to use."""

    def add_fault(self, fault: Fault) -> None:
        pass

    def answer_side(self, side: SideRoute) -> Serve | Refuse | None:
        """For a request to a provider that runs no model. None if it is to be sent."""
        if not self.replaying:
            return None
        what = f"The request {side.request.method} {side.request.path} went to a model's provider"
        is_needed = side.kind not in ("probe", "notice")
        message = self.refuse(what) if is_needed else f"{what}, and a replay sends none."
        return Refuse(Fault(kind="replay", code="not_replayable", message=message))

    def _refuse_if_replaying(self, call: Call) -> Call | Refuse:
        """Only a trial's own process holds a recording."""
        if not self.replaying:
            return call
        message = self.refuse(f"{self.refused_request} {call.request.path}")
        return Refuse(Fault(kind="replay", code="not_replayable", message=message))

    def refuse(self, what: str) -> str:
        """Fail the replay for a request that it cannot serve, and return the message."""
        return f"{what}, which a replay cannot serve. Run the case with `kensa eval`."


class Sinks:
    """The first that is set gets everything."""

    trial: Sink | None = None
    parent_process: Sink | None = None
    outside_trials: Sink | None = None
    file: Sink | None = None


def active_sink() -> Sink | None:
    return Sinks.trial or Sinks.parent_process or Sinks.outside_trials or Sinks.file


class LiveSpan:
    def __init__(
        self,
        sink: Sink,
        owner: Owner,
        name: str,
        attributes: dict[str, Any],
        *,
        label: str | None = None,
        otel_context: Any = None,
    ) -> None:
        parent = enclosing_span(otel_context)
        self.sink = sink
        self.owner = owner
        self.name = name
        self.label = label or name
        self.attributes = attributes
        # Not from `random`, which an agent may seed.
        self.span_id = os.urandom(8).hex()
        self.trace_id: str = parent.trace_id if parent else os.urandom(16).hex()
        self.parent_id = parent.span_id if parent else None
        self._at_work = agents_at_work.get()
        above: tuple[Agents, Agents] = parent._lineage if parent else ((), ())
        self.agents = agents_of(name, attributes, self._at_work, above)
        self._lineage: tuple[Agents, Agents] = (self._at_work or above[0], self.agents)
        self.start_ns = clock.now_ns()
        self.is_open = True
        sink.began(self)

    def snapshot(
        self, end_ns: int | None = None, error: str | None = None, dropped: int = 0
    ) -> Span:
        return Span(
            trace_id=self.trace_id,
            span_id=self.span_id,
            parent_id=self.parent_id,
            name=self.name,
            start_ns=self.start_ns,
            end_ns=end_ns,
            attributes=self.attributes | ({AGENTS: list(self._at_work)} if self._at_work else {}),
            error=error,
            dropped_attributes=dropped,
        )

    def end(self, error: str | None = None, *, dropped: int = 0, at_ns: int = 0) -> None:
        if self.is_open:
            self.is_open = False
            self.sink.ended(self.owner, self.snapshot(at_ns or clock.now_ns(), error, dropped))


Enclosure = tuple[LiveSpan, object]
"""One of Kensa's own spans, and the OpenTelemetry span that was current as it was entered."""

enclosure: ContextVar[Enclosure | None] = ContextVar("kensa_enclosure", default=None)
by_otel_id: WeakValueDictionary[int, LiveSpan] = WeakValueDictionary()


def current_otel_span(context: Any = None) -> Any:
    get_current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    return get_current_span(context) if get_current_span else None


def enclosing_span(otel_context: Any = None) -> LiveSpan | None:
    """The innermost of Kensa's own spans and OpenTelemetry's."""
    otel = current_otel_span(otel_context)
    own, otel_at_entry = enclosure.get() or (None, None)
    if own and not own.is_open:
        own = None
    if otel is None or (own and otel is otel_at_entry):
        return own
    observed: LiveSpan | None = getattr(otel, "_kensa_span", None)
    return observed or by_otel_id.get(getattr(otel.get_span_context(), "span_id", 0)) or own
