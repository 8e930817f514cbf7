"""The one fold over a run's events, shared by the live view, the result and resume."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import assert_never

from msgspec.structs import force_setattr, replace

from kensa.core.files import encode_verbatim
from kensa.records.events import (
    AttemptLost,
    Hinted,
    Request,
    RunEvent,
    RunResumed,
    RunStarted,
    RunStopped,
    TrialFinished,
    TrialMoved,
    TrialStarted,
    Warned,
    WidthChanged,
)
from kensa.records.plan import PlannedCase
from kensa.records.run import Notice, RunHeader, Thresholds
from kensa.records.settings import Settings
from kensa.records.trial import CaseId, Purpose, Trial, TrialId
from kensa.records.unread import Unread, all_unread
from kensa.results.notices import notices_of, with_notice, with_notices, without_hints
from kensa.traces.repeats import replies_in


def thresholds_of(settings: Settings) -> Thresholds:
    return Thresholds(
        min_pass_rate=settings.min_pass_rate,
        min_suite_pass_rate=settings.min_suite_pass_rate,
        min_scores=settings.min_scores,
        max_cost_usd=settings.max_cost_usd,
        strict=settings.strict,
        max_cost_increase=settings.max_cost_increase,
    )


def _share_values(trial: Trial, earlier: Trial) -> None:
    """Trials repeat each other's names, prompts and empty lists. One copy is half the memory."""
    for ours, theirs in (*zip(trial.steps, earlier.steps, strict=False), (trial, earlier)):
        for name in ours.__struct_fields__:
            own, other = getattr(ours, name), getattr(theirs, name)
            # True equals 1 in Python, and not in JSON.
            if own is not other and own == other and encode_verbatim(own) == encode_verbatim(other):
                force_setattr(ours, name, other)


@dataclass
class _LostSpend:
    """Of the attempts at one trial that gave no outcome."""

    usd: float = 0.0
    is_unpriced: bool = False
    live_calls: int = 0
    unread: Unread | None = None
    cached: tuple[int, float] | None = None
    """The calls that an earlier run's recording served in the first of them, and their cost."""

    def add(self, attempt: Trial, *, is_retried: bool) -> None:
        self.usd += attempt.known_spend_usd
        self.is_unpriced |= is_retried and bool(attempt.unpriced)
        self.live_calls += attempt.live_calls
        self.unread = all_unread([self.unread, attempt.unread])
        self.cached = self.cached or (attempt.cached_calls, attempt.saved_usd or 0.0)

    def added_to(self, trial: Trial) -> Trial:
        """The replies that it took over from a lost attempt were paid for, and are its own."""
        cached_calls, saved_usd = self.cached or (0, 0.0)
        own_calls = max(0, min(trial.cached_calls - cached_calls, self.live_calls))
        own_usd = max(0.0, min((trial.saved_usd or 0.0) - saved_usd, self.usd))
        return replace(
            trial,
            cached_calls=trial.cached_calls - own_calls,
            live_calls=trial.live_calls + own_calls,
            unread=all_unread([self.unread, trial.unread]),
            saved_usd=trial.saved_usd and trial.saved_usd - own_usd,
            # The part that is known must still reach the run's total.
            known_spend_usd=trial.known_spend_usd + (self.usd if self.is_unpriced else own_usd),
            retry_cost_usd=None if self.is_unpriced else self.usd - own_usd,
        )


