"""Keeps the work that an agent left running from the real tools, once its test's mocks are undone.

That matters only where one process runs several tests.
"""

import asyncio
import contextlib
import dis
import multiprocessing.process
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FrameType, FunctionType
from typing import Any

from kensa.capture.background_jobs import BackgroundJobs
from kensa.capture.child_guard import has_outlived_trial, left_work
from kensa.capture.child_startup.kensa_swapping import Nested, diverted
from kensa.capture.roles import current_origin
from kensa.capture.sink import Sinks
from kensa.trial import tripwires
from kensa.trial.background_work import is_running
from kensa.trial.mocking.finding import Place, code_of
from kensa.trial.mocking.mocks import ControlledTool
from kensa.trial.tool_objects import fields_of

# Where a worker waits to be given its next job.
_WAITING = {("queue", "get"), ("asyncio.queues", "get"), ("socketserver", "serve_forever")}
_WAITING |= {("socket", "accept"), ("concurrent.futures.thread", "_worker")}
_BENEATH_WAITING = ("threading", "selectors", "queue", "asyncio.tasks")
# The calls by which a worker's own loop takes a job, and those that it may make on the way.
_TAKES = {"get", "get_nowait"}
_PAUSES = {"sleep", "wait", "is_set", "empty", "qsize"}
_QUEUES = (queue.Queue, queue.SimpleQueue, asyncio.Queue)


@dataclass(frozen=True)
class _Hold:
    origin: object
    """What the work of that test's agent is marked with."""
    tools: dict[Place, str]
    work: list[Any]
    idle: list[Any]
    """Workers that were waiting for a job, which a later test may give them."""


ToolFor = Callable[[FunctionType, tuple[Any, ...], dict[str, Any]], ControlledTool | None]
"""Given the function that was called and its arguments, since one `def` may be several tools."""

_holds: list[_Hold] = []
_swaps = contextlib.ExitStack()
_tools: dict[object, ToolFor | None] = {}
"""Each diverted function, and what the open trial does with its calls."""


def running_processes(leftovers: Sequence[Any]) -> list[int]:
    """Not a pool's workers, which serve whichever test gives them a job."""
    kinds = (subprocess.Popen, multiprocessing.process.BaseProcess)
    jobs = [pid for each in leftovers if isinstance(each, BackgroundJobs) for pid in each.pids()]
    return jobs + [
        work.pid
        for work in leftovers
        if isinstance(work, kinds) and is_running(work)
        if work.pid and "PoolWorker" not in getattr(work, "name", "")
    ]


def divert(place: Place, tool_for: ToolFor, known: list[FunctionType]) -> None:
    """Until `release`. A function that is held is diverted already."""
    key = id(place.code) if isinstance(place, Nested) else place

    def handle(real: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        choose = None if has_outlived_trial() else _tools.get(key)
        current = choose(real, args, kwargs) if choose else None
        if _holds and (name := _held_tool(place)) and not (current and current.may_stop):
            fault = left_work(name, "thread or task")
            if Sinks.trial:
                Sinks.trial.add_fault(fault)
            raise RuntimeError(fault.message)
        return current.handle(real, args, kwargs) if current else real(*args, **kwargs)

    is_new, _tools[key] = key not in _tools, tool_for
    if is_new:
        with tripwires.lifted():
            _swaps.enter_context(diverted(place, handle, known))


def release(origin: object, mocked: dict[Place, str], leftovers: Sequence[Any]) -> None:
    """Undo a test's mocks, for all but the work that its agent left."""
    work = [each for each in leftovers if mocked and not hasattr(each, "pid") and is_running(each)]
    if len(idle := list(filter(_is_idle, work))) < len(work):
        _holds.append(_Hold(origin, mocked, work, idle))
    _holds[:] = filter(_may_go_on, _holds)
    _tools.update(dict.fromkeys(_tools))
    # Swaps are undone together, last first, since one may lie over another.
    if not _holds:
        _swaps.close()
        _tools.clear()


def _held_tool(place: Place) -> str | None:
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    for each in _holds:
        if each.origin is not current_origin():
            continue
        if Sinks.trial and (task or threading.current_thread()) in each.idle:
            return None
        return next((t for p, t in each.tools.items() if code_of(p) is code_of(place)), None)
    return None


def _may_go_on(held: _Hold) -> bool:
    """A thread that has ended may have started another."""
    origins = (current_origin(thread) for thread in threading.enumerate())
    return any(map(is_running, held.work)) or any(each is held.origin for each in origins)


def _is_idle(work: Any) -> bool:
    for frame in _frames_of(work):
        where = (frame.f_globals.get("__name__"), frame.f_code.co_name)
        if where == ("asyncio.base_events", "_run_once"):
            return frame.f_locals.get("timeout", 0) is None
        if where in _WAITING:
            return True
        if where[0] not in _BENEATH_WAITING:
            return _has_empty_queue(frame) and _takes_a_job_next(frame)
    return False


def _has_empty_queue(frame: FrameType) -> bool:
    """Among what its code names, directly or as an attribute."""
    names = frame.f_code.co_names
    named: list[Any] = [*frame.f_locals.values(), *map(frame.f_globals.get, names)]
    named += [fields_of(each).get(name) for each in named for name in names]
    queues = [each for each in named if issubclass(type(each), _QUEUES)]
    return any(each.empty() for each in queues)


def _takes_a_job_next(frame: FrameType) -> bool:
    """Whether, from its present line, it comes to a `get` and can call nothing else before it."""
    steps = list(dis.get_instructions(frame.f_code))
    places = {step.offset: place for place, step in enumerate(steps)}
    lines = [step.positions and step.positions.lineno for step in steps]
    first = max(place for offset, place in places.items() if offset <= frame.f_lasti)
    while first and lines[first - 1] == lines[first]:
        first -= 1
    ways, seen, takes = [(first, 0)], set(), False
    while ways:
        place, pauses = way = ways.pop()
        if way in seen or place == len(steps) or pauses > len(_PAUSES):
            continue
        seen.add(way)
        step = steps[place]
        name = step.argval if step.opname.startswith("LOAD_") and "CONST" not in step.opname else ""
        if name in _TAKES:
            takes = True
            continue
        pauses += (name in _PAUSES) - (step.opname in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"))
        if pauses < 0:
            return False
        if step.opcode in dis.hasjrel:
            ways.append((places[step.argval], pauses))
        if not step.opname.startswith(("JUMP_", "RETURN_", "RAISE_", "RERAISE")):
            ways.append((place + 1, pauses))
    return takes


def _frames_of(work: Any) -> list[FrameType]:
    """The innermost first."""
    frames = []
    if isinstance(work, threading.Thread):
        frame = sys._current_frames().get(work.ident or 0)
        while frame:
            frames.append(frame)
            frame = frame.f_back
    elif isinstance(work, asyncio.Task):
        step: Any = work.get_coro()
        while frame := getattr(step, "cr_frame", None):
            frames.insert(0, frame)
            step = step.cr_await
    return frames
