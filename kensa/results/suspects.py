"""Settles a suspect: a case that passed every trial of the baseline, and at most a quarter now.

A few trials cannot tell a broken case from the unluckiest of a hundred flaky ones. So a suspect
runs on, until Fisher's test reaches a level that allows for the whole suite, or no longer can.
"""

import math

from kensa.records.comparison import Suspicion, Tally
from kensa.results.significance import drop_p_value, is_significant

_LEVEL = 0.025
MAX_TRIALS_OF_A_SUSPECT = 40


def is_suspect(before: Tally, after: Tally) -> bool:
    return 0 < before.passes == before.trials and after.passes * 4 <= after.trials > 0


def together(after: Tally, confirming: Tally) -> Tally:
    return Tally(passes=after.passes + confirming.passes, trials=after.trials + confirming.trials)


def trials_to_settle(before: Tally, suite_size: int) -> int:
    """The fewest that make a regression if none of them passes."""
    counts = range(1, MAX_TRIALS_OF_A_SUSPECT)
    enough = (n for n in counts if is_significant(_p_of_none(before, n), _LEVEL / suite_size))
    return next(enough, MAX_TRIALS_OF_A_SUSPECT)


def suspicion(before: Tally, so_far: Tally, suite_size: int) -> Suspicion:
    needed = trials_to_settle(before, suite_size)
    # After a baseline of one or two trials the level may be out of reach. Forty failures must do.
    level = max(_LEVEL / suite_size, _p_of_none(before, needed))
    if is_significant(drop_p_value([(before, so_far)]), level):
        return "confirmed"
    at_worst = Tally(passes=so_far.passes, trials=max(needed, so_far.trials))
    return "unsettled" if is_significant(drop_p_value([(before, at_worst)]), level) else "cleared"


def _p_of_none(before: Tally, trials: int) -> float:
    return 1 / math.comb(trials + before.trials, trials)
