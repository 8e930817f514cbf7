"""The outcome of a trial that could not give its own: it was cut off, or never collected."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from kensa.core.errors import UsageError
from kensa.core.files import read_lines
from kensa.records.control import CollectedCase, StartTrial, TrialEnded
from kensa.records.events import (
    EVENTS_SCHEMA,
    AttemptLost,
    Scored,
    SpanEnded,
    TrialEvent,
    TrialFinished,
)
from kensa.records.plan import PlannedCase
from kensa.records.settings import Settings
from kensa.records.trial import ErrorKind, Trial, TrialId
from kensa.records.unread import Unread


def lost_trial(
    trial: TrialId,
    log: Path | None,
    settings: Settings,
    kind: ErrorKind,
    message: str,
    stack: str | None = None,
    wall_s: float = 0.0,
) -> Trial:
    """What a trial's log had shown when it was cut off. Its totals are unknown."""
    # Late, since the runner starts sooner without the normaliser, and seldom needs it.
    from kensa.traces.steps import steps_of
    from kensa.traces.totals import Totals, spend_of

    events = [event for event in _events(log) if isinstance(event, SpanEnded | Scored)]
    spans = [event for event in events if isinstance(event, SpanEnded)]
    agent, judge, user = (
        Totals([event.span for event in spans if event.actor == actor], settings)
        for actor in ("agent", "judge", "user")
    )
    steps, omitted = steps_of(agent, [])
    return Trial(
        **spend_of(agent, judge, user),
        unread=Unread(cut_off=True),
        steps=steps,
        omitted_steps=omitted,
        scores={event.name: event.value for event in events if isinstance(event, Scored)},
        index=trial.index,
        status="error",
        error_kind=kind,
        message=message,
        detail=stack,
        wall_ms=round(wall_s * 1000, 1),
        log=log.name if log else None,
    )


def outcome_in(log: Path | None) -> TrialFinished | None:
    """A trial may have finished just before the runner could hear of it."""
    return next((event for event in _events(log) if isinstance(event, TrialFinished)), None)


def _events(log: Path | None) -> Iterator[TrialEvent]:
    if log:
        with contextlib.suppress(UsageError):  # Cut off before or while it wrote.
            yield from read_lines(log, TrialEvent, EVENTS_SCHEMA)


def recover_trial(
    trial: TrialId, log: Path | None, settings: Settings, message: str
) -> TrialFinished | AttemptLost:
    """Its own outcome if it wrote one; else what it had spent, which still counts."""
    if finished := outcome_in(log):
        is_final = finished.fault is None or finished.fault.remedy is None
        if is_final:
            return msgspec.structs.replace(finished, id=trial)
        return AttemptLost(id=trial, trial=finished.trial, retried=False)
    lost = lost_trial(trial, log, settings, "crash", message)
    return AttemptLost(id=trial, trial=lost, retried=False)


def collection_error(message: str, detail: str | None = None) -> Trial:
    return Trial(index=1, status="error", error_kind="collection", message=message, detail=detail)


def broken_file(file: str, outcome: Trial) -> CollectedCase:
    case = PlannedCase(id=file, test=file, file=file, is_eval=False, configured_trials=1)
    return CollectedCase(case=case, indices=[1], outcome=outcome)


def not_collected(order: StartTrial) -> TrialEnded:
    message = (
        f"A fresh process did not collect the case {order.id.case!r} of {order.id.test}. "
        "Case ids must be the same at each import, and eval files must not change during a run."
    )
    trial = Trial(index=order.id.index, status="error", error_kind="collection", message=message)
    return TrialEnded(id=order.id, trial=trial)
