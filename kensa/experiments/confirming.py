"""Orders the confirming trials of each suspect. They run live, since only fresh trials tell."""

import itertools
from collections.abc import Iterator

from kensa.records.baseline import AnyBaseline
from kensa.records.comparison import CaseChange
from kensa.records.control import TrialSpec
from kensa.records.trial import CaseId, TrialId
from kensa.results.comparison import compare, whole_suite_size
from kensa.results.confirmation import gravest, suspected_falls, suspicion, trials_needed
from kensa.results.state import RunState
from kensa.results.verdicts import cannot_pass, tally_of

# Skips and errors that are not the agent's settle nothing, however many are paid for.
_MAX_UNCOUNTED_TRIALS = 3
# With more than this in a suite that has regressed, the agent is broken and not a few cases.
_MAX_SUSPECTS_OF_A_REGRESSED_SUITE = 10


class Confirmer:
    """Made once the configured trials have all ended."""

    def __init__(self, state: RunState, baseline: AnyBaseline) -> None:
        self._state = state
        self._ordered: set[TrialId] = set()
        self._open: dict[CaseId, CaseChange] = {}
        cases, settings = state.cases_with_trials(), state.request.settings
        self._suite_size = whole_suite_size(baseline, cases, state.header.suite_size)
        if settings.no_confirm or (settings.fail_fast and self._has_failed()):
            return
        comparison = compare(baseline, cases, suite_size=self._suite_size, scope=state.header.scope)
        for each in comparison.changes:
            if each.suspect == "unsettled":
                self._open[each.key] = each
        if comparison.suite_regressed and len(self._open) > _MAX_SUSPECTS_OF_A_REGRESSED_SUITE:
            self._open.clear()

    def due(self) -> Iterator[TrialSpec]:
        """The trials that each suspect needs however they end, and that are not yet on order."""
        fail_fast = self._state.request.settings.fail_fast
        for key, change in list(self._open.items()):
            case, trials = self._state.cases[key], self._state.confirming[key]
            counted = tally_of(list(trials.values()))
            falls = suspected_falls(change, list(trials.values()), self._suite_size)
            found = gravest([suspicion(*each, self._suite_size) for each in falls])
            if found == "confirmed" and fail_fast:
                self._open.clear()
                return
            if found != "unsettled" or len(trials) - counted.trials >= _MAX_UNCOUNTED_TRIALS:
                del self._open[key]
                continue
            # One at first, so that a judge that is down costs few.
            most = 1 if fail_fast else 1 + counted.trials
            free = (n for n in itertools.count(case.configured_trials + 1) if n not in trials)
            needs = (trials_needed(*each, self._suite_size) for each in falls)
            needed = min(most, *filter(None, needs))
            for trial_id in map(case.trial_id, itertools.islice(free, needed)):
                if trial_id not in self._ordered:
                    self._ordered.add(trial_id)
                    yield TrialSpec(id=trial_id, purpose="confirm")

    def _has_failed(self) -> bool:
        thresholds = self._state.header.thresholds
        return any(
            cannot_pass(case, trials, thresholds, has_baseline=True)
            for case, trials in self._state.cases_with_trials()
        )
