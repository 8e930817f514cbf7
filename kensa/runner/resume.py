"""Picks an unfinished run up from its journal, provided that the suite is still the same."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kensa.core.errors import UsageError
from kensa.core.files import RESULTS_DIR, read_document
from kensa.core.settings import with_flags
from kensa.records.control import Collected
from kensa.records.events import AttemptLost, Request, RunResumed, RunStarted, TrialFinished
from kensa.records.run import RUN_SCHEMA, Run, RunHeader
from kensa.records.settings import Settings
from kensa.records.trial import Trial, TrialId
from kensa.results.lost_trials import recover_trial
from kensa.results.state import RunState
from kensa.runner.journal import Journal, read_events, stored_journals
from kensa.runner.plan import Selection
from kensa.runner.runs import BASELINE_COPY

_CHANGEABLE = {"workers", "max_cost", "junit_xml", "json_report", "markdown_report", "html_report"}
_START_ANEW = "Start a new run instead: the two cannot be mixed."


@dataclass
class Unfinished:
    state: RunState
    journal: Journal
    curable: dict[TrialId, Trial]
    """Trials that died of a missing or wrong key, and so say nothing about the agent."""

    def request_with(self, flags: Mapping[str, Any], asked: Request) -> Request:
        """The run's original request, with the options that may change."""
        original = self.state.request
        given = {name: value for name, value in flags.items() if value is not None}
        for name in given.keys() - _CHANGEABLE:
            if with_flags(original.settings, {name: given[name]}) != original.settings:
                what = "the trial count" if name == "trials" else f"--{name.replace('_', '-')}"
                raise UsageError(f"--resume keeps {what} of run {self._id}. {_START_ANEW}")
        for name in ("keyword", "tags", "pytest_args", "shard", "baseline"):
            if getattr(asked, name) and getattr(asked, name) != getattr(original, name):
                raise UsageError(f"--resume keeps the cases and gates of {self._id}. {_START_ANEW}")
        now = asked.settings
        settings = replace(with_flags(original.settings, given), prices=now.prices)
        if now.default_trials != Settings().default_trials:
            settings = replace(settings, default_trials=now.default_trials)
        return replace(original, settings=settings)

    def baseline(self) -> Run | None:
        if self.state.request.baseline is None:
            return None
        return read_document(self.journal.folder / BASELINE_COPY, Run, RUN_SCHEMA)

    def reopen(self, request: Request, collected: Collected, selection: Selection) -> None:
        state = self.state
        if selection.fingerprint != state.header.fingerprint:
            change = self._change(collected, selection)
            raise UsageError(f"Cannot resume run {self._id}: {change}. {_START_ANEW}")
        self.journal.drop_torn_line()
        events = [
            RunResumed(request=request),
            *(
                recover_trial(
                    trial, self.journal.folder / log, request.settings, "The runner died."
                )
                for trial, log in state.logs.items()
            ),
            *(
                AttemptLost(id=trial_id, trial=replace(trial, known_spend_usd=0.0), retried=False)
                for trial_id, trial in self.curable.items()
            ),
        ]
        for event in events:
            self.journal.write(event)
            state.apply(event)

    @property
    def _id(self) -> str:
        return self.state.header.run_id

    def _change(self, collected: Collected, selection: Selection) -> str:
        before, now = self.state.files, collected.files
        if changed := sorted(name for name in before | now if before.get(name) != now.get(name)):
            return f"{', '.join(changed[:5])} changed since it began"
        for each in selection.cases:
            was, case = self.state.cases.get(each.case.key), each.case
            if was and was.configured_trials != case.configured_trials:
                counts = f"from {was.configured_trials} to {case.configured_trials}"
                return f"the trial count of {case.id} changed {counts}"
        return "its cases changed since it began"


def find_unfinished() -> Unfinished:
    starts = [(started, path) for path in stored_journals() if (started := _start_of(path))]
    for started, path in sorted(starts, key=lambda each: each[0].header.started_at, reverse=True):
        if started.header.replay_of is None and not _is_finished(started.header.run_id):
            journal = Journal(started.header.run_id)
            if journal.is_ours:
                return _fold(started, path, journal)
            journal.close()
    raise UsageError(
        "There is no unfinished run to resume in this folder, or it is still running. "
        "`kensa runs` lists the stored ones."
    )


def _start_of(journal: Path) -> RunStarted | None:
    first = next(read_events(journal), None)
    return first if isinstance(first, RunStarted) else None


def _is_finished(run_id: str) -> bool:
    result = RESULTS_DIR / f"{run_id}.json"
    return result.exists() and read_document(result, RunHeader, RUN_SCHEMA).stop is None


def _fold(started: RunStarted, path: Path, journal: Journal) -> Unfinished:
    state = RunState(started)
    curable = {}
    for event in read_events(path):
        if isinstance(event, TrialFinished) and event.fault and event.fault.remedy == "fix":
            curable[event.id] = event.trial
        elif isinstance(event, TrialFinished | AttemptLost):
            curable.pop(event.id, None)
        if not isinstance(event, RunStarted):
            state.apply(event)
    return Unfinished(state, journal, curable)
