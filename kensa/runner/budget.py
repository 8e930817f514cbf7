"""Decides whether another trial fits under --max-cost, allowing for those in flight."""

from kensa.records.trial import Trial

_TOLERANCE = 0.1
# An estimate from n priced trials may commit this many times n at once.
_TRIALS_PER_ESTIMATE = 4
_ROUNDING_USD = 1e-9


class Budget:
    def __init__(self, cap_usd: float | None) -> None:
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