class RunState:
    """Changed in place, by `apply` alone: a copy per event would make a long run quadratic."""

    def __init__(self, started: RunStarted) -> None:
        self.header: RunHeader = started.header
        self.request: Request = started.request
        self.files = started.files
        self.cases: dict[CaseId, PlannedCase] = {case.key: case for case in started.cases}
        self.trials: dict[CaseId, dict[int, Trial]] = {key: {} for key in self.cases}
        self.confirming: dict[CaseId, dict[int, Trial]] = {key: {} for key in self.cases}
        self.purposes: dict[TrialId, Purpose] = {}
        """Of each trial that is not a measurement."""
        self.running: dict[TrialId, str] = {}
        """What each trial in flight is doing now."""
        self.logs: dict[TrialId, str] = {}
        """The log of each trial that has started and not ended."""
        self.retries: Counter[TrialId] = Counter()
        self.lost_attempts: dict[TrialId, list[Trial]] = {}
        """The attempts that were cut short before their checks, of each unfinished trial."""
        self.planned = sum(case.configured_trials for case in started.cases)
        self.finished = 0
        self.started = 0
        self.spent_usd = 0.0
        self.unread: Unread | None = None
        """Of every attempt, as `spent_usd` is."""
        self.width = 0
        self.width_reason = ""
        self._lost_spend: defaultdict[TrialId, _LostSpend] = defaultdict(_LostSpend)
        self._latest: Trial | None = None

    def apply(self, event: RunEvent) -> None:
        match event:
            case RunStarted():
                raise ValueError("A run starts once.")
            case RunResumed():
                self.request = event.request
                self.running.clear()
                thresholds = thresholds_of(event.request.settings)
                self.header = replace(without_hints(self.header), stop=None, thresholds=thresholds)
                # Coverage is measured anew.
                kept = [each for each in notices_of(self.header) if each.code != "low_coverage"]
                self.header = with_notices(self.header, kept)
            case TrialStarted():
                self.started += 1
                if event.purpose != "measure" and event.id not in self.purposes:
                    self.purposes[event.id] = event.purpose
                    self.planned += 1
                self.running[event.id] = ""
                self.logs[event.id] = event.log
            case TrialMoved():
                if event.id in self.running:
                    self.running[event.id] = event.doing
            case AttemptLost():
                self._end_attempt(event.id, event.trial)
                self._keep_lost(event.id, event.trial)
                self._lost_spend[event.id].add(event.trial, is_retried=event.retried)
                if event.retried:
                    self.retries[event.id] += 1
            case TrialFinished():
                self._finish(event)
            case Warned():
                notice = Notice(code=event.code, message=event.message)
                self.header = with_notice(self.header, notice)
            case Hinted():
                notice = Notice(level="hint", code=event.code, message=event.message)
                self.header = with_notice(self.header, notice)
            case RunStopped():
                self.header = replace(self.header, stop=event.stop)
            case WidthChanged():
                self.width, self.width_reason = event.width, event.reason
            case _:
                assert_never(event)

    @property
    def unfinished_spend_usd(self) -> float:
        return sum((each.usd for each in self._lost_spend.values()), 0.0)

    def cases_with_trials(self) -> list[tuple[PlannedCase, list[Trial]]]:
        return [
            (case, [trial for _, trial in sorted(self.trials[key].items())])
            for key, case in self.cases.items()
        ]

    def ended(self) -> Iterator[tuple[CaseId, Trial]]:
        for key, trials in (*self.trials.items(), *self.confirming.items()):
            yield from ((key, trial) for trial in trials.values())

    def confirming_trials(self) -> dict[CaseId, list[Trial]]:
        return {key: [trials[n] for n in sorted(trials)] for key, trials in self.confirming.items()}

    def _home_of(self, trial_id: TrialId) -> dict[int, Trial]:
        """Probes and mutants are only counted here. Their experiment keeps them."""
        homes = {"measure": self.trials, "confirm": self.confirming}
        home = homes.get(self.purposes.get(trial_id, "measure"))
        return {} if home is None else home[trial_id.key]

    def _keep_lost(self, trial_id: TrialId, attempt: Trial) -> None:
        replies = replies_in(attempt.steps)
        # One that got no further than its recording did nothing new.
        if attempt.status == "error" and not (replies and all(each.replayed for each in replies)):
            self.lost_attempts.setdefault(trial_id, []).append(attempt)

    def _finish(self, event: TrialFinished) -> None:
        self._end_attempt(event.id, event.trial)
        trial = event.trial
        if trial.status != "error":  # A resume may run an error again.
            self.lost_attempts.pop(event.id, None)
        if lost := self._lost_spend.pop(event.id, None):
            trial = replace(lost.added_to(trial), retries=self.retries[event.id])
        _share_values(trial, self._latest or trial)
        self._latest = trial
        trials = self._home_of(event.id)
        self.finished += event.id.index not in trials
        trials[event.id.index] = trial
        self.header = replace(self.header, duration_s=max(self.header.duration_s, event.elapsed_s))

    def _end_attempt(self, trial_id: TrialId, trial: Trial) -> None:
        self.running.pop(trial_id, None)
        self.logs.pop(trial_id, None)
        self.spent_usd += trial.known_spend_usd
        self.unread = all_unread([self.unread, trial.unread])
        # An attempt that is given up after it was recorded leaves the verdict too.
        if given_up := self._home_of(trial_id).pop(trial_id.index, None):
            self.finished -= 1
            paid_usd = given_up.known_spend_usd + (given_up.retry_cost_usd or 0.0)
            self._lost_spend[trial_id].usd += paid_usd
