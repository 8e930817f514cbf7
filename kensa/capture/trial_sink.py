"""The sink of a trial: joins its span log, ownership and evidence of I/O to capture."""

import contextlib
import os
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kensa.capture import child_guard, children
from kensa.capture.chain import Chain, Refuse, Serve, actor_of, answer_of, replaying
from kensa.capture.connections import Connections, Offline, Watch
from kensa.capture.editing import Edit, editing
from kensa.capture.io_events import IoEvidence, reach_model
from kensa.capture.model_addresses import dotenv_hosts
from kensa.capture.ownership import Ownership
from kensa.capture.remote import RemoteAgents
from kensa.capture.roles import Role, set_role
from kensa.capture.sink import LiveSpan, Owner, RemoteRequest, Sink, Sinks
from kensa.capture.span_log import Listener, SpanLog
from kensa.capture.threads import set_native_variables
from kensa.core import clock
from kensa.core.errors import ReplayError
from kensa.records.span import Exchange, Span
from kensa.records.trial import Fault
from kensa.replay.policy import Replay, Responder
from kensa.traces.agent_call import AgentCall
from kensa.traces.providers import provider_at
from kensa.wire.exchange import WireRequest
from kensa.wire.registry import reaches_model, route_of
from kensa.wire.side_requests import SideRoute

if TYPE_CHECKING:
    import ssl

    from kensa.capture.gateway.proxy import Gateway


