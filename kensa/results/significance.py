"""Exact tests of whether passes dropped by more than chance, in one case or over a suite.

If nothing changed, a case's passes in both runs together fall on either side like cards that are
dealt, so the later run's share of them is hypergeometric.
"""

import bisect
import functools
import math
from collections.abc import Sequence

from kensa.records.comparison import Tally

Pair = tuple[Tally, Tally]
"""A case before, and after."""

# Dropping chances this small from the tails keeps a convolution of thousands of cases quick.
_NEGLIGIBLE = 1e-18
# Five trials a side can be dealt in 252 ways, and four in only 70.
_FEWEST_DEALS = 200


def is_significant(p_value: float, level: float) -> bool:
    # A p-value that is exactly the level, such as 1/40, may round to just over it.
    return p_value <= level * (1 + 1e-9)


def drop_p_value(pairs: Sequence[Pair]) -> float:
    """The chance of so few passes after. For one case this is Fisher's one-sided test."""
    fewest, chances = 0, [1.0]
    for pair in pairs:
        case_fewest, case_chances = _chances(pair)
        fewest += case_fewest
        if len(case_chances) > 1:
            chances = _convolve(chances, case_chances)
            kept = [place for place, chance in enumerate(chances) if chance > _NEGLIGIBLE]
            fewest += kept[0]
            chances = chances[kept[0] : kept[-1] + 1]
    seen = sum(after.passes for _, after in pairs)
    return min(1.0, math.fsum(chances[: max(0, seen - fewest + 1)]))


def level_per_case(pairs: Sequence[Pair], level: float) -> float:
    """Tarone's correction: Bonferroni over only the cases that could reach significance."""
    lowest_possible = sorted(_chances(pair)[1][0] for pair in pairs)
    shares = 1
    while bisect.bisect_right(lowest_possible, level / shares) > shares:
        shares += 1
    return level / shares


def has_too_few_trials(pair: Pair) -> bool:
    """Whether even a fall from all passes to none would be too weak to survive the correction."""
    before, after = pair
    return math.comb(before.trials + after.trials, after.trials) < _FEWEST_DEALS


@functools.lru_cache(maxsize=1024)
def _chances(pair: Pair) -> tuple[int, list[float]]:
    """The fewest passes that the later run could hold, and the chance of each count from there."""
    before, after = pair
    passes = before.passes + after.passes
    fewest = max(0, passes - before.trials)
    deals = _log_choose(before.trials + after.trials, passes)
    return fewest, [
        math.exp(_log_choose(after.trials, n) + _log_choose(before.trials, passes - n) - deals)
        for n in range(fewest, min(passes, after.trials) + 1)
    ]


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _convolve(first: list[float], second: list[float]) -> list[float]:
    total = [0.0] * (len(first) + len(second) - 1)
    for shift, weight in enumerate(second):
        if weight > _NEGLIGIBLE:
            for place, chance in enumerate(first, shift):
                total[place] += weight * chance
    return total
