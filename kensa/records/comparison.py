"""How a run differs from a baseline."""

from typing import Literal

from kensa.records.base import Record

Change = Literal["regressed", "improved", "lower", "higher", "new", "gone", "unmeasured"]
Suspicion = Literal["confirmed", "cleared", "unsettled"]


class Tally(Record, frozen=True, kw_only=True):
    """A case's passes, out of the trials that say something about the agent."""

    passes: int
    trials: int


class CaseChange(Record, frozen=True, kw_only=True):
    test: str
    id: str
    params: str = ""
    change: Change
    """`lower` and `higher` are within noise; `unmeasured` has no trial that counts in this run."""
    before: Tally | None = None
    after: Tally | None = None
    p_value: float | None = None
    """One-sided, in the direction of the change. A suspect's counts its confirming trials."""
    suspect: Suspicion | None = None
    """Set if it passed every trial of the baseline, and at most a quarter of this run's."""
    confirming: Tally | None = None


class Shift(Record, frozen=True, kw_only=True):
    before: float
    after: float


class Comparison(Record, frozen=True, kw_only=True):
    """Every figure is over the cases that both runs measured."""

    baseline: str
    regressed: bool
    suite_regressed: bool = False
    suite_p_value: float | None = None
    """None in a shard, and where no case is shared."""
    shared_cases: int = 0
    too_few_trials: int = 0
    """How many shared cases have too few trials for any change in them to be significant."""
    unsettled: int = 0
    """How many suspects are neither confirmed nor cleared."""
    pass_rate: Shift | None = None
    trial_cost_usd: Shift | None = None
    """The mean over cases of the mean cost of a trial."""
    trial_duration_ms: Shift | None = None
    """The median over cases of the median duration of a trial."""
    changes: list[CaseChange] = []
    """Cases whose pass rate stayed the same are left out."""
