"""A trial's view of its own and its descendants' connections: the kernel's log, or samples."""

import contextlib
import os
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from kensa.core import clock
from kensa.process import seccomp
from kensa.process.supervisor import ADDRESS_VARIABLE, Connected, Event, Lines, Order, Rules, Vouch

_CALL_S = 5.0


class KernelLog:
    """One for the life of a process, since a filter cannot be removed."""

    def __init__(self) -> None:
        """Raises OSError if the kernel or the supervisor cannot be had."""
        if sys.platform != "linux" or not (name := os.environ.get(ADDRESS_VARIABLE)):
            raise OSError("There is no supervisor.")
        # The plain class, as the user's conftest.py may have put a guard in its place.
        door = socket.SocketType(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with contextlib.ExitStack() as undo:
            undo.callback(door.close)
            door.settimeout(_CALL_S)
            door.connect(f"\0{name}")
            self._orders = Lines(seccomp.memory_file(), Order)
            undo.callback(os.close, self._orders.descriptor)
            self._events = Lines(seccomp.memory_file(), Event)
            undo.callback(os.close, self._events.descriptor)
            listener, self.breaks_setuid = seccomp.install()
            try:
                descriptors = [listener, self._orders.descriptor, self._events.descriptor]
                socket.send_fds(door, [b"."], descriptors)  # type: ignore[arg-type]
            finally:
                os.close(listener)  # With a copy here, a dead supervisor would be waited for.
            undo.pop_all()
        door.setblocking(False)
        self._door = door
        self._door_identity = identity_of(door.fileno())
        self._rules = Rules()
        self.held: list[Connected] = []
        """Connections that no adapter read and that may still be open, from any trial."""

    def set_rules(self, rules: Rules) -> None:
        if rules != self._rules:
            self._rules = rules
            self.order(rules)

    def vouch(self, descriptor: int) -> None:
        self.order(Vouch(threading.get_native_id(), descriptor))

    def events(self) -> list[Event]:
        """Those that are new."""
        read = self._events.read() if self._has_descriptors() else []
        return [replace(each, at_ns=each.at_ns + clock.EPOCH_NS) for each in read]

    def is_alive(self) -> bool:
        try:
            if self._has_descriptors():
                self._door.recv(1)  # Nothing is ever sent, so this returns only at the end.
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def _has_descriptors(self) -> bool:
        try:
            return identity_of(self._door.fileno()) == self._door_identity
        except OSError:
            return False

    def still_open(self) -> list[Connected]:
        self.held = [each for each in self.held if _is_open(each)]
        return self.held

    def order(self, order: Order) -> None:
        if self.is_alive():  # If the agent closed every descriptor, ours may now be its files.
            self._orders.append(order)


def identity_of(descriptor: int, pid: int | str = "self") -> int:
    """As `Connected` gives it. psutil knows no descriptors on Windows."""
    if sys.platform == "linux":
        is_own = pid == "self"
        return (os.fstat(descriptor) if is_own else os.stat(f"/proc/{pid}/fd/{descriptor}")).st_ino
    return -1 if sys.platform == "win32" else descriptor


def _is_open(connection: Connected) -> bool:
    try:
        link = os.readlink(f"/proc/{connection.pid}/fd/{connection.descriptor}")
    except OSError:
        return False
    return link == f"socket:[{connection.identity}]"


class Sampler:
    """What psutil shows. It misses a connection that opens and closes between two samples."""

    def __init__(self) -> None:
        self.sampled_ns = 0
        self.held: list[Connected] = []
        self._open: dict[tuple[Any, Any], int] = {}

    def sample(self) -> list[Connected]:
        """Those that are new. Each has the time of the sample before, after which it was made."""
        since_ns, self.sampled_ns = self.sampled_ns, clock.now_ns()
        before, self._open, found = self._open, {}, []
        for pid, each in _outgoing():
            if (ends := (each.laddr, each.raddr)) not in self._open:
                with contextlib.suppress(OSError):  # It has just been closed.
                    identity = self._open[ends] = identity_of(each.fd, pid)
                    host, port = each.raddr
                    session = 0 if sys.platform == "win32" else os.getsid(pid)
                    new = Connected(
                        at_ns=since_ns,
                        pid=pid,
                        identity=identity,
                        host=host,
                        port=port,
                        session=session,
                    )
                    found += [] if ends in before else [new]
        return found

    def still_open(self) -> list[Connected]:
        """As of the last sample."""
        identities = set(self._open.values())
        self.held = [each for each in self.held if each.identity in identities]
        return self.held


def has_children() -> bool:
    import psutil

    return bool(psutil.Process().children())


def _outgoing() -> Iterator[tuple[int, Any]]:
    import psutil

    own = psutil.Process()
    sockets = []
    for process in (own, *own.children(recursive=True)):
        with contextlib.suppress(psutil.Error, OSError):
            sockets += [(process.pid, each) for each in process.net_connections("tcp")]
    served = {each.laddr.port for _, each in sockets if each.status == psutil.CONN_LISTEN}
    return ((pid, each) for pid, each in sockets if each.raddr and each.laddr.port not in served)


def warm() -> None:
    """Does in the host what need not be done in each of its forks."""
    for kind in (Order, Event):
        Lines(-1, kind)
    with contextlib.suppress(OSError):
        seccomp.warm()


def watch() -> KernelLog | Sampler:
    """Call it in a trial's process, before that starts any thread or child."""
    try:
        return KernelLog()
    except OSError:
        return Sampler()
