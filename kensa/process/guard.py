"""A parent for each host, which ends all that the host started, and nothing else.

When a host is killed, its orphans go to the nearest ancestor that adopts them. In the runner they
could not be told from the processes of another run, or of the program that called it.
The guard also houses the supervisor of the trials' connections.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from typing import TYPE_CHECKING, NoReturn

from kensa.process import platform, scratch

if TYPE_CHECKING:
    from kensa.process.supervisor import Screen

GUARDED = "_KENSA_GUARDED"
"""Set for a process that is to put a guard above itself: its seconds from TERM to KILL."""
STACK_DUMP_S = 1.0
"""For a host to write its stack."""


def stand_guard(screen: "Screen") -> None:
    """Returns in a child, while the process that was started stays behind."""
    if not (grace_s := os.environ.pop(GUARDED, None)) or sys.platform != "linux":
        return
    # Late, since the runner imports this module before it can start a host.
    from kensa.process import supervisor

    signals = {signal.SIGCHLD, signal.SIGTERM, signal.SIGUSR1, signal.SIGALRM}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If ignored, no exit could be waited for.
    platform.adopt_orphans()
    platform.die_with_parent(tidily=True)
    door, mark = supervisor.open_door(), scratch.new_mark()
    if not (host := os.fork()):
        if door:
            door.close()
        os.setsid()
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return
    os.close(0)
    os.close(1)
    if door:
        threading.Thread(target=supervisor.supervise, args=(door, screen), daemon=True).start()
    asked = False
    while (code := dict(platform.reap((), platform.OWN_THREAD_ONLY)).get(host)) is None:
        received = signal.sigwait(signals)
        if received == signal.SIGTERM and not asked:
            asked = True
            os.kill(host, signal.SIGTERM)
            signal.setitimer(signal.ITIMER_REAL, float(grace_s))
        elif received in (signal.SIGUSR1, signal.SIGALRM):
            os.kill(host, signal.SIGKILL)
    platform.kill_descendants()
    scratch.remove_marked(mark)
    _exit_like_the_host(code)


def end_tree(process: "subprocess.Popen[bytes]") -> None:
    """End a guarded process at once, with all that it started."""
    if sys.platform == "linux":
        process.send_signal(signal.SIGUSR1)
    elif process.poll() is None:
        platform.kill_descendants(process.pid)
        process.kill()


def _exit_like_the_host(code: int) -> NoReturn:
    if code < 0 and sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        os.kill(os.getpid(), -code)
    os._exit(code)
