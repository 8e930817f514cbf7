"""What each experiment starts from: the first event of its run, and a stored trial's recording."""

import datetime
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from kensa.core.settings import notices_for
from kensa.core.version import VERSION
from kensa.records.control import Collected
from kensa.records.events import Request, RunStarted
from kensa.records.replay import ReplayPolicy
from kensa.records.run import Notice, Run, RunHeader
from kensa.records.settings import Settings
from kensa.records.trial import Trial
from kensa.results.notices import with_notices
from kensa.results.state import RunState, thresholds_of
from kensa.runner.checkout import describe_checkout
from kensa.runner.experiment import Job, Plan
from kensa.runner.plan import Selection
from kensa.runner.variants import flags_of
from kensa.store.journal import new_run_id
from kensa.store.store import Store


def started(
    job: Job, collected: Collected, selection: Selection, notices: Sequence[Notice] = ()
) -> RunStarted:
    """The first event of any new run."""
    request, now = job.request, datetime.datetime.now(datetime.UTC)
    header = RunHeader(
        run_id=new_run_id(now),
        release=VERSION,
        started_at=now.isoformat(),
        fingerprint=selection.fingerprint,
        thresholds=thresholds_of(request.settings),
        isolation=collected.isolation,
        shard=request.shard,
        cached_from=request.cached,
        suite_size=selection.suite_size,
        provenance=describe_checkout(job.store.root, request.settings.label, collected.files),
        scope=selection.scope,
        variant_names=[each.name for each in request.variants],
        variant_flags=flags_of(request.settings),
    )
    header = with_notices(header, [*notices_for(request.settings), *notices, *collected.warnings])
    cases = [each.case for each in selection.cases]
    return RunStarted(header=header, request=storable(request), cases=cases, files=collected.files)


def unstored_plan(job: Job, collected: Collected, selection: Selection, logs: Path | None) -> Plan:
    """For an experiment that keeps only its finding."""
    state = RunState(started(job, collected, selection))
    state.planned = 0  # Each of its trials is counted as it starts.
    return Plan(cases=selection.cases, state=state, journal=None, logs=logs)


def storable(request: Request) -> Request:
    """Without the tables of variants, which hold secrets and are always read afresh."""
    return replace(request, settings=replace(request.settings, variants={}))


def recording_of(store: Store, run: Run, trial: Trial, now: Settings) -> ReplayPolicy:
    # Such a trial's log lacks the call that kept it from passing, and must not pass in its place.
    log = None if trial.error_code == "lost_attempt" else store.log_of(run.run_id, trial)
    was_cut_off = trial.error_kind in ("timeout", "crash")
    return ReplayPolicy(
        log=str(log) if log else None, was_cut_off=was_cut_off, answers_tools=now.recorded_tools
    )
