"""How a run differs from a baseline."""

from typing import Literal

from kensa.records.base import Record
from kensa.records.trial import CaseId, FailedAt

Change = Literal["regressed", "improved", "lower", "higher", "new", "gone", "unmeasured", "edited"]
CostGate = Literal["within", "noise", "exceeded", "unknown"]
Suspicion = Literal["confirmed", "cleared", "unsettled"]


class Tally(Record, frozen=True, kw_only=True):
    """A case's passes, out of the trials that say something about the agent."""

    passes: int
    trials: int


class Breach(Record, frozen=True, kw_only=True):
    """A forbidding check that a case breaks now, and was not seen to break in the baseline."""

    at: FailedAt
    kept_before: int | None
    """The baseline's trials that got past it. None if it does not say where its trials failed."""
    after: Tally
    """As passes, the trials that were not seen to break it."""


class CaseChange(Record, frozen=True, kw_only=True):
    test: str
    id: str
    params: str = ""
    variant: str | None = None
    change: Change
    """`lower` and `higher` are within noise; `unmeasured` has no trial that counts in this run."""
    before: Tally | None = None
    after: Tally | None = None
    p_value: float | None = None
    """One-sided, in the direction of the change. A suspect's counts its confirming trials."""
    suspect: Suspicion | None = None
    """Set if it fell so far, in its passes or its `breach`, that more trials can settle it."""
    confirming: Tally | None = None
    breach: Breach | None = None
    unprovable: bool = False
    """It never passes now, and passed mostly in the baseline, but too seldom to prove a fall."""
    edited: bool = False
    """Its fields or its test's body changed. Its `change` is then `edited`, unless it regressed."""

    @property
    def key(self) -> CaseId:
        return CaseId(self.test, self.id, self.params, self.variant)

    @property
    def has_unproved_breach(self) -> bool:
        """In most trials. In a large, flaky suite, a rarer one is nearly always there by chance."""
        after = self.breach.after if self.breach else None
        is_open = self.change != "regressed" and self.suspect != "cleared"
        return after is not None and is_open and after.passes * 2 < after.trials

    @property
    def is_missing(self) -> bool:
        """The baseline measured it, and this run should have and did not."""
        return self.change in ("gone", "unmeasured") and bool(self.before and self.before.trials)


class Difference(Record, frozen=True, kw_only=True):
    """In what the two runs ran."""

    what: str
    """`label`, `commit`, `branch`, `models`, `judge`, `system prompt` or `tool`."""
    name: str | None = None
    before: str | None = None
    after: str | None = None
    cases: int = 0
    """In how many of them the system prompt changed."""
    diff: list[str] = []
    """Of the first of those, if both runs hold its text."""


class Shift(Record, frozen=True, kw_only=True):
    before: float
    after: float


class ScoreChange(Shift, frozen=True, kw_only=True):
    """Of a score's mean, over the cases that have it in both runs."""

    difference: float
    interval: tuple[float, float] | None
    """95%, of the difference. One case has none."""
    cases: int


class Comparison(Record, frozen=True, kw_only=True):
    """Every figure is over the cases that both runs measured."""

    baseline: str
    regressed: bool
    suite_regressed: bool = False
    suite_p_value: float | None = None
    """None in a shard, and where no case is shared."""
    regressed_variants: list[str] = []
    """Those whose suite regressed. Each is tested alone, so that none hides another."""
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
    scores: dict[str, ScoreChange] = {}
    changes: list[CaseChange] = []
    """Cases whose pass rate stayed the same are left out, unless edited or with a `breach`."""
    left_out: int = 0
    """How many of the baseline's cases this run was not asked for."""
    missing_cases: int = 0
    """How many of the others it did not measure. A shard leaves this to the merge."""
    misses_most: bool = False
    """Under some variant it measured less than half of them, which fails the run."""
    differences: list[Difference] = []
    blame_command: str | None = None
    """For a regression from a stored run whose requests differ."""
    cost_gate: CostGate | None = None
    """Of --max-cost-increase. `noise` is a rise beyond it that may be chance."""

    @property
    def in_doubt(self) -> list[CaseId]:
        """The cases that may have regressed, whatever more trials of this run would show."""
        return [each.key for each in self.changes if each.has_unproved_breach or each.unprovable]

    @property
    def fails_on_cost(self) -> bool:
        return self.cost_gate in ("exceeded", "unknown")
