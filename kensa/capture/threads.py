"""Hands the role on to threads and pools, and tells the sink of work that the agent starts."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from kensa.capture.roles import Role, acting_as, assign, current_role
from kensa.capture.sink import (
    Enclosure,
    active_sink,
    current_otel_span,
    enclosing_span,
    enclosure,
)


def patch_threads(module: Any) -> None:
    original = module.Thread.start

    @functools.wraps(original)
    def start(thread: threading.Thread) -> None:
        sink = active_sink()
        role = sink.role_to_hand_on() if sink else current_role()
        if role != "unknown":
            assign(thread, role)
        original(thread)
        if sink and role == "agent":
            sink.started(thread)

    module.Thread.start = start


def patch_thread_pools(module: Any) -> None:
    original = module.ThreadPoolExecutor.submit

    @functools.wraps(original)
    def submit(pool: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (sink := active_sink()) is None:
            return original(pool, function, *args, **kwargs)
        role = sink.role_to_hand_on()
        parent = enclosing_span()
        job = functools.partial(function, *args, **kwargs)
        with acting_as("pool"):  # A worker that starts now will serve others later.
            future = original(pool, _work, role, parent and (parent, current_otel_span()), job)
        if role == "agent":
            sink.started(future)
        return future

    module.ThreadPoolExecutor.submit = submit


def patch_process_pools(module: Any) -> None:
    _report_process(module.ProcessPoolExecutor, "submit", work_is_result=True)


def patch_multiprocessing(module: Any) -> None:
    _report_process(module.BaseProcess, "start")


def patch_subprocess(module: Any) -> None:
    _report_process(module.Popen, "__init__")


def _work(role: Role, parent: Enclosure | None, job: Callable[[], Any]) -> Any:
    token = enclosure.set(parent)
    try:
        with acting_as(role):
            return job()
    finally:
        enclosure.reset(token)


def _report_process(kind: type, method: str, *, work_is_result: bool = False) -> None:
    original = getattr(kind, method)

    @functools.wraps(original)
    def start(self: object, /, *args: Any, **kwargs: Any) -> Any:
        sink = active_sink()
        if sink is None or sink.role_to_hand_on() != "agent":
            return original(self, *args, **kwargs)
        if work_is_result:  # The pool's own workers and threads idle on: only the job is awaited.
            with acting_as("pool"):
                result = original(self, *args, **kwargs)
        else:
            result = original(self, *args, **kwargs)
        sink.did_io("started a process", process=True)
        sink.started(result if work_is_result else self)
        return result

    setattr(kind, method, start)
