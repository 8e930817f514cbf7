"""Follows work that outlasts the harness: what it hands back undone, and what it leaves running.

Nothing here wraps or consumes the user's values.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import inspect
import io
import itertools
import os
import subprocess
import sys
import threading
import traceback
from collections.abc import AsyncIterable, Callable, Iterator
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from kensa.capture import patches
from kensa.capture.child_startup.kensa_swapping import real_code
from kensa.capture.helpers import RECORDED_AS
from kensa.capture.patches import Args, Kwargs, Wrapper
from kensa.capture.threads import PoolJob
from kensa.core import clock
from kensa.traces.agent_call import AgentCall
from kensa.trial.project_files import is_own_file
from kensa.trial.tool_objects import functions_named_from

# A reply holds its stream near the top. This keeps a huge result from being searched.
_SEARCHED_VALUES = 100
_STEPS = ("__next__", "__anext__", "__iter__", "__aiter__")
_ENTRIES = ("__enter__", "__exit__", "__aenter__", "__aexit__")

_followed: dict[int, "_Object"] = {}
_patched: set[tuple[type, str]] = set()
# Long enough for a Python child to start. Paid only by an agent that leaves work behind.
GRACE_S = 1.0
# Daemon threads and tasks are mostly services that never end.
SERVICE_GRACE_S = 0.25

_POLL_S = 0.01
_WAITING_FILES = ("threading.py", "selectors.py")
_IDLE_THREADS = ("AnyIO worker thread", "Otel", "QueueFeederThread")


def follow(run: AgentCall, result: Any) -> None:
    kind = type(result)
    if isinstance(result, GeneratorType | AsyncGeneratorType):
        run.deferred.append(_Generator(result))
    elif isinstance(result, concurrent.futures.Future):
        run.deferred.append(_Future(result))
    elif kind.__module__ == "contextlib" and hasattr(result, "gen"):
        run.deferred.append(_Generator(result.gen, works_while_suspended=True))
    elif _needs_no_following(result):
        return
    elif isinstance(result, Iterator | AsyncIterable):
        _follow_object(run, result, _STEPS)
    elif kind.__name__.endswith("Manager") and any(hasattr(kind, name) for name in _ENTRIES):
        _follow_object(run, result, _ENTRIES)
    else:
        held = itertools.islice(_held_by(result), _SEARCHED_VALUES)
        run.deferred += [
            _Generator(each) for each in held if type(each) in (GeneratorType, AsyncGeneratorType)
        ]
        steps = getattr(kind, "__iter__", None)
        if inspect.isgeneratorfunction(steps) and not steps.__module__.startswith("pydantic"):
            _follow_object(run, result, _STEPS, is_optional=True)


def forget_followed() -> None:
    _followed.clear()


def raised_in_deferred(run: AgentCall, error: BaseException) -> bool:
    codes = {each.code for each in run.deferred if isinstance(each, _Generator)}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def _needs_no_following(result: Any) -> bool:
    kind = type(result)
    # The span of an SDK's stream stays open until it has been read.
    is_sdk = kind.__module__.partition(".")[0] in ("openai", "anthropic")
    return (
        (is_sdk and kind.__name__.endswith("Stream"))
        or isinstance(result, io.IOBase)
        or kind.__module__ == "unittest.mock"
        or kind in _plain_iterators()
    )


@functools.cache
def _plain_iterators() -> set[type]:
    samples: list[Any] = [[], (), "", "é", b"", {}, set(), range(0)]
    return {type(iter(each)) for each in samples}


def _held_by(result: Any) -> Iterator[Any]:
    if isinstance(result, list | tuple):
        return iter(result)
    if isinstance(result, dict):
        return iter(result.values())
    fields = getattr(result, "__dict__", {})
    return (value for name, value in list(fields.items()) if not name.startswith("_"))


class _Generator:
    def __init__(self, generator: Any, *, works_while_suspended: bool = False) -> None:
        self._generator = generator
        self._prefix = "gi_" if isinstance(generator, GeneratorType) else "ag_"
        self._works_while_suspended = works_while_suspended
        self._first_step = self._read("frame") and self._read("frame").f_lasti
        self.code = self._read("code")

    @property
    def is_working(self) -> bool:
        if self._works_while_suspended and (frame := self._read("frame")):
            return bool(frame.f_lasti != self._first_step)
        return bool(self._read("running")) and not self.is_done

    @property
    def is_done(self) -> bool:
        return self._read("frame") is None

    def _read(self, name: str) -> Any:
        return getattr(self._generator, self._prefix + name)


class _Future:
    is_working = False

    def __init__(self, future: concurrent.futures.Future[Any]) -> None:
        self._future = future

    @property
    def is_done(self) -> bool:
        return self._future.done()


class _Object:
    """An iterator or a stream's manager, seen through its class's patched methods."""

    def __init__(self, run: AgentCall, followed: object) -> None:
        self.run = run
        self.followed = followed
        self.depth = 0
        self.is_done = False

    @property
    def is_working(self) -> bool:
        return self.depth > 0

    @contextlib.contextmanager
    def calling(self, method: str) -> Iterator[None]:
        self.depth += 1
        try:
            yield
        except BaseException as error:
            self.is_done = True
            if not isinstance(error, StopIteration | StopAsyncIteration):
                self.run.error = error
            raise
        else:
            if method.endswith("enter__"):
                self.depth += 1  # The agent's stream is read in the body of the `with`.
        finally:
            self.depth -= 1
            if method.endswith("exit__"):
                self.depth, self.is_done = 0, True

    def handed(self, method: str, result: Any) -> Any:
        if method.endswith("iter__") and result is not self.followed:
            follow(self.run, result)
            self.run.reopen()
            self.is_done = True
        return result


def _follow_object(
    run: AgentCall, result: Any, methods: tuple[str, ...], *, is_optional: bool = False
) -> None:
    kind = type(result)
    try:
        for name in methods:
            if hasattr(kind, name) and (kind, name) not in _patched:
                patches.wrap(kind, name, functools.partial(_report, name))
                _patched.add((kind, name))
    except TypeError:  # A type written in C, such as `map`.
        run.unobservable = kind.__name__
        return
    _followed[id(result)] = followed = _Object(run, result)
    if not is_optional:
        run.deferred.append(followed)


def _report(name: str, wrapped: Wrapper, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    async def awaiting(followed: _Object) -> Any:
        with followed.calling(name):
            return await wrapped(*args, **kwargs)

    if (followed := _followed.get(id(instance))) is None:
        return wrapped(*args, **kwargs)
    if name in ("__anext__", "__aenter__", "__aexit__"):
        return awaiting(followed)
    with followed.calling(name):
        return followed.handed(name, wrapped(*args, **kwargs))


def wait_for(leftovers: list[Any], *, until: Callable[[], object]) -> str | None:
    """Returns the name of some work that should have ended by now, and has not."""
    started = clock.monotonic()
    running: list[Any] = []
    seen = 0
    while True:
        fresh = leftovers[seen:]
        seen += len(fresh)
        waited_s = clock.monotonic() - started
        running = [
            work
            for work in (*running, *fresh)
            if is_running(work) and (waited_s < SERVICE_GRACE_S or not _is_service(work))
        ]
        if (not running and seen == len(leftovers)) or until():
            return None
        if running and waited_s >= GRACE_S:
            return next(filter(None, map(_name, running)), None)
        _pause(running)


def still_to_act(leftovers: list[Any]) -> str | None:
    """Names work that is bound to do more, unlike a library's service or a worker with no job."""
    return next((_name(work) for work in leftovers if is_running(work) and _has_job(work)), None)


