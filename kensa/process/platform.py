"""Every call that differs between Linux, macOS and Windows."""

import contextlib
import faulthandler
import functools
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

if sys.platform != "win32":
    import fcntl

# On macOS, looking up a proxy crashes a forked child.
CAN_FORK = sys.platform == "linux"

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

OWN_THREAD_ONLY = 0x20000000
"""For `waitpid` on Linux: leave alone the processes that other threads have started or trace."""


@functools.cache
def _prctl() -> Callable[..., int]:
    import ctypes

    return ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: 0


def adopt_orphans() -> None:
    """Descendants stay ours when their parent exits, even those that left their session."""
    _prctl()(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent(*, tidily: bool) -> None:
    if sys.platform == "linux":
        _prctl()(_PR_SET_PDEATHSIG, int(signal.SIGTERM if tidily else signal.SIGKILL), 0, 0, 0)


def start_worker(
    output: IO[bytes],
    keep_open: Iterable[int] = (),
    environment: Mapping[str, str] | None = None,
    folder: Path | None = None,
) -> tuple[Any, int, int]:
    """Start a pytest worker out of Ctrl-C's reach. Gives it, and the pipes from it and to it."""
    from_worker, its_stdout = os.pipe()
    its_stdin, to_worker = os.pipe()
    process = subprocess.Popen(
        [sys.executable, "-u", "-m", "kensa.host"],
        stdin=its_stdin,
        stdout=its_stdout,
        stderr=output,
        env=environment,
        cwd=folder,
        pass_fds=tuple(keep_open),
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
    os.close(its_stdin)
    os.close(its_stdout)
    return process, from_worker, to_worker


def stop_group(pid: int, *, force: bool) -> None:
    if sys.platform == "win32":
        kill_descendants(pid)
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGTERM)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL if force else signal.SIGTERM)


def kill_descendants(pid: int | None = None) -> None:
    if pid is None and sys.platform == "linux" and not _has_children():
        return  # The usual case, and it spares importing psutil and reading every process.
    import psutil

    with contextlib.suppress(psutil.Error):
        # One may start another while it is being killed. The bound is for one that cannot be.
        for _ in range(10):
            if not (descendants := psutil.Process(pid).children(recursive=True)):
                return
            for process in descendants:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(descendants, timeout=0.3)


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def wake_on_exit() -> tuple[socket.socket, socket.socket]:
    """A pair whose first socket becomes readable when a child exits.

    A child's pipe is no such sign: its own children may hold that open.
    """
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    if sys.platform != "win32":
        signal.signal(signal.SIGCHLD, lambda *_: None)
    return reader, writer


def restore_signals(*, on_term: signal.Handlers) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, on_term)
    if sys.platform != "win32":
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def reap(spawned: Iterable[Any], flags: int = 0) -> Iterator[tuple[int, int]]:
    """The id and exit code of each child that has exited, adopted orphans included."""
    if sys.platform == "win32":
        yield from [(each.pid, each.returncode) for each in spawned if each.poll() is not None]
        return
    with contextlib.suppress(ChildProcessError):
        while (exited := os.waitpid(-1, os.WNOHANG | flags))[0]:
            yield exited[0], os.waitstatus_to_exitcode(exited[1])


def selectable(pipe: int) -> tuple[int, Callable[[], bytes]]:
    """Something to select on for a pipe, and how to read it. Windows selects only sockets."""
    if sys.platform != "win32":
        return pipe, functools.partial(os.read, pipe, 1 << 16)
    reader, writer = socket.socketpair()

    def copy() -> None:
        with writer, contextlib.suppress(OSError):
            while data := os.read(pipe, 1 << 16):
                writer.sendall(data)

    threading.Thread(target=copy, daemon=True).start()
    return reader.fileno(), functools.partial(reader.recv, 1 << 16)


def dump_stack_on_death(descriptor: int) -> None:
    faulthandler.enable(descriptor)
    if sys.platform != "win32":
        faulthandler.unregister(signal.SIGTERM)
        faulthandler.register(signal.SIGTERM, descriptor, chain=True)
        _spare_forks()