class TrialSink(Sink):
    is_for_trial = True

    def __init__(
        self,
        listener: Listener | None,
        replay: Responder | None,
        add_fault: Callable[[Fault], None],
        *,
        gateway: bool = False,
        model_hosts: Sequence[str] = (),
        remote: RemoteAgents | None = None,
        watch: Watch | None = None,
        has_no_reply: bool = False,
    ) -> None:
        super().__init__()
        self.replaying = replay is not None and replay.is_offline
        # With none, a child's model requests would leave a replay, and be paid for.
        self.has_gateway = gateway or self.replaying
        self.remote = remote
        self._gateway: Gateway | None = None
        self._serves_native_code = False
        self.model_hosts = list(model_hosts)
        """Where the gateway opens TLS for the children that start from now on."""
        self.log = SpanLog(listener)
        self.ownership = Ownership()
        self.io = IoEvidence()
        self.leftovers: list[object] = []
        self.unentered: dict[object, str] = {}
        self.request_edits: list[Edit] = []
        """Applied in order to each of the agent's model requests."""
        self.replay = replay
        self.chain = Chain(
            edits=[editing(self.request_edits)], replay=[replaying(replay)] if replay else []
        )
        self._add_fault = add_fault
        self._test_ports: set[int] = set()
        """Of the connections that the test itself has made since the last run began."""
        self._spool = children.ChildReports(replaying=self.replaying)
        offline = Offline(self.refuse, has_no_reply) if self.replaying else None
        self.connections = Connections(watch, self.ownership, self.io, add_fault, offline)
        Sinks.trial = self
        if gateway:
            self.turn_gateway_on()
        elif (proxy := sys.modules.get("kensa.capture.gateway.proxy")) and proxy.is_open():
            self.open_gateway()  # A child of an earlier trial's fixture may still use it.

    def close(self) -> None:
        self.catch_up()
        self.connections.close()
        self._spool.close()
        set_native_variables({})
        if self.remote:
            self.remote.close()
        self.log.close()
        if Sinks.trial is self:
            Sinks.trial = None
        set_role(None)

    def owner(self) -> Owner:
        return self.ownership.owner()

    def role_to_hand_on(self) -> Role:
        return self.ownership.role_to_hand_on()

    def began(self, span: LiveSpan) -> None:
        self.log.began(span)

    def ended(self, owner: Owner, span: Span) -> None:
        self.log.ended(owner, span)

    def requested(self, span: LiveSpan, messages: list[dict[str, Any]]) -> None:
        self.log.requested(span.span_id, messages)

    def exchanged(self, exchange: Exchange) -> None:
        self.log.exchanged(exchange, is_live=not self.replaying)

    def answer_side(self, side: SideRoute) -> Serve | Refuse | None:
        if not (self.replay and side.is_recorded):
            return super().answer_side(side)
        found = self.replay.take_side(actor_of(self.owner()), side)
        return None if found is None else answer_of(self.replay, found)

    def did_io(
        self, what: str, *, process: bool = False, explained: bool = False, is_remote: bool = False
    ) -> None:
        if self.owner() in ("agent", "late"):
            self.io.note(what, process=process, explained=explained, is_remote=is_remote)
        elif process and self.ownership.is_muted:
            self.connections.has_other_child = True

    def connecting(self, connection: socket.socket, host: str, port: int, *, is_read: bool) -> None:
        model = self.connections.announced(connection, host, port, is_read=is_read)
        if model and self.replaying:
            reach_model(self, model)

    def connected(self, connection: socket.socket) -> None:
        if self.owner() == "test":
            with contextlib.suppress(OSError):
                self._test_ports.add(connection.getsockname()[1])

    def saw_request(self, request: WireRequest, *, to_model: bool) -> None:
        self.connections.saw_request(request, to_model=to_model)
        if "upgrade" in request.headers:  # Only the handshake of a WebSocket is read.
            self.connections.passed_unread(request.host, request.port)

    def sent(self, request: WireRequest, began_ns: int) -> None:
        self.connections.sent(request, began_ns)

    def is_models_address(self, request: WireRequest) -> bool:
        return self.connections.addresses.model_at(request.host, request.port) is not None

    def reached_model(self, where: str) -> None:
        if self.owner() in ("agent", "late"):
            self.io.model_contacts.append((clock.now_ns(), where))

    def remote_request(self, request: WireRequest) -> RemoteRequest | None:
        if not (self.remote and self.remote.serves(request) and self.owner() in ("agent", "late")):
            return None
        if self.replaying:
            raise ReplayError(self.refuse(f"A request went to the remote agent {request.host}"))
        return self.remote.begin(request)

    def turn_gateway_on(self) -> None:
        """For children, and for native clients in this process."""
        self.has_gateway = self._serves_native_code = True
        set_native_variables(self._variables(os.environ, is_native=True))

    def child_variables(
        self, inherited: Mapping[str, str], may_reach: Callable[[str, int], bool] | None = None
    ) -> dict[str, str]:
        self.connections.addresses.read_environment(inherited)
        return self._variables(inherited, is_native=False, may_reach=may_reach)

    def expect_models_of(self, folder: str) -> None:
        self.model_hosts += (each for each in dotenv_hosts(folder) if each not in self.model_hosts)

    def is_gateway(self, host: str | None, port: int | None) -> bool:
        return self._gateway is not None and (host, port) == ("127.0.0.1", self._gateway.port)

    def gateway_for(self, environment: Mapping[str, str], context: "ssl.SSLContext | None") -> str:
        from kensa.capture.gateway.upstream import Caller

        role = self.role_to_hand_on()
        caller = Caller(role=role, environment=environment, model_hosts=("*",), context=context)
        return self.open_gateway().url_for(caller)

    def role_of_native_code(self) -> Role:
        """After case.run it is the test's, unless a thread of the agent's may have called."""
        return "unknown" if self.leftovers else "test"

    def passing_on(self, host: str, port: int, tunnel: socket.socket | None) -> None:
        if self.connections.addresses.is_harmless(host, port):
            return
        where = host if port == 443 else f"{host}:{port}"
        if tunnel:
            self.did_io(f"connected to {where}", is_remote=True)
            if self.owner() in ("agent", "late"):
                self.io.tunnels[where] = None
            if self.connections.tunnelled(tunnel, host, port) or provider_at(host):
                reach_model(self, where)
        if self.connections.refuses_all:
            did = f"The recording holds no reply to the agent, and the agent connected to {where}"
            raise ReplayError(self.refuse(did))

    def tunnelling(self, request: WireRequest) -> None:
        if route_of(request) or reaches_model(request, self.is_models_address):
            reach_model(self, request.place)

    def was_recorded_over_socket(self, path: str) -> bool | None:
        return self.replay.was_over_socket(path) if isinstance(self.replay, Replay) else None

    def open_gateway(self) -> "Gateway":
        from kensa.capture.gateway.proxy import open_gateway

        self._gateway = open_gateway()
        self.connections.addresses.own.add(("127.0.0.1", self._gateway.port))
        self.connections.renew_rules()
        return self._gateway

    def _variables(
        self,
        inherited: Mapping[str, str],
        *,
        is_native: bool,
        may_reach: Callable[[str, int], bool] | None = None,
    ) -> dict[str, str]:
        from kensa.capture.gateway.upstream import Caller

        caller = Caller(
            role="unknown" if is_native else self.role_to_hand_on(),
            environment=inherited,
            model_hosts=tuple(self.model_hosts),
            is_native=is_native,
            is_only_for_replay=isinstance(self.replay, Replay)
            and not (self._serves_native_code or may_reach),
            may_reach=may_reach,
        )
        return self.open_gateway().variables(caller)

    def started(self, work: object) -> None:
        self.leftovers.append(work)

    def awaits_entry(self, helper: object, name: str | None) -> None:
        if name is None:
            self.unentered.pop(helper, None)
        elif self.owner() == "agent":
            self.unentered[helper] = name

    def add_fault(self, fault: Fault) -> None:
        self._add_fault(fault)

    def refuse(self, what: str) -> str:
        message = super().refuse(what)
        self._add_fault(Fault(kind="replay", code="not_replayable", message=message))
        return message

    def catch_up(self) -> None:
        """Take in what happened out of this process's sight, or was left open for good."""
        self.ownership.unfinished_runs()
        for span in self.remote.arrivals() if self.remote else ():
            self.ended("agent", span)
        for end in list(self.refused.values()):
            end()
        for request in filter(None, list(self.replies.values())):
            request.give_up()
        self._hear_children()

    def begin_run(self, run: AgentCall) -> None:
        self._hear_children()
        self._test_ports.clear()  # The agent may be handed one that is still open.
        self.ownership.begin_run(run)
        self.connections.begin_run()
        if self.replay:  # The search takes time, and only a recording makes its answer matter.
            self.connections.note_older_children()
        if self._serves_native_code:  # A fixture may have set one of the variables since.
            self.turn_gateway_on()

    def _hear_children(self) -> None:
        self.connections.collect()
        for note in (*self._spool.read(), *child_guard.watched_calls(self.ownership.runs)):
            owner = self._owner_of(note)
            if note.refused:
                self.refuse(note.refused)
            elif note.read_connection:
                self.connections.know(*note.read_connection)
            elif note.model_address:
                self.connections.addresses.saw_model(*note.model_address)
            elif note.exchange:
                self.exchanged(note.exchange)
            elif owner == "test":
                continue
            elif note.reached_model:
                self.io.model_contacts.append((note.at_ns, note.reached_model))
            elif note.span and note.span.end_ns is None:
                self.log.keep(owner, note.span)
            elif note.span:
                self.ended(owner, note.span)
        self.connections.settle()

    def _owner_of(self, note: children.Note) -> Owner:
        # A span's beginning has decided already.
        if owner := note.span and self.log.owner_of(note.span):
            return owner
        owner = self.ownership.owner_in_child(
            note.at_ns, note.born_ns, agent_started_process=self.io.started_process
        )
        return "test" if owner != "agent" and note.client_port in self._test_ports else owner
