"""A run from its plan to its result: new, resumed or replayed."""

import datetime
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from kensa.core.errors import StorageError
from kensa.core.files import RESULTS_DIR, encode, require_writable, write_file
from kensa.core.settings import notices_for
from kensa.records.control import Collect, Collected, CollectedCase
from kensa.records.events import Hinted, Request, RunEvent, RunStarted, TrialFinished
from kensa.records.run import Run, RunHeader, Stop
from kensa.records.trial import TrialId
from kensa.results.build import build_run
from kensa.results.state import RunState, thresholds_of
from kensa.results.store import save_run
from kensa.runner.concurrency import choose_concurrency
from kensa.runner.journal import Journal, new_run_id
from kensa.runner.link import Link
from kensa.runner.loop import Loop
from kensa.runner.plan import Schedule, Selection

BASELINE_COPY = "baseline.json"

Progress = Callable[[RunState], AbstractContextManager[Callable[[RunEvent], None]]]
# Below this, reuse would save too little to be worth weaker isolation.
_COSTLY_SETUP_MS = 250


@dataclass
class ReadyRun:
    """Collected and on disk, with nothing spent yet."""

    state: RunState
    journal: Journal | None
    order: Collect
    collected: Collected
    cases: list[CollectedCase]
    baseline: Run | None = None
    recordings: Mapping[TrialId, Path] = field(default_factory=dict)


def open_run(
    request: Request,
    collected: Collected,
    selection: Selection,
    *,
    baseline: Run | None = None,
    replay_of: str | None = None,
    recorded: bool = True,
) -> tuple[RunState, Journal | None]:
    now = datetime.datetime.now(datetime.UTC)
    header = RunHeader(
        run_id=new_run_id(now),
        started_at=now.isoformat(),
        fingerprint=selection.fingerprint,
        thresholds=thresholds_of(request.settings),
        isolation=collected.isolation,
        shard=request.shard,
        replay_of=replay_of,
        warnings=[*notices_for(request.settings), *collected.warnings],
    )
    cases = [each.case for each in selection.cases]
    started = RunStarted(header=header, request=request, cases=cases, files=collected.files)
    if not recorded:
        return RunState(started), None
    require_writable(RESULTS_DIR / f"{header.run_id}.json")
    journal = Journal(header.run_id)
    journal.write(started)
    if baseline:  # "The latest run" or a file may be another by the time this one is resumed.
        write_file(journal.folder / BASELINE_COPY, encode(baseline))
    return RunState(started), journal


def run_trials(ready: ReadyRun, link: Link, progress: Progress, began: float) -> Run:
    """`began` is when the command started, by the monotonic clock."""
    state, collected = ready.state, ready.collected
    loop = Loop(state, link, ready.order, ready.journal, ready.recordings, began)
    schedule = Schedule(
        (each.case, index)
        for each in ready.cases
        for index in each.indices
        if each.outcome is None and index not in state.trials[each.case.key]
    )
    workers = state.request.settings.workers
    concurrency = choose_concurrency(workers, collected.shared_fixtures, link.capacity())
    try:
        for each in ready.cases:
            if each.outcome:
                loop.emit(TrialFinished(id=each.case.trial_id(1), trial=each.outcome))
        with progress(state) as show:
            loop.run(schedule, concurrency, show)
        link.close(patiently=True)
        loop.drain_notices()
    except Exception:
        # The trials so far are paid for, so a bug in Kensa must not take their reports with it.
        message = f"Kensa hit an internal error.\n{traceback.format_exc()}"
        loop.stop(Stop(reason="internal", message=message))
    for message in advise(state, loop.most_at_once, resumable=ready.journal is not None):
        loop.emit(Hinted(message=message))
    return _conclude(ready, replace(state.header, duration_s=loop.elapsed_s))


def _conclude(ready: ReadyRun, header: RunHeader) -> Run:
    cases = ready.state.cases_with_trials()
    run = build_run(header, cases, baseline=ready.baseline)
    if ready.journal is None:
        return run
    try:
        save_run(run)
    except StorageError as error:
        if header.stop is None or header.stop.reason != "storage":
            header = replace(header, stop=Stop(reason="storage", message=str(error)))
            run = build_run(header, cases, baseline=ready.baseline)
    ready.journal.close()
    return run


def advise(state: RunState, most_at_once: int, *, resumable: bool) -> Iterator[str]:
    if state.header.replay_of:
        return
    trials = [trial for by_index in state.trials.values() for trial in by_index.values()]
    if not state.cases and not state.request.shard:
        yield "No test was selected. Check the paths, -k and --tag."
    could_be_a_clash = ("agent", "test", "setup", "teardown", "timeout")
    if most_at_once > 1 and any(
        trial.status == "fail" or trial.error_kind in could_be_a_clash for trial in trials
    ):
        yield (
            "Trials ran side by side. If they share a database, file or port, "
            "try --workers 1, or mark the test serial=True."
        )
    setup_ms = sum(trial.shared_setup_ms for trial in trials)
    dominates = setup_ms > max(sum(t.wall_ms for t in trials) / 2, _COSTLY_SETUP_MS * len(trials))
    if dominates and len(trials) > 1 and state.header.isolation != "reuse":
        yield (
            "Session fixtures took most of the time, since each trial sets them up anew. "
            "--isolation reuse keeps them between trials."
        )
    if (stop := state.header.stop) and resumable:
        more_budget = " --max-cost USD" if stop.reason == "budget" else ""
        yield f"To go on from here: kensa eval --resume{more_budget}"
