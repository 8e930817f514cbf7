"""Finds a forbidding check that a case breaks now, and was not seen to break in the baseline.

A count of passes hides this where the case failed before, for some milder reason. A test stops at
its first failed assertion, so only the baseline's trials that got past the check speak for it.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from kensa.records.comparison import Breach, Tally
from kensa.records.trial import FailedAt, Trial
from kensa.results.pairing import Paired
from kensa.results.verdicts import tally_of


def new_breach(pair: Paired) -> Breach | None:
    """The commonest, if there are several."""
    found: Counter[FailedAt] = Counter()
    for now, trials in (pair.after.failures or {}).items():
        known = [old for old in pair.before.failures or {} if _is_same(old, now, pair.is_edited)]
        for tool in (now.tools or [None]) if now.broke else []:
            if not any(tool is None or tool in old.tools for old in known):
                found[replace(now, tools=(tool,) if tool else ())] += trials
    if not found:
        return None
    at = max(found, key=found.__getitem__)
    return Breach(at=at, kept_before=_kept_before(pair, at), after=kept(at, pair.after.trials))


def kept(at: FailedAt, trials: Sequence[Trial]) -> Tally:
    """As passes, the trials that were not seen to break the check."""
    counted = tally_of(trials).trials
    failures = (trial.failed_at for trial in trials if trial.failed_at)
    broke = sum(_is_same(each, at) and set(at.tools) <= set(each.tools) for each in failures)
    return Tally(passes=counted - broke, trials=counted)


def _is_same(one: FailedAt, other: FailedAt, is_edited: bool = False) -> bool:
    may_have_moved = is_edited or not (one.place and other.place)
    return one.broke == other.broke and (may_have_moved or one.place == other.place)


def _kept_before(pair: Paired, at: FailedAt) -> int | None:
    before = pair.before
    if before.failures is None:
        return None
    if pair.is_edited or not at.place:
        return before.tally.passes
    # A row's `exclude` lists every tool of its own that was called, so it speaks for the others.
    lists_all = at.broke == "exclude" and len(at.place) > 1
    return before.tally.passes + sum(
        trials
        for old, trials in before.failures.items()
        if old.place > at.place or (lists_all and _is_same(old, at))
    )
