"""Decides when a run starts no more trials: the spend cap, a wrong key, --fail-fast."""

import signal

from kensa.core.text import count, dollars
from kensa.records.control import TrialEnded
from kensa.records.plan import case_key
from kensa.records.run import Stop
from kensa.records.trial import Trial
from kensa.results.state import RunState
from kensa.results.verdicts import cannot_pass

# One could be a case that tests a bad key on purpose.
_TRIALS_TO_PROVE_INCURABLE = 3
_TOLERANCE = 0.1
# An estimate from n priced trials may commit this many times n at once.
_TRIALS_PER_ESTIMATE = 4
_ROUNDING_USD = 1e-9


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
        if ended.trial.cached_calls and not ended.trial.live_calls:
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


class Budget:
    def __init__(self, cap_usd: float | None, variants: int = 0) -> None:
        self._variants = variants
        self.cap_usd = cap_usd
        self._ended = 0
        self._priced = 0
        self._priced_usd = 0.0

    def note(self, trial: Trial) -> None:
        self._ended += 1
        if trial.known_spend_usd:  # A skipped or free trial says nothing of what the next costs.
            self._priced += 1
            self._priced_usd += trial.known_spend_usd

    def allows(self, spent_usd: float, in_flight: int) -> bool:
        if self.cap_usd is None:
            return True
        if in_flight and self._ended < self._variants:
            return False  # One variant may cost fifty times what another does.
        if not self._priced:
            return spent_usd < self.cap_usd and in_flight < (2 if self._ended else 1)
        if in_flight >= _TRIALS_PER_ESTIMATE * self._priced:
            return False
        mean_usd = self._priced_usd / self._priced
        committed_usd = spent_usd + in_flight * mean_usd
        # The cap is passed only where stopping short would miss it by more.
        far_short = committed_usd < self.cap_usd * (1 - _TOLERANCE)
        limit_usd = self.cap_usd * (1 + _TOLERANCE * far_short)
        return committed_usd + mean_usd <= limit_usd + _ROUNDING_USD
