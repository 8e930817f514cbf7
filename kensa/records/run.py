"""The result of a run: enough, alone, to merge, compare, explain and report."""

from collections.abc import Iterable
from typing import Literal

from msgspec.structs import replace

from kensa.records.base import Record
from kensa.records.comparison import Comparison
from kensa.records.labels import Agreement, Gap
from kensa.records.plan import PlannedCase, Shard
from kensa.records.provenance import Provenance, Scope
from kensa.records.trial import Trial
from kensa.records.unread import Unread
from kensa.records.variants import VariantResult

RUN_SCHEMA = "kensa.run/1"

Verdict = Literal["error", "skipped", "flaky", "partial", "pass", "fail"]
StopReason = Literal[
    "budget", "unpriced", "fail_fast", "incurable", "sigint", "sigterm", "storage", "internal"
]


class Stop(Record, frozen=True, kw_only=True):
    """Why a run ended before its last trial."""

    reason: StopReason
    message: str


class Notice(Record, frozen=True, kw_only=True):
    """A warning or a hint about a whole run."""

    level: Literal["warning", "hint"] = "warning"
    code: str | None = None
    message: str
    cure: str | None = None

    @property
    def text(self) -> str:
        return f"{self.message} {self.cure}" if self.cure else self.message


class Thresholds(Record, frozen=True, kw_only=True):
    min_pass_rate: float | None = None
    min_suite_pass_rate: float | None = None
    min_scores: dict[str, float] = {}
    max_cost_usd: float | None = None
    strict: bool = False
    max_cost_increase: float | None = None


class Case(PlannedCase, frozen=True, kw_only=True):
    verdict: Verdict
    fails_run: bool
    trials: list[Trial]
    confirming_trials: list[Trial] = []
    """Further trials that settle a suspected regression. They enter no verdict or rate."""
    pass_rate: float | None = None
    interval: tuple[float, float] | None = None
    explanation: str | None = None
    """Where a flaky case's passing and failing trials part."""
    example_trials: tuple[int, int] | None = None
    """A passing and a failing trial that show it, by index."""

    @property
    def every_trial(self) -> list[Trial]:
        return self.trials + self.confirming_trials

    def with_trials(self, trials: Iterable[Trial]) -> "Case":
        """Each takes the place of the trial that has its number, and the others are left out."""
        new = {each.index: each for each in trials}
        own, further = (
            [new[each.index] for each in old if each.index in new]
            for old in (self.trials, self.confirming_trials)
        )
        return replace(self, trials=own, confirming_trials=further)


class Cause(Record, frozen=True, kw_only=True):
    """Trials in which the same thing failed."""

    title: str
    cases: list[str]
    """Their ids, the most often struck first."""
    trials: int


class Spread(Record, frozen=True, kw_only=True):
    median: float
    p95: float


class Score(Record, frozen=True, kw_only=True):
    mean: float
    """Of each case's own mean."""
    interval: tuple[float, float] | None
    """95%, over cases. A number from one case has none."""
    cases: int
    trials: int
    missing: int
    """Trials that lack it, or that are left out for an error that is not the agent's."""


class Summary(Record, frozen=True, kw_only=True):
    verdicts: dict[str, int]
    pass_rate: float | None
    interval: tuple[float, float] | None
    pass_hat_k: dict[str, float]
    pass_at_k: dict[str, float]
    pass_rate_by_tag: dict[str, float]
    excluded_trials: int
    """Errors that are not the agent's, left out of the rates."""
    cost_usd: float | None
    judge_cost_usd: float | None
    user_cost_usd: float | None
    known_spend_usd: float
    retries: int
    retry_cost_usd: float | None
    trial_cost_usd: Spread | None
    trial_duration_ms: Spread | None
    scores: dict[str, Score] = {}
    confirming_trials: int = 0
    confirming_cost_usd: float | None = 0.0
    """All that they cost. Of the other figures, only `known_spend_usd` includes it."""
    cached_calls: int = 0
    """Model calls that a recording answered. They are in each cost, and in no spend."""
    live_calls: int = 0
    unread: Unread | None = None
    """If set, there may have been more live calls, and more spend."""
    saved_usd: float | None = 0.0
    """What the cached calls would have cost."""


class RunHeader(Record, frozen=True, kw_only=True):
    """What is true of a run apart from its cases."""

    schema: str = RUN_SCHEMA
    run_id: str
    release: str | None = None
    """The version of Kensa that ran it. Release 0.1.0 stored none."""
    started_at: str
    """ISO 8601, in UTC."""
    duration_s: float = 0.0
    fingerprint: str = ""
    """Of the whole suite, so equal in each of its shards."""
    thresholds: Thresholds = Thresholds()
    isolation: str | None = None
    shard: Shard | None = None
    replay_of: str | None = None
    stop: Stop | None = None
    unfinished_spend_usd: float = 0.0
    """What was spent on trials that have no outcome yet."""
    warnings: list[str] = []
    """Every report shows these."""
    hints: list[str] = []
    """Advice for whoever started the run. Only the terminal shows these."""
    notices: list[Notice] = []
    """The warnings and hints again, each with its code."""
    suite_size: int | None = None
    """How many evals the whole suite has, so equal in each of its shards."""
    baseline_reference: str | None = None
    """How to name the baseline in a command."""
    provenance: Provenance = Provenance()
    scope: Scope = Scope()
    cached_from: str | None = None
    """The run that `--cached` named."""
    shard_runs: list[str] = []
    """Of a merged run: the runs that hold its trials' logs."""
    variant_names: list[str] = []
    variant_flags: list[str] = []
    """How to ask for those variants in a command."""

    @property
    def is_measurement(self) -> bool:
        """A replay measures nothing new, so it is in no history, merge or baseline."""
        return self.replay_of is None

    @property
    def is_judged(self) -> bool:
        """False if the results of its judge checks were forced."""
        return all(each.code not in ("no_judge", "forced_judge") for each in self.notices)

    @property
    def every_variant(self) -> list[str | None]:
        """The values that a case's `variant` may have."""
        return [*self.variant_names] or [None]


class Run(RunHeader, frozen=True, kw_only=True):
    complete: bool
    exit_code: int
    summary: Summary
    cases: list[Case]
    causes: list[Cause] = []
    """Largest first."""
    comparison: Comparison | None = None
    variants: list[VariantResult] = []
    judge_agreement: list[Agreement] = []
    """From today's labels. Like `gaps`, it is filled in when the run is shown."""
    gaps: list[Gap] = []


class Overview(RunHeader, frozen=True, kw_only=True):
    """A result without its cases, which are skipped and never decoded."""

    complete: bool
    exit_code: int
    summary: Summary
    comparison: Comparison | None = None
