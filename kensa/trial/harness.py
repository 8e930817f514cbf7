"""`case.run`: calls the user's harness as the agent, and follows what it hands back."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, TypeVar

import wrapt

from kensa.capture.roles import acting_as, origin, setting
from kensa.capture.trial_sink import TrialSink
from kensa.core import clock
from kensa.core.errors import UsageError
from kensa.core.jsonable import jsonable
from kensa.traces.agent_call import AgentCall
from kensa.traces.dialects.messages import read_messages
from kensa.trial.background_work import follow
from kensa.trial.context import current_trial

T = TypeVar("T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""By process id: a forked child must neither use its parent's loop nor close it."""
_in_use = threading.Lock()


def run_harness(
    harness: Callable[[Any], Any], case: object, *, asked: Any, said: Any, given: Iterable[Any]
) -> Any:
    """`given` are the values that the case's author wrote."""
    __tracebackhide__ = True
    if not callable(harness):
        raise UsageError(
            f"case.run takes the kensa_run fixture, which must be a function, not {harness!r:.60}. "
            "End the fixture with: return lambda case: my_agent.run(case.input)"
        )
    if (trial := current_trial()) is None:
        result = harness(case)
        is_ours = inspect.isawaitable(result) and not is_loop_running()
        return run_to_completion(result) if is_ours else result
    trial.prepare_run()
    histories = [jsonable(each) for each in given if isinstance(each, list | tuple | dict)]
    run = AgentCall(jsonable(said), read_messages(histories, "user").requests)
    trial.sink.log.asked(jsonable(asked))
    trial.sink.begin_run(run)
    with _as_agent(run, trial.sink):
        stand_in = trial.stand_in
        result = stand_in.play(trial.sink, _finish_anywhere) if stand_in else harness(case)
        if not inspect.isawaitable(result):
            return _returned(run, result)
    finishing = _finish(run, trial.sink, result)
    run.unawaited = [finishing, result]
    return finishing if is_loop_running() else run_to_completion(finishing)


async def _finish(run: AgentCall, sink: TrialSink, result: Awaitable[Any]) -> Any:
    __tracebackhide__ = True
    run.unawaited = []
    with _as_agent(run, sink, awaited=True):
        while inspect.isawaitable(result):
            result = await result
        return _returned(run, result)


@contextlib.contextmanager
def _as_agent(run: AgentCall, sink: TrialSink, *, awaited: bool = False) -> Iterator[None]:
    __tracebackhide__ = True
    earlier_tasks = _tasks()
    run.in_harness = True
    try:
        with acting_as("agent"), setting(origin, sink.origin):
            yield
    except BaseException as error:
        run.error, run.returned_ns = error, clock.now_ns()
        raise
    finally:
        run.in_harness = False
        if run.returned_ns:
            sink.log.answered(run, awaited=awaited)
        sink.ownership.unfinished_runs()
        sink.connections.renew_rules()
        if run.returned_ns and (trial := current_trial()) and trial.work.workspace:
            trial.work.workspace.end_turn()
        for task in _tasks() - earlier_tasks:
            sink.started(task)


def _returned(run: AgentCall, result: Any) -> Any:
    follow(run, result)
    run.output, run.returned_ns = result, clock.now_ns()
    # A framework's own stream is left as it is, since its users rely on its class.
    is_pythons = type(result).__module__ in ("builtins", "itertools")
    return _Stream(result) if is_pythons and isinstance(result, Iterator) else result


class _Stream(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Stands for a generator, whose `in` compares whole tokens and so would miss a text."""

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        __tracebackhide__ = True
        return next(self.__wrapped__)

    def __contains__(self, item: object) -> bool:
        __tracebackhide__ = True
        if (is_item := item in self.__wrapped__) or not isinstance(item, str | bytes):
            return is_item
        raise UsageError(
            f"The agent returned a stream, and `in` compares {item!r:.60} with each whole item, "
            'so it would miss a text within or across them. Search `"".join(stream)`, or have '
            "kensa_run return the whole text. To compare whole items, search `list(stream)`."
        )


def _tasks() -> set[asyncio.Task[Any]]:
    return asyncio.all_tasks() if is_loop_running() else set()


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


def _finish_anywhere(awaitable: Awaitable[T]) -> T:
    if not is_loop_running():
        return run_to_completion(awaitable)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(run_to_completion, awaitable).result()


def _new_loop() -> asyncio.AbstractEventLoop:
    loop = _loops[os.getpid()] = asyncio.new_event_loop()
    atexit.register(_close)
    return loop


def _close() -> None:
    if (loop := _loops.pop(os.getpid(), None)) and not loop.is_running():
        loop.close()
