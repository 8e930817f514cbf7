"""Reduces each case to what a comparison reads, and pairs a run's cases with its baseline's."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kensa.records.baseline import AnyBaseline, BaselineCase
from kensa.records.comparison import Tally
from kensa.records.plan import PlannedCase, Shard
from kensa.records.provenance import Scope
from kensa.records.run import Run
from kensa.records.trial import CaseId, FailedAt, Trial
from kensa.results.scores import recorded_scores
from kensa.results.statistics import agent_cost_usd, mean
from kensa.results.verdicts import counts_as_failed, tally_of

Cases = Sequence[tuple[PlannedCase, list[Trial]]]
# As `kensa init --skill` and `--vary-file PATH=none` name it.
_CONTROL = re.compile(r"\bwithout_skill\b|[./]\S*=none\b")


class Measured(NamedTuple):
    """One case of a run or of a baseline file, over the trials that say something of the agent."""

    key: CaseId
    digest: str | None
    tally: Tally
    costs_usd: Sequence[float]
    """Those that are known."""
    total_cost_usd: float | None
    durations_ms: Sequence[float]
    scores: Mapping[str, float]
    """The mean of each."""
    ran: int
    """How many trials were not skipped."""
    scored: Mapping[str, int]
    """How many of those have each score."""
    prompt_digests: frozenset[str]
    failures: Mapping[FailedAt, int] | None
    """How many trials failed at each place. None if an earlier release did not store that."""
    trials: Sequence[Trial] = ()
    """A baseline file has none."""


class Paired(NamedTuple):
    before: Measured
    after: Measured

    @property
    def is_edited(self) -> bool:
        old, new = self.before.digest, self.after.digest
        return bool(old and new and old != new)

    @property
    def is_shared(self) -> bool:
        """Whether both runs measured it."""
        return bool(self.before.tally.trials and self.after.tally.trials)


class Pairing(NamedTuple):
    """Each case is under the key that it has now, if it has one."""

    before: dict[CaseId, Measured]
    after: dict[CaseId, Measured]
    pairs: dict[CaseId, Paired]


def measure(case: PlannedCase, trials: Sequence[Trial]) -> Measured:
    counted = [trial for trial in trials if trial.status == "pass" or counts_as_failed(trial)]
    scores = recorded_scores(counted)
    # A trial that hung has no duration of its own, and was slow all the same.
    times = ((t.wall_ms or None) if t.duration_ms is None else t.duration_ms for t in counted)
    places = [trial.failed_at for trial in counted if trial.status == "fail"]
    return Measured(
        key=case.key,
        digest=case.digest,
        tally=tally_of(counted),
        costs_usd=[trial.cost_usd for trial in counted if trial.cost_usd is not None],
        total_cost_usd=agent_cost_usd(trials),
        durations_ms=[each for each in times if each is not None],
        scores={name: mean(values) for name, values in scores.items()},
        ran=sum(trial.status != "skip" for trial in trials),
        scored={name: len(values) for name, values in scores.items()},
        prompt_digests=frozenset(digest for trial in trials for digest in trial.prompt_digests),
        failures=None if None in places else Counter(filter(None, places)),
        trials=trials,
    )


def measure_evals(cases: Cases) -> list[Measured]:
    return [measure(case, trials) for case, trials in cases if case.is_eval]


def evals_of(stored: AnyBaseline) -> list[Measured]:
    if isinstance(stored, Run):
        return measure_evals([(case, case.trials) for case in stored.cases])
    return [*map(_from_file, stored.cases)]


def usual_variant(baseline: AnyBaseline) -> str | None:
    """Its first, unless that is a control which lacks a skill or file: a broken agent equals it."""
    names = baseline.variant_names
    return next((name for name in names if not _CONTROL.search(name)), next(iter(names), None))


def pair_with(
    baseline: AnyBaseline, now: Sequence[Measured], scope: Scope, shard: Shard | None
) -> Pairing:
    """Each variant meets the baseline's variant of the same name, or else its usual one."""
    names, earlier, other = baseline.variant_names, evals_of(baseline), usual_variant(baseline)
    before = {
        case.key.under(variant): case
        for variant in dict.fromkeys(case.key.variant for case in now) or [None]
        for source in [variant if variant in names else other]
        for case in earlier
        if case.key.variant == source
    }
    return pair(before, {case.key: case for case in now}, scope, shard)


def pair(
    before: dict[CaseId, Measured], after: dict[CaseId, Measured], scope: Scope, shard: Shard | None
) -> Pairing:
    """A case whose test was renamed or moved is found by its id, if that is unique."""
    before = dict(before)
    uses_then, uses_now = (Counter(map(_without_test, side)) for side in (before, after))
    unmatched = {_without_test(key): key for key in after if key not in before}
    for key, old in list(before.items()):
        bare = _without_test(key)
        if bare not in unmatched or not uses_then[bare] == uses_now[bare] == 1:
            continue
        # In part of a suite the old test may still be there, and the id may be a coincidence.
        is_gone = scope.covers(key.test) and not shard
        if is_gone or not Paired(old, after[unmatched[bare]]).is_edited:
            before[unmatched[bare]] = before.pop(key)
    pairs = {key: Paired(before[key], now) for key, now in after.items() if key in before}
    return Pairing(before, after, pairs)


def _without_test(key: CaseId) -> CaseId:
    return replace(key, test="")


def _from_file(case: BaselineCase) -> Measured:
    is_unknown = case.failures is None and case.passes < case.trials
    return Measured(
        key=case.key,
        digest=case.digest,
        tally=Tally(passes=case.passes, trials=case.trials),
        costs_usd=case.costs_usd,
        total_cost_usd=sum(case.costs_usd) if len(case.costs_usd) == case.trials else None,
        durations_ms=(),
        scores=case.scores,
        ran=case.trials,
        scored=dict.fromkeys(case.scores, case.trials),
        prompt_digests=frozenset(case.prompt_digests),
        failures=None if is_unknown else dict(case.failures or ()),
    )
