"""Writes the outcome of a trial that could not write its own."""

from pathlib import Path

import msgspec

from kensa.core import platform
from kensa.records.control import StartTrial, TrialEnded
from kensa.records.settings import Settings
from kensa.records.trial import ErrorKind, Trial
from kensa.results.trial_logs import salvage_log
from kensa.worker.scratch import Scratch


def timed_out(
    order: StartTrial, settings: Settings, scratch: Scratch, wall_s: float, timeout_s: float
) -> TrialEnded:
    message = (
        f"No outcome after {timeout_s:g} s{_during(scratch)}. "
        "Find the hang in the stack, or raise --trial-timeout or the marker's timeout_s."
    )
    return _lost(order, settings, "timeout", message, scratch.stack(), wall_s)


def crashed(
    order: StartTrial, settings: Settings, scratch: Scratch, wall_s: float, code: int
) -> TrialEnded:
    how = platform.describe_exit(code)
    message = f"The trial's process {how}{_during(scratch)}, and left no outcome."
    if "SIGKILL" in how:
        message += " If memory ran out, lower --workers."
    elif code >= 0:
        message += " Look for a call of os._exit."
    return _lost(order, settings, "crash", message, scratch.stack(), wall_s)


def abandoned(order: StartTrial, settings: Settings) -> TrialEnded:
    ended = _lost(order, settings, "crash", "The run was cut short.")
    return msgspec.structs.replace(ended, abandoned=True)


def not_collected(order: StartTrial) -> TrialEnded:
    message = (
        f"A fresh process did not collect the case {order.id.case!r} of {order.id.test}. "
        "Case ids must be the same at each import, and eval files must not change during a run."
    )
    trial = Trial(index=order.id.index, status="error", error_kind="collection", message=message)
    return TrialEnded(id=order.id, trial=trial)


def _during(scratch: Scratch) -> str:
    return f" during {activity}" if (activity := scratch.activity()) else ""


def _lost(
    order: StartTrial,
    settings: Settings,
    kind: ErrorKind,
    message: str,
    stack: str | None = None,
    wall_s: float = 0.0,
) -> TrialEnded:
    log = Path(order.log) if order.log else None
    trial = Trial(
        **msgspec.structs.asdict(salvage_log(log, settings)),
        index=order.id.index,
        status="error",
        error_kind=kind,
        message=message,
        detail=stack,
        wall_ms=round(wall_s * 1000, 1),
        log=log.name if log else None,
    )
    return TrialEnded(id=order.id, trial=trial)
