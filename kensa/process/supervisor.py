"""Answers the kernel for each trial's filter: logs connections and programs, and refuses some.

It is a thread of the host's guard, which is under no filter and runs none of the user's code. A
trial hands it a listener and two files in memory: one for the trial's orders, one for events. Each
side only appends to its file, so neither ever waits for the other.
"""

import contextlib
import errno
import functools
import os
import select
import socket
import stat
import struct
import sys
import threading
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from kensa.core import clock
from kensa.process import addresses, seccomp
from kensa.process.addresses import Endpoint
from kensa.process.commands import CommandPattern, program_name
from kensa.process.enclosures import Enclosure, lineage_of
from kensa.process.held_start import HeldStart

ADDRESS_VARIABLE = "_KENSA_SUPERVISOR"
OWN_PROGRAM = "kensa-own"
"""The first argument of a program that Kensa starts for itself. It is neither logged nor denied."""

# Claude Code runs its own program under these names, in place of the usual ones.
_CALLED_AS = {"ugrep": "grep", "bfs": "find", "rg": "rg", OWN_PROGRAM: OWN_PROGRAM}
_AT_FDCWD = -100
_MAX_PATH_BYTES = 4096
_MAX_ADDRESS_BYTES = 128
_decoder_for = functools.cache(msgspec.json.Decoder)


class Rules(msgspec.Struct, frozen=True, tag=True):
    """Which TCP connections to refuse. The latest rules replace the earlier."""

    refused: tuple[Endpoint, ...] = ()
    refused_if_public: tuple[Endpoint, ...] = ()
    """These names are looked up only for a connection to the internet."""
    refuses_all: bool = False
    spared: tuple[Endpoint, ...] = ()
    spared_ports: tuple[int, ...] = ()

    def refuses(self, host: str, port: int) -> bool:
        if port in self.spared_ports or addresses.find(host, port, self.spared):
            return False
        public = self.refused_if_public if addresses.is_public(host) else ()
        return self.refuses_all or bool(addresses.find(host, port, (*self.refused, *public)))


class Vouch(msgspec.Struct, frozen=True, tag=True):
    """The trial knows of this thread's next connection, which is neither logged nor refused."""

    thread: int
    descriptor: int


class Denied(msgspec.Struct, frozen=True, tag=True):
    """The programs that may not start. The latest order replaces the earlier."""

    commands: tuple[CommandPattern, ...] = ()


class Mocked(msgspec.Struct, frozen=True, tag=True):
    """What each Python that starts is to be told. The latest order replaces the earlier."""

    variable: str = ""
    """Empty if the trial has no use for mocks."""
    files: tuple[str, ...] = ()
    """Those of the mocked and watched functions."""
    project: str = ""


Screening = Literal["", "guarded", "refused", "apart"]
"""What came of a Python that would have had no guard. One that is apart cannot see the project."""


