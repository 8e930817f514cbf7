"""Settles a trial that was in flight when its host or its runner died."""

from pathlib import Path

import msgspec

from kensa.records.events import AttemptLost, TrialFinished
from kensa.records.settings import Settings
from kensa.records.trial import Trial, TrialId
from kensa.results.trial_logs import outcome_in, salvage_log


def settle(
    trial: TrialId, log: Path | None, settings: Settings, message: str
) -> TrialFinished | AttemptLost:
    """Its own outcome if it wrote one; else what it had spent, which still counts."""
    if finished := outcome_in(log):
        is_final = finished.fault is None or finished.fault.remedy is None
        if is_final:
            return msgspec.structs.replace(finished, id=trial)
        return AttemptLost(id=trial, trial=finished.trial, retried=False)
    lost = Trial(
        **msgspec.structs.asdict(salvage_log(log, settings)),
        index=trial.index,
        status="error",
        error_kind="crash",
        message=message,
        log=log.name if log else None,
    )
    return AttemptLost(id=trial, trial=lost, retried=False)
