"""One event loop for the process: a module's async client is tied to the loop that first ran it."""

import asyncio
import atexit
import contextvars
import os
import threading
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""By process id: a forked child must neither use its parent's loop nor close it."""
_in_use = threading.Lock()


def is_loop_running() -> bool:
    return asyncio._get_running_loop() is not None


def run_to_completion(awaitable: Awaitable[T]) -> T:
    __tracebackhide__ = True

    async def wait() -> T:
        __tracebackhide__ = True
        return await awaitable

    if not _in_use.acquire(blocking=False):  # The test runs cases in several threads.
        return asyncio.run(wait())
    try:
        loop = _loops.get(os.getpid()) or _new_loop()
        task = loop.create_task(wait(), context=contextvars.copy_context())
        try:
            return loop.run_until_complete(task)
        finally:
            task.cancel()  # If a timeout interrupted it, it must not resume in the next trial.
    finally:
        _in_use.release()


def _new_loop() -> asyncio.AbstractEventLoop:
    loop = _loops[os.getpid()] = asyncio.new_event_loop()
    atexit.register(_close)
    return loop


def _close() -> None:
    if (loop := _loops.pop(os.getpid(), None)) and not loop.is_running():
        loop.close()
