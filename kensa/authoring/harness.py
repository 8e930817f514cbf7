"""`case.run`: calls the user's harness as the agent, and follows what it hands back."""

import asyncio
import contextlib
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from kensa.authoring.deferred import follow
from kensa.authoring.event_loop import is_loop_running, run_to_completion
from kensa.authoring.trial import current_trial
from kensa.core.errors import UsageError
from kensa.core.jsonable import jsonable
from kensa.traces.capture.actors import acting_as
from kensa.traces.capture.recorder import Recorder
from kensa.traces.capture.runs import HarnessRun


def run_harness(harness: Callable[[Any], Any], case: object, *, said: Any) -> Any:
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
    run = HarnessRun(jsonable(said))
    trial.recorder.begin_run(run)
    with _as_agent(run, trial.recorder):
        result = harness(case)
        if not inspect.isawaitable(result):
            return _returned(run, result)
    finishing = _finish(run, trial.recorder, result)
    run.unawaited = [finishing, result]
    return finishing if is_loop_running() else run_to_completion(finishing)


async def _finish(run: HarnessRun, recorder: Recorder, result: Awaitable[Any]) -> Any:
    __tracebackhide__ = True
    run.unawaited = []
    with _as_agent(run, recorder):
        while inspect.isawaitable(result):
            result = await result
        return _returned(run, result)


@contextlib.contextmanager
def _as_agent(run: HarnessRun, recorder: Recorder) -> Iterator[None]:
    __tracebackhide__ = True
    earlier_tasks = _tasks()
    run.in_harness = True
    try:
        with acting_as("agent"):
            yield
    except BaseException as error:
        run.error, run.returned_ns = error, time.time_ns()
        raise
    finally:
        run.in_harness = False
        recorder.unfinished_runs()
        for task in _tasks() - earlier_tasks:
            recorder.started(task)


def _returned(run: HarnessRun, result: Any) -> Any:
    follow(run, result)
    run.output, run.returned_ns = result, time.time_ns()
    return result


def _tasks() -> set[asyncio.Task[Any]]:
    return asyncio.all_tasks() if is_loop_running() else set()