@functools.cache
def _spare_forks() -> None:
    """A pool ends its workers with TERM. Their stacks are not wanted, and a dump there can hang."""

    def undo() -> None:
        handler = signal.getsignal(signal.SIGTERM)
        was_set = faulthandler.unregister(signal.SIGTERM)  # type: ignore[func-returns-value]
        if was_set and handler is not None:
            signal.signal(signal.SIGTERM, handler)  # The agent may have set one since.

    if sys.platform != "win32":
        os.register_at_fork(after_in_child=undo)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    names = {each.value: each.name for each in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


def starved_s(pid: int | str = "self") -> float:
    """How long a process has been ready to run with no core free; 0 where that is not kept."""
    try:
        return int(read_start(f"/proc/{pid}/schedstat", 128).split()[1]) / 1e9
    except OSError:
        return 0.0


def is_computing(pid: int) -> bool:
    """False only for a process that is known to be waiting, and on Linux its descendants too."""
    if sys.platform == "linux":  # psutil takes ten times as long, and this is asked very often.
        with contextlib.suppress(OSError):
            return _state(pid) != b"S" or _has_running_child(pid)
        return True
    import psutil

    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_SLEEPING
    return True


def _state(pid: int) -> bytes:
    return read_start(f"/proc/{pid}/stat", 128).rpartition(b") ")[2][:1]


def _has_running_child(pid: int) -> bool:
    """Such as an MCP server that is still importing, while its trial waits for it."""
    with contextlib.suppress(OSError):  # One has ended, or the kernel does not list children.
        for thread in os.listdir(f"/proc/{pid}/task"):
            for child in map(int, read_start(f"/proc/{pid}/task/{thread}/children", 4096).split()):
                if _state(child) == b"R" or _has_running_child(child):
                    return True
    return False


def read_start(path: str, size: int) -> bytes:
    """In three system calls, where a file object makes seven."""
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def free_memory_bytes() -> int:
    import psutil

    free = psutil.virtual_memory().available
    group = Path("/sys/fs/cgroup")
    with contextlib.suppress(OSError, ValueError):  # A container's limit; "max" if it has none.
        limit = int((group / "memory.max").read_text())
        used = int((group / "memory.stat").read_text().split()[1])
        free = min(free, limit - used)
    return free


def try_lock(descriptor: int) -> bool:
    """Hold a file until this process ends, however it ends. False if another holds it."""
    if sys.platform != "win32":
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def open_descriptors() -> Iterator[tuple[int, str, bool]]:
    """On Linux, each descriptor with what it names and whether it can be read."""
    if sys.platform == "linux":
        for name in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                mode = fcntl.fcntl(int(name), fcntl.F_GETFL) & os.O_ACCMODE
                yield int(name), os.readlink(f"/proc/self/fd/{name}"), mode != os.O_WRONLY


@contextlib.contextmanager
def alarm(after_s: float, ring: Callable[[], None]) -> Iterator[None]:
    """Interrupt the main thread, where the platform can and no one else has set an alarm."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if sys.platform == "win32" or not on_main_thread or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return
    previous = signal.signal(signal.SIGALRM, lambda *_: ring())
    signal.setitimer(signal.ITIMER_REAL, after_s)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def free_range(descriptor: int, start: int, end: int) -> None:
    """Give the disk back the whole pages of that part of a file. Raises OSError where it cannot."""
    import mmap

    if sys.platform != "linux":
        raise OSError("Only Linux frees part of a file.")
    start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
    with mmap.mmap(descriptor, end - start, offset=start) as pages:
        pages.madvise(mmap.MADV_REMOVE)


def read_at(descriptor: int, offset: int, size: int) -> bytes:
    """Without the file's position, where possible: a child that shares it moves it as it writes."""
    if hasattr(os, "pread"):
        return os.pread(descriptor, size, offset)
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, size)
