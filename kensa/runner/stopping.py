"""Decides when one trial's end should end the run."""

import signal

from kensa.core.text import count, dollars
from kensa.records.control import TrialEnded
from kensa.records.plan import case_key
from kensa.records.run import Stop
from kensa.results.state import RunState
from kensa.results.verdicts import cannot_pass

# One could be a case that tests a bad key on purpose.
_TRIALS_TO_PROVE_INCURABLE = 3


class StopRules:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._first_causes: list[str | None] = []

    def after(self, ended: TrialEnded) -> Stop | None:
        return self._unpriced(ended) or self._incurable(ended) or self._failed_fast(ended)

    def over_budget(self) -> Stop:
        cap = dollars(self._state.request.settings.max_cost_usd)
        spent = dollars(self._state.spent_usd)
        return Stop(reason="budget", message=f"--max-cost {cap} is used up: {spent} is spent.")

    def _unpriced(self, ended: TrialEnded) -> Stop | None:
        if self._state.request.settings.max_cost_usd is None or not ended.trial.unpriced:
            return None
        message = f"--max-cost cannot cap what it cannot count: {ended.trial.unpriced[0]}"
        return Stop(reason="unpriced", message=message)

    def _incurable(self, ended: TrialEnded) -> Stop | None:
        is_eval = self._state.cases[case_key(ended.id)].is_eval
        causes = self._first_causes
        if not is_eval or ended.trial.status == "skip" or len(causes) >= _TRIALS_TO_PROVE_INCURABLE:
            return None
        fault = ended.fault
        causes.append(fault.kind if fault and fault.remedy == "fix" else None)
        if causes[0] is None or causes != causes[:1] * _TRIALS_TO_PROVE_INCURABLE:
            return None
        first = count(len(causes), "trial")
        message = f"The first {first} all died of a {causes[0]} error that retrying cannot cure."
        return Stop(reason="incurable", message=message)

    def _failed_fast(self, ended: TrialEnded) -> Stop | None:
        state, key = self._state, case_key(ended.id)
        if state.request.settings.fail_fast and cannot_pass(
            state.cases[key],
            list(state.trials[key].values()),
            state.header.thresholds,
            has_baseline=state.request.baseline is not None,
        ):
            return Stop(reason="fail_fast", message=f"--fail-fast: {ended.id.case} fails the run.")
        return None


def interrupted_by(number: int) -> Stop:
    if number == signal.SIGINT:
        return Stop(reason="sigint", message="Interrupted by Ctrl-C.")
    return Stop(reason="sigterm", message="Interrupted by SIGTERM.")
