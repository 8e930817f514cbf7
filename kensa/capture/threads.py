"""Hands the role on to threads and pools, and tells the sink of work that the agent starts."""

import functools
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from kensa.capture.child_guard import background_jobs, guard_variables, guarded_command
from kensa.capture.io_events import in_flight, is_inquiry, note_process
from kensa.capture.patches import Args, Kwargs, Wrapper
from kensa.capture.roles import (
    Role,
    acting_as,
    agents_at_work,
    assign,
    current_origin,
    current_role,
    origin,
    setting,
)
from kensa.capture.sink import (
    Enclosure,
    Sink,
    active_sink,
    current_otel_span,
    enclosing_span,
    enclosure,
)
from kensa.wire.exchange import WireRequest

_PLACE_OF_ENV = 10

_native_variables: dict[str, str] = {}


def start_thread(wrapped: Wrapper, thread: Any, args: Args, kwargs: Kwargs) -> None:
    sink = active_sink()
    role = sink.role_to_hand_on() if sink else current_role()
    if role != "unknown":
        assign(thread, role, _origin_to_hand_on(sink, role))
    wrapped(*args, **kwargs)
    if sink and role == "agent":
        sink.started(thread)


def submit_to_threads(wrapped: Wrapper, pool: Any, args: Args, kwargs: Kwargs) -> Any:
    if (sink := active_sink()) is None:
        return wrapped(*args, **kwargs)
    role = sink.role_to_hand_on()
    began_in = _origin_to_hand_on(sink, role)
    span = enclosing_span()
    parent = span and (span, current_otel_span())
    job = functools.partial(args[0], *args[1:], **kwargs)
    with acting_as("pool"):  # A worker that starts now will serve others later.
        future = wrapped(_work, role, began_in, agents_at_work.get(), parent, in_flight.get(), job)
    if role == "agent":
        sink.started(future)
    return future


def submit_to_processes(wrapped: Wrapper, pool: Any, args: Args, kwargs: Kwargs) -> Any:
    if (sink := _agents_sink()) is None:
        return wrapped(*args, **kwargs)
    with acting_as("pool"):  # The pool's own workers and threads idle on: only the job is awaited.
        future = wrapped(*args, **kwargs)
    _report_process(sink, future)
    return future


class PoolJob:
    """One that a pool of `multiprocessing` was given, by any of its methods."""

    def __init__(self, result: Any) -> None:
        # Not the pool or the result, which would keep the pool from being collected.
        self._number, self._pool = result._job, weakref.ref(result._pool)

    def is_alive(self) -> bool:
        if (pool := self._pool()) is None or self._number not in pool._cache:
            return False
        # A terminated pool drops its jobs, but cannot stop a thread that is in the middle of one.
        return pool._state != "TERMINATE" or any(each.is_alive() for each in pool._pool)


def give_pool_a_job(wrapped: Wrapper, result: Any, args: Args, kwargs: Kwargs) -> None:
    wrapped(*args, **kwargs)
    if sink := _agents_sink():
        sink.started(PoolJob(result))


def start_process(wrapped: Wrapper, process: Any, args: Args, kwargs: Kwargs) -> None:
    sink = _agents_sink()
    lend_variables(wrapped, process, args, kwargs)
    _report_process(sink, process)


def open_process(wrapped: Wrapper, process: Any, args: Args, kwargs: Kwargs) -> None:
    sink = _agents_sink()
    command = changed = args[0] if args else kwargs.get("args")
    if len(args) <= 1:
        changed = guarded_command(command, kwargs, if_mocked=_needs_only_mocks())
    if len(args) <= _PLACE_OF_ENV:
        inherited = os.environ if kwargs.get("env") is None else kwargs["env"]
        if (current := active_sink()) and current.on_launch:
            current.on_launch(command, _decoded(inherited))
        if variables := _child_variables(inherited, kwargs.get("cwd")) | guard_variables(
            _decoded(inherited)
        ):
            kwargs = kwargs | {"env": _decoded(inherited) | variables}
    if changed is command:
        wrapped(*args, **kwargs)
    else:
        wrapped(**kwargs | {"args": changed})
        process.args = command
    _report_process(sink, process)
    _report_background_jobs()


def run_line(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    line = args[0] if args else kwargs.get("command")
    changed = guarded_command(line, {"shell": True}, if_mocked=_needs_only_mocks())
    _report_background_jobs()
    return lend_variables(
        wrapped, None, *((args, kwargs) if changed is line else ((*changed,), {}))
    )


def hand_flags_on(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    """multiprocessing gives its children this Python's own -I, -E or -S."""
    words = [sys.executable, *wrapped(*args, **kwargs), "-c", ""]
    return guarded_command(words, {}, if_mocked=False)[1:-2]


def lend_variables(wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    """For a way to start a child that takes no environment."""
    if not (variables := _child_variables(os.environ) | guard_variables(os.environ)):
        return wrapped(*args, **kwargs)
    before = dict(_native_variables)
    set_native_variables(variables)
    try:
        return wrapped(*args, **kwargs)
    finally:
        set_native_variables(before)


def set_native_variables(variables: Mapping[str, str]) -> None:
    """Only native code and children see these. Python's clients go by `os.environ`."""
    for name in _native_variables.keys() - variables.keys():
        os.unsetenv(name)
        if name in os.environ:
            os.putenv(name, os.environ[name])
    _native_variables.clear()
    _native_variables.update(variables)
    for name, value in variables.items():
        os.putenv(name, value)


def adopt_native_variables() -> None:
    """In a forked child, whose new clients then use the gateway as any other child's do."""
    os.environ.update(_native_variables)
    _native_variables.clear()


def _needs_only_mocks() -> bool:
    """A fixture's child may meet a later mock, and any child may have requests for the gateway."""
    return (sink := _agents_sink()) is not None and not sink.has_gateway


def _origin_to_hand_on(sink: Sink | None, role: Role) -> object:
    if role != "agent":
        return None
    return current_origin() or (sink and sink.origin)


def _agents_sink() -> Sink | None:
    sink = active_sink()
    return sink if sink and sink.role_to_hand_on() == "agent" else None


def _report_process(sink: Sink | None, work: object) -> None:
    if sink:
        note_process(sink)
        sink.started(work)


def _report_background_jobs() -> None:
    if (jobs := background_jobs()) and not jobs.is_reported and (sink := _agents_sink()):
        jobs.is_reported = True
        sink.started(jobs)


def _child_variables(inherited: Mapping[Any, Any], folder: Any = None) -> dict[str, str]:
    sink = active_sink()
    if sink is None or not sink.has_gateway or is_inquiry():
        return {}
    sink.expect_models_of(os.fsdecode(folder or os.curdir))
    return sink.child_variables(_decoded(inherited))


def _decoded(environment: Mapping[Any, Any]) -> dict[str, str]:
    return {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}


def _work(
    role: Role,
    began_in: object,
    agents: tuple[str, ...],
    parent: Enclosure | None,
    request: WireRequest | None,
    job: Callable[[], Any],
) -> Any:
    # asyncio looks up the host of a request in a pool, with no context of its own.
    enclosed, sending = enclosure.set(parent), in_flight.set(request)
    try:
        with acting_as(role), setting(agents_at_work, agents), setting(origin, began_in):
            return job()
    finally:
        enclosure.reset(enclosed)
        in_flight.reset(sending)
