"""Settles a suspect: a case that fell far, in its passes or in keeping to a forbidding check.

A few trials cannot tell a broken case from the unluckiest of a hundred flaky ones. So a suspect
runs on, and Fisher's test is applied twice, at a level that allows for the whole suite: at the
fewest trials that could reach the level, and at the most that a suspect gets. Testing after every
trial would raise the false alarms.
"""

import functools
import math
from collections.abc import Sequence

from kensa.records.comparison import CaseChange, Suspicion, Tally
from kensa.records.trial import Trial
from kensa.results.breaches import kept
from kensa.results.significance import Pair, drop_p_value, is_significant
from kensa.results.verdicts import tally_of

_LEVEL = 0.025
MAX_TRIALS_OF_A_SUSPECT = 60


def is_suspect(before: Tally, after: Tally, suite_size: int) -> bool:
    if before.passes == before.trials:
        return before.passes > 0 and after.passes * 5 <= after.trials * 2 > 0
    # A flaky case often passes seldom by chance, and each suspect costs trials.
    return not after.passes and after.trials > 0 and can_prove_a_fall(before, after, suite_size)


def can_prove_a_fall(before: Tally, after: Tally, suite_size: int) -> bool:
    at_worst = Tally(passes=0, trials=max(MAX_TRIALS_OF_A_SUSPECT, after.trials))
    return reaches_level(before, at_worst, suite_size)


def breach_pair(change: CaseChange) -> Pair | None:
    """As if the check were the case's only one. If the case always passed, its passes say more."""
    breach, before = change.breach, change.before
    if not (breach and breach.kept_before and before and before.passes < before.trials):
        return None
    return Tally(passes=breach.kept_before, trials=breach.kept_before), breach.after


def suspected_falls(change: CaseChange, further: Sequence[Trial], suite_size: int) -> list[Pair]:
    """What makes the case a suspect, if anything does, with its confirming trials added."""
    falls = []
    if change.before and change.after:
        falls.append((change.before, change.after, tally_of(further)))
    if change.breach and (pair := breach_pair(change)):
        falls.append((*pair, kept(change.breach.at, further)))
    return [
        (before, together(after, more))
        for before, after, more in falls
        if is_suspect(before, after, suite_size)
    ]


def gravest(found: Sequence[Suspicion]) -> Suspicion:
    return min(found, key=("confirmed", "unsettled", "cleared").index)


def together(one: Tally, other: Tally) -> Tally:
    return Tally(passes=one.passes + other.passes, trials=one.trials + other.trials)


@functools.lru_cache(maxsize=64)
def trials_to_settle(before: Tally, suite_size: int) -> int:
    """The fewest that make a regression if none of them passes."""
    counts = range(1, MAX_TRIALS_OF_A_SUSPECT)
    enough = (n for n in counts if is_significant(_p_of_none(before, n), _LEVEL / suite_size))
    return next(enough, MAX_TRIALS_OF_A_SUSPECT)


def reaches_level(before: Tally, so_far: Tally, suite_size: int) -> bool:
    level = _LEVEL / suite_size
    if before.passes == before.trials:
        # After a baseline of one or two trials that may be out of reach. Sixty failures must do.
        level = max(level, _p_of_none(before, MAX_TRIALS_OF_A_SUSPECT))
    return is_significant(drop_p_value([(before, so_far)]), level)


def suspicion(before: Tally, so_far: Tally, suite_size: int) -> Suspicion:
    # The first test is at a count where only a suspect with no pass can reach the level.
    is_tested = not so_far.passes or so_far.trials >= MAX_TRIALS_OF_A_SUSPECT
    if is_tested and reaches_level(before, so_far, suite_size):
        return "confirmed"
    at_worst = Tally(passes=so_far.passes, trials=max(MAX_TRIALS_OF_A_SUSPECT, so_far.trials))
    return "unsettled" if reaches_level(before, at_worst, suite_size) else "cleared"


@functools.lru_cache(maxsize=4096)
def trials_needed(before: Tally, so_far: Tally, suite_size: int) -> int:
    """How many more a suspect needs however they end, so that they may run side by side."""

    def settles(more: int, passes: int) -> bool:
        then = together(so_far, Tally(passes=passes, trials=more))
        return suspicion(before, then, suite_size) != "unsettled"

    counts = range(MAX_TRIALS_OF_A_SUSPECT + 1)
    return next(more for more in counts if settles(more, 0) or settles(more, more))


def _p_of_none(before: Tally, trials: int) -> float:
    return 1 / math.comb(trials + before.trials, trials)