class Connected(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """An attempt at a connection, whether or not anything answered."""

    at_ns: int
    """In the file it leaves out the clock's epoch, which each process has its own of."""
    pid: int
    thread: int = 0
    descriptor: int = -1
    identity: int = 0
    """Tells its socket from others of the process. On Linux it is the inode."""
    host: str
    """An IP address or a local socket's path. Empty if the process would not show it."""
    port: int = 0
    is_refused: bool = False
    session: int = 0


class KeptIn(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """A connection that an enclosure does not allow."""

    at_ns: int
    host: str
    port: int


class Started(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """An attempt to start a program that exists."""

    at_ns: int
    pid: int
    path: str
    is_setuid: bool = False
    arguments: tuple[str, ...] = ()
    """The first is the program's name. There are none if the process would not show them."""
    root: int = 0
    """That of its enclosure, or else the trial's process. An orphan outside one has none."""
    lineage: tuple[int, ...] = ()
    """This process, and then each that it descends from below the root."""
    is_denied: bool = False
    screening: Screening = ""


Event = Connected | KeptIn | Started
Order = Rules | Vouch | Denied | Mocked | Enclosure
Screen = Callable[[Started, HeldStart, Mocked], Screening]


class Lines:
    """A file that one process appends records to, and another follows."""

    def __init__(self, descriptor: int, kind: Any) -> None:
        self.descriptor = descriptor
        self._decoder = _decoder_for(kind)
        self._offset = 0
        self._lock = threading.RLock()

    def append(self, record: msgspec.Struct) -> None:
        with self._lock:
            os.write(self.descriptor, msgspec.json.encode(record) + b"\n")

    def read(self) -> list[Any]:
        with self._lock:
            if not (size := os.fstat(self.descriptor).st_size - self._offset):
                return []
            data = os.pread(self.descriptor, size, self._offset)
            whole = data[: data.rfind(b"\n") + 1]
            self._offset += len(whole)
            return self._decoder.decode_lines(whole)


def open_door() -> socket.socket | None:
    """Where trials will hand in their listeners. Its address goes down in the environment."""
    os.environ.pop(ADDRESS_VARIABLE, None)
    name = f"kensa-{os.urandom(12).hex()}"
    try:
        door = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        door.bind(f"\0{name}")
        door.listen(socket.SOMAXCONN)
    except OSError:
        return None
    os.environ[ADDRESS_VARIABLE] = name
    return door


def supervise(door: socket.socket, screen: Screen) -> None:
    """Serve every trial that calls, each from a thread, so that none holds up another."""
    if sys.platform == "linux":
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with contextlib.suppress(OSError, ValueError):  # Each trial takes four descriptors.
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with door:  # If this fails, later trials find no door, and do without.
        while True:
            threading.Thread(target=_serve, args=(door.accept()[0], screen), daemon=True).start()


def _serve(caller: socket.socket, screen: Screen) -> None:
    """However it ends, the listener is closed, and calls then fail in place of waiting."""
    with caller, contextlib.ExitStack() as stack:
        if sys.platform != "linux":
            return
        pid, uid, _ = struct.unpack(
            "3i", caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
        descriptors = socket.recv_fds(caller, 1, 3)[1] if os.geteuid() in (0, uid) else []
        for descriptor in descriptors:
            stack.callback(os.close, descriptor)
        if len(descriptors) == 3:
            Supervisor(pid, *descriptors).serve(screen)


class Supervisor:
    def __init__(self, trial: int, listener: int, orders: int, events: int) -> None:
        self._trial = trial
        self._listener = listener
        self._orders = Lines(orders, Order)
        self._events = Lines(events, Event)
        self._rules = Rules()
        self._vouched: dict[int, int] = {}
        self._denied = Denied()
        self._mocked = Mocked()
        self._enclosures: dict[int, Enclosure] = {}

    def serve(self, screen: Screen | None = None) -> None:
        waiting = select.poll()
        waiting.register(self._listener, select.POLLIN)
        while waiting.poll()[0][1] & select.POLLIN:
            try:
                call = seccomp.receive(self._listener)
            except (FileNotFoundError, InterruptedError):  # The caller has gone.
                continue
            for order in self._orders.read():
                if isinstance(order, Rules):
                    self._rules = order
                elif isinstance(order, Denied):
                    self._denied = order
                elif isinstance(order, Mocked):
                    self._mocked = order
                elif isinstance(order, Enclosure):
                    self._enclosures[order.root] = order
                else:
                    self._vouched[order.thread] = order.descriptor
            # Each event is logged first, so that the trial cannot see a call's effect before it.
            if call.call == "connect":
                self._answer_connect(call)
            else:
                self._answer_start(call, screen)

    def _answer_connect(self, call: seccomp.Notification) -> None:
        if event := self._connected(call):
            self._events.append(event)
        is_refused = event is not None and (isinstance(event, KeptIn) or event.is_refused)
        seccomp.answer(self._listener, call, errno.ECONNREFUSED * is_refused)

    def _answer_start(self, call: seccomp.Notification, screen: Screen | None) -> None:
        held, screening = HeldStart(self._listener, call), ""
        if event := self._started(call):
            # An enclosure's processes work on a copy of the project.
            is_own = event.root not in self._enclosures
            if screen and self._mocked.variable and is_own and not event.is_denied:
                with contextlib.suppress(OSError, ValueError, OverflowError):  # Its caller is gone.
                    screening = screen(event, held, self._mocked)
            self._events.append(msgspec.structs.replace(event, screening=screening))
        held.release(is_refused=screening == "refused" or bool(event and event.is_denied))

    def _connected(self, call: seccomp.Notification) -> Connected | KeptIn | None:
        descriptor = call.arguments[0] & 0xFFFFFFFF
        if self._vouched.pop(call.thread, None) == descriptor:
            return None
        at_ns, path = _now_ns(), f"/proc/{call.thread}/fd/{descriptor}"
        try:
            # A datagram socket's `connect` sends nothing. glibc makes one for each address of a
            # name that it looks up, to sort them.
            if sys.platform == "linux" and os.getxattr(path, "system.sockprotoname")[:3] == b"UDP":
                return None
            size = min(call.arguments[2] & 0xFFFFFFFF, _MAX_ADDRESS_BYTES)
            peer = _peer(seccomp.read_memory(call.thread, call.arguments[1], size))
            inode, pid = os.stat(path).st_ino, _process_of(call.thread)
            session = os.getsid(pid)
        except PermissionError:
            return Connected(at_ns=at_ns, pid=call.thread, host="")
        except (OSError, ValueError, OverflowError, struct.error):
            return None  # The caller has gone, or the kernel will refuse its arguments.
        if peer is None:
            return None
        enclosure = self._enclosures.get(lineage_of(pid, self._enclosures)[0])
        if enclosure and not enclosure.allows(*peer):
            return KeptIn(at_ns=at_ns, host=peer[0], port=peer[1])
        return Connected(
            at_ns=at_ns,
            pid=pid,
            thread=call.thread,
            descriptor=descriptor,
            identity=inode,
            host=peer[0],
            port=peer[1],
            is_refused=bool(peer[1]) and self._rules.refuses(*peer),
            session=session,
        )

    def _started(self, call: seccomp.Notification) -> Started | None:
        try:
            pid = _process_of(call.thread)
            found = _program_of(call)
        except (OSError, ValueError, OverflowError):
            return None
        path, is_setuid, arguments = found or ("", False, ())
        if arguments[:1] == (OWN_PROGRAM,):
            return None
        root, lineage = lineage_of(pid, {self._trial, *self._enclosures})
        return Started(
            at_ns=_now_ns(),
            pid=pid,
            path=path,
            is_setuid=is_setuid,
            arguments=arguments,
            root=root,
            lineage=lineage,
            # What cannot be read may be a denied command.
            is_denied=any(not found or each.matches(arguments) for each in self._denied.commands),
        )


def _peer(address: bytes) -> Endpoint | None:
    (family,) = struct.unpack_from("H", address)
    if family == socket.AF_UNIX:
        name = b"@" + address[3:] if address[2:3] == b"\0" else address[2:]
        return name.partition(b"\0")[0].decode("utf-8", "replace"), 0
    if family in (socket.AF_INET, socket.AF_INET6):
        packed = address[4:8] if family == socket.AF_INET else address[8:24]
        return socket.inet_ntop(family, packed), int.from_bytes(address[2:4])
    return None


def _program_of(call: seccomp.Notification) -> tuple[str, bool, tuple[str, ...]] | None:
    """Its path, whether it is setuid, and its arguments. None if the caller hides its memory."""
    folder, pointer, listed = (
        call.arguments[:3] if call.call == "execveat" else (_AT_FDCWD, *call.arguments[:2])
    )
    folder &= 0xFFFFFFFF
    base = "cwd" if folder == _AT_FDCWD & 0xFFFFFFFF else f"fd/{folder}"
    try:
        name = seccomp.read_memory(call.thread, pointer, _MAX_PATH_BYTES).partition(b"\0")[0]
    except PermissionError:
        return None
    own = f"/proc/{call.thread}/".encode()
    given = name.replace(b"/proc/self/", own).replace(b"/dev/fd/", own + b"fd/")
    path = os.path.join(own + base.encode(), given).rstrip(b"/")
    file = os.stat(path)
    texts = [name, os.path.realpath(path), *seccomp.read_texts(call.thread, listed)]
    asked, real, *arguments = (each.decode("utf-8", "replace") for each in texts)
    # A caller may put anything first, such as `-bash`.
    own_name = program_name(asked if given == name and name else real)
    arguments[:1] = [_CALLED_AS.get(arguments[0] if arguments else "", own_name)]
    return real, bool(file.st_mode & stat.S_ISUID and file.st_uid != os.geteuid()), tuple(arguments)


def _process_of(thread: int) -> int:
    with open(f"/proc/{thread}/status", "rb") as status:
        return int(status.read().partition(b"\nTgid:")[2].partition(b"\n")[0])


def _now_ns() -> int:
    return clock.now_ns() - clock.EPOCH_NS
