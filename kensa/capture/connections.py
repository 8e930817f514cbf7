"""Accounts for each connection of a trial: read by an adapter, a model's, or unexplained.

Python announces its own. The rest come from the kernel's log, or else from samples.
"""

import _thread
import os
import socket
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from kensa.capture.io_events import IoEvidence
from kensa.capture.model_addresses import ModelAddresses
from kensa.capture.ownership import Ownership
from kensa.core import clock
from kensa.process.supervisor import Connected, Event, KeptIn, Rules, Started
from kensa.process.watching import KernelLog, Sampler, has_children, identity_of
from kensa.records.trial import Fault
from kensa.records.unread import Unread, all_unread
from kensa.wire.exchange import WireRequest

Watch = KernelLog | Sampler

_SAMPLE_S = 0.1
_TURN_OFF = "set `watch_connections = false` in [tool.kensa]"


@dataclass(frozen=True)
class Offline:
    """How a replay is kept from its models."""

    refuse: Callable[[str], str]
    has_no_reply: bool
    """If so, any connection of the agent's may be the one that its replies come by."""


class Connections:
    def __init__(
        self,
        watch: Watch | None,
        ownership: Ownership,
        io: IoEvidence,
        add_fault: Callable[[Fault], None],
        offline: Offline | None,
    ) -> None:
        self.addresses = ModelAddresses()
        self.log = watch if isinstance(watch, KernelLog) else None
        self.programs: list[Started] = []
        self.kept_in: dict[str, None] = {}
        """The addresses that a confined process was refused."""
        self.other_sessions: set[int] = set()
        """Of processes that are surely not the agent's, such as a judge's command."""
        self.has_other_child = False
        """Whether a process that the agent did not start may have done its work."""
        self._watch = watch
        self._ownership = ownership
        self._io = io
        self._add_fault = add_fault
        self._offline = offline
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._is_sampling = False
        self._pending: list[Connected] = []
        self._known: Counter[tuple[int, int, int]] = Counter()
        self._sent: dict[tuple[int, int], list[tuple[int, int]]] = {}
        """By thread and port, when an adapter was sending."""
        self._unplaced: dict[tuple[str, int], list[int | None]] = {}
        """When the agent reached each address that is not known, so far, to be a model's."""
        self._also_unread: set[tuple[str, int]] = set()
        """Addresses that only reports name, such as a Unix socket's, or any if nothing watches."""
        self.renew_rules()

    @property
    def refuses_all(self) -> bool:
        has_no_reply = self._offline is not None and self._offline.has_no_reply
        return has_no_reply and bool(self._ownership.unfinished_runs())

    def renew_rules(self) -> None:
        if self._watch:
            self.addresses.read_environment()
        if self._offline and isinstance(self._watch, KernelLog):
            with self._lock:
                self._watch.set_rules(self.addresses.rules(refuses_all=self.refuses_all))

    def saw_request(self, request: WireRequest, *, to_model: bool) -> None:
        if to_model:
            self.addresses.saw_model(request.host, request.port, request.path)
        else:
            self.addresses.saw_other(request)
        if self._offline:
            self.renew_rules()

    def sent(self, request: WireRequest, began_ns: int) -> None:
        """An adapter's library may connect where Python does not announce it, as under uvloop."""
        if self._watch:
            key = (threading.get_native_id(), request.port)
            self._sent.setdefault(key, []).append((began_ns, clock.now_ns()))

    def announced(
        self, connection: socket.socket, host: str, port: int, *, is_read: bool
    ) -> str | None:
        """Python is about to connect. Gives the model that it would reach unread, if any."""
        descriptor, model = connection.fileno(), None
        is_unread = not is_read and connection.type == socket.SOCK_STREAM
        if is_unread and not (port and self._watch):
            self.passed_unread(host, port)
        if self._watch is None or descriptor < 0:
            return None
        if port and is_unread:
            self.addresses.read_environment()
            model = self.addresses.model_at(host, port)
            if model and self._offline:
                return model
            self._hold(descriptor, host, port)
        if isinstance(self._watch, KernelLog):
            self._watch.vouch(descriptor)
        else:
            self.know(os.getpid(), identity_of(descriptor), port)
        return model

    def tunnelled(self, client: socket.socket, host: str, port: int) -> str | None:
        """The gateway is about to join a client to this address. Gives the model there, if any."""
        self.addresses.read_environment()
        self._hold(client.fileno(), host, port)
        return self.addresses.model_at(host, port)

    def passed_unread(self, host: str, port: int) -> None:
        """A simulated user's connection counts, and so does that of a tool that an audit runs."""
        is_counted = self._ownership.owner() in ("agent", "late", "user")
        if host and (is_counted or self._ownership.is_muted):
            self._also_unread.add((host, port))

    def note_older_children(self) -> None:
        """As a run begins. The agent may hand its work to a process that a fixture started."""
        self.has_other_child |= self.log is None and has_children()

    def unread(self) -> Unread | None:
        """What may have been a model call, though nothing shows that it was. Settle first."""
        with self._lock:
            reached = [*self._unplaced, *self._also_unread]
        places = [_place(*each) for each in reached if not self.addresses.is_harmless(*each)]
        has_child = self._io.started_process or self.has_other_child
        return all_unread([Unread(addresses=places, unwatched_child=has_child and not self.log)])

    def _hold(self, descriptor: int, host: str, port: int) -> None:
        if self._ownership.owner() in ("agent", "late"):
            self._unplaced.setdefault((host, port), []).append(clock.now_ns())
        else:
            self.passed_unread(host, port)
        if self._watch:
            self._watch.held.append(
                Connected(
                    at_ns=clock.now_ns(),
                    pid=os.getpid(),
                    descriptor=descriptor,
                    identity=identity_of(descriptor),
                    host=host,
                    port=port,
                )
            )

    def know(self, pid: int, identity: int, port: int) -> None:
        """One connection that is accounted for already."""
        self._known[pid, identity, port] += 1

    def begin_run(self) -> None:
        """Call once all that happened before the run has been settled."""
        self.renew_rules()
        with self._lock:
            if isinstance(self._watch, Sampler):
                self._pending += self._watch.sample()
                if not self._is_sampling:
                    self._is_sampling = True
                    _thread.start_new_thread(self._keep_sampling, ())
            # The agent needs no new connection to use one of these.
            for each in self._watch.still_open() if self._watch else ():
                self._unplaced.setdefault((each.host, each.port), []).append(None)

    def collect(self) -> None:
        """Call before the children's notes are read: each writes its note before it connects."""
        with self._lock:
            if isinstance(self._watch, Sampler):
                if self._at_work(self._watch.sampled_ns):
                    self._pending += self._watch.sample()
            elif self._watch:
                self._read_log(self._watch)

    def settle(self) -> None:
        """Turn what was collected into evidence."""
        with self._lock:
            pending, self._pending = self._pending, []
            if pending or self._unplaced:
                self.addresses.read_environment()
            for each in pending:
                if not (self._was_read(each) or each.session in self.other_sessions):
                    self._take(each)
            for address in list(self._unplaced):
                if model := self.addresses.model_at(*address):
                    self._io.model_contacts += [(at, model) for at in self._unplaced.pop(address)]
                    if self._offline:
                        self._offline.refuse(f"A connection went to the model at {model}")
            if self._offline and self._offline.has_no_reply:
                self._refuse_reaching_out(self._offline)

    def close(self) -> None:
        self._closed.set()
        if isinstance(self._watch, KernelLog):
            self._watch.set_rules(Rules())

    def hear(self, event: Event) -> None:
        if isinstance(event, Started):
            self.programs.append(event)
            self.addresses.saw_command(event.arguments)
        elif isinstance(event, KeptIn):
            self.kept_in[f"{event.host}:{event.port}" if event.port else event.host] = None
        else:
            self._pending.append(event)

    def _read_log(self, log: KernelLog) -> None:
        for event in log.events():
            self.hear(event)
            if isinstance(event, Started) and event.is_setuid and log.breaks_setuid:
                message = (
                    f"The trial started {event.path}, a setuid program, which cannot gain its "
                    f"rights while Kensa watches connections. To run it, {_TURN_OFF}."
                )
                self._add_fault(Fault(kind="setup", code="setuid_program", message=message))
        if not log.is_alive():
            message = (
                "The trial lost touch with the supervisor that logs its connections, as it does "
                f"if the agent closes descriptors that it did not open. If so, {_TURN_OFF}."
            )
            self._add_fault(Fault(kind="setup", code="supervisor_lost", message=message))

    def _keep_sampling(self) -> None:
        while not self._closed.wait(_SAMPLE_S):
            self.collect()

    def _was_read(self, connection: Connected) -> bool:
        key = (connection.pid, connection.identity, connection.port)
        if self._known[key] and not connection.is_refused:
            self._known[key] -= 1
            return True
        periods = reversed(self._sent.get((connection.thread, connection.port), ()))
        return any(began <= connection.at_ns <= ended for began, ended in periods)

    def _take(self, connection: Connected) -> None:
        host, port, at_ns = connection.host, connection.port, connection.at_ns
        where = _place(host, port)
        if connection.is_refused and self._offline:
            if model := self.addresses.model_at(host, port):
                self._offline.refuse(f"A connection went to the model at {model}")
            else:
                self._io.note(f"connected to {where}", is_remote=True)
            return
        if self.addresses.is_harmless(host, port):
            return
        is_timed = isinstance(self._watch, KernelLog)
        if port and self._watch:
            self._watch.held.append(connection)
        if self._at_work(at_ns):
            self._io.note(f"connected to {where}", is_remote=bool(port))
        elif is_timed and not self._is_late(connection):
            return
        if port:
            self._unplaced.setdefault((host, port), []).append(at_ns if is_timed else None)
        else:
            self._also_unread.add((host, port))

    def _at_work(self, at_ns: int) -> bool:
        return any(
            run.covers(at_ns) and (bool(run.deferred) or at_ns <= (run.returned_ns or at_ns))
            for run in self._ownership.runs
        )

    def _is_late(self, connection: Connected) -> bool:
        """Whether a child of the agent's may have made it, after case.run had returned."""
        runs = self._ownership.runs
        is_after = bool(runs) and connection.at_ns > runs[0].start_ns
        return is_after and self._io.started_process and connection.pid != os.getpid()

    def _refuse_reaching_out(self, offline: Offline) -> None:
        # Only the kernel can show that a child kept to itself.
        is_unseen = self._io.started_process and not isinstance(self._watch, KernelLog)
        if did := self._io.remote or ("started a process" if is_unseen else None):
            offline.refuse(f"The recording holds no reply to the agent, and the agent {did}")


def _place(host: str, port: int) -> str:
    if not port:
        return host or "an address that Kensa may not read"
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