def _has_job(work: Any) -> bool:
    if isinstance(work, concurrent.futures.Future | PoolJob):
        return True
    if isinstance(work, threading.Timer):
        return not (work.daemon and _is_upkeep(work))
    if not isinstance(work, threading.Thread) or work.daemon:
        return False
    top = sys._current_frames().get(work.ident or 0)
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(top)] if top else []
    return any(map(is_own_file, files)) and os.path.basename(files[0]) not in _WAITING_FILES


def _is_upkeep(timer: threading.Timer) -> bool:
    """Whether it is a library's timer or one that repeats, and its code names no tool."""
    reached = functions_named_from([timer.function, *timer.args, *timer.kwargs.values()])
    if any(real_code(f.__code__) is not f.__code__ or RECORDED_AS in vars(f) for f in reached):
        return False
    own = [each.__code__ for each in reached if is_own_file(each.__code__.co_filename)]
    repeats = type(timer).run is not threading.Timer.run or any("Timer" in c.co_names for c in own)
    return repeats or not own


def is_running(work: Any) -> bool:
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
    return "a job in a pool" if isinstance(work, concurrent.futures.Future | PoolJob) else None


def _pause(running: list[Any]) -> None:
    loops = {work.get_loop() for work in running if isinstance(work, asyncio.Task)}
    stopped = [loop for loop in loops if not loop.is_running()]
    if stopped and asyncio._get_running_loop() is None:
        # A timer of the loop's would never ring under a frozen clock.
        stopped[0].run_until_complete(asyncio.sleep(0))
    clock.sleep(_POLL_S)
