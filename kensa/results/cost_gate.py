"""--max-cost-increase: whether the cost of a trial rose by more than a fraction, beyond noise."""

import math
import statistics
from collections.abc import Sequence

from kensa.records.comparison import CostGate
from kensa.records.trial import Trial
from kensa.results.verdicts import counts_as_failed

# Student's t at one-sided 0.025, by degrees of freedom. Between two rows, the stricter holds.
_T = {
    1: 12.71,
    2: 4.30,
    3: 3.18,
    4: 2.78,
    5: 2.57,
    7: 2.36,
    10: 2.23,
    15: 2.13,
    30: 2.04,
    120: 1.98,
}
# A baseline file keeps six digits of each cost.
_ROUNDING = 1e-5

_Costs = tuple[list[float], list[float]]


def costs_of(trials: Sequence[Trial]) -> list[float]:
    counted = (trial for trial in trials if trial.status == "pass" or counts_as_failed(trial))
    return [trial.cost_usd for trial in counted if trial.cost_usd is not None]


def cost_gate(shared: Sequence[tuple[Sequence[Trial], Sequence[Trial]]], most: float) -> CostGate:
    """Each of `shared` is a case's trials in the baseline, and now."""
    pairs = [(costs_of(before), costs_of(after)) for before, after in shared]
    pairs = [(before, after) for before, after in pairs if before and after]
    # A trial that crashed or hung has no cost either, and is judged as a failure.
    ended = (trial for _, after in shared for trial in after if trial.status in ("pass", "fail"))
    if not pairs or any(trial.cost_usd is None for trial in ended):
        return "unknown"
    before, after = (math.fsum(map(statistics.fmean, side)) for side in zip(*pairs, strict=True))
    excess = after - (1 + most) * before
    if excess <= _ROUNDING * before:
        return "within"
    variance, freedom = _noise(pairs, 1 + most, after / before if before else 1.0)
    t = _T[max(each for each in _T if each <= max(1, freedom))]
    return "exceeded" if excess > t * math.sqrt(variance) else "noise"


def _noise(pairs: Sequence[_Costs], allowed: float, ratio: float) -> tuple[float, float]:
    """The variance of the excess, and its degrees of freedom."""
    if all(len(side) > 1 for pair in pairs for side in pair):
        terms = [
            (scale**2 * statistics.variance(side) / len(side), len(side) - 1)
            for pair in pairs
            for scale, side in zip((allowed, 1.0), pair, strict=True)
        ]
        variance = math.fsum(part for part, _ in terms)
        spread = math.fsum(part**2 / freedom for part, freedom in terms)
        return variance, variance**2 / spread if spread else 1  # Welch and Satterthwaite.
    if len(pairs) == 1:
        return 0.0, 1  # Nothing shows the noise, so the figures stand as they are.
    # Single trials show it only in how unevenly the cases moved.
    residues = [statistics.fmean(new) - ratio * statistics.fmean(old) for old, new in pairs]
    return len(pairs) * statistics.variance(residues), len(pairs) - 1
