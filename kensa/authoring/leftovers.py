"""Gives the threads, tasks and processes that an agent left running a moment to show themselves."""

import asyncio
import concurrent.futures
import contextlib
import subprocess
import threading
import time
from collections.abc import Callable
from typing import Any

# Long enough for a Python child to start. Paid only by an agent that leaves work behind.
GRACE_S = 1.0
# Daemon threads and tasks are mostly services that never end.
SERVICE_GRACE_S = 0.25

_POLL_S = 0.01
_IDLE_THREADS = ("AnyIO worker thread", "Otel", "QueueFeederThread")


def wait_for(leftovers: list[Any], *, until: Callable[[], object]) -> str | None:
    """Returns the name of some work that should have ended by now, and has not."""
    started = time.monotonic()
    running: list[Any] = []
    seen = 0
    while True:
        fresh = leftovers[seen:]
        seen += len(fresh)
        waited_s = time.monotonic() - started
        running = [
            work
            for work in (*running, *fresh)
            if _is_running(work) and (waited_s < SERVICE_GRACE_S or not _is_service(work))
        ]
        if (not running and seen == len(leftovers)) or until():
            return None
        if running and waited_s >= GRACE_S:
            return next(filter(None, map(_name, running)), None)
        _pause(running)


def _is_running(work: Any) -> bool:
    if isinstance(work, asyncio.Task):
        return not work.done() and not work.get_loop().is_closed()
    if isinstance(work, concurrent.futures.Future):
        return not work.done()
    if isinstance(work, subprocess.Popen):
        return work.poll() is None
    if isinstance(work, threading.Thread) and work.name.startswith(_IDLE_THREADS):
        return False
    with contextlib.suppress(ValueError):  # A process object that was closed.
        return bool(work.is_alive())
    return False


def _is_service(work: Any) -> bool:
    return isinstance(work, asyncio.Task) or getattr(work, "daemon", False)


def _name(work: Any) -> str | None:
    """None for a process, which is most often a server that the agent keeps."""
    if isinstance(work, threading.Thread):
        return f"the thread {work.name!r}"
    return "a job in a pool" if isinstance(work, concurrent.futures.Future) else None


def _pause(running: list[Any]) -> None:
    loops = {work.get_loop() for work in running if isinstance(work, asyncio.Task)}
    stopped = [loop for loop in loops if not loop.is_running()]
    if stopped and asyncio._get_running_loop() is None:
        stopped[0].run_until_complete(asyncio.sleep(_POLL_S))
    else:
        time.sleep(_POLL_S)
