"""Folds a run's trials into its result: verdicts, statistics, gates and the exit code."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from kensa.records.baseline import AnyBaseline
from kensa.records.plan import PlannedCase
from kensa.records.run import Case, Notice, Run, RunHeader, Summary, Thresholds
from kensa.records.trial import CaseId, ReadWhole, Trial, as_stored
from kensa.records.unread import all_unread
from kensa.results import cache_misses
from kensa.results.causes import diagnosed
from kensa.results.comparison import compare_runs
from kensa.results.gates import exit_code_of, gates_of, suite_rates, suite_too_low
from kensa.results.notices import notices_of, with_notices
from kensa.results.pairing import usual_variant
from kensa.results.provenance import with_usage
from kensa.results.scores import summarise_scores
from kensa.results.state import RunState
from kensa.results.statistics import known_spend_usd, rate_of, summarise, whole_cost_usd, wilson
from kensa.results.variants import compare_variants, same_requests, sides_of
from kensa.results.verdicts import CaseGates, fails_run, tally_of, verdict_of

_LEFT_TO_MERGE = Notice(
    code="left_to_merge",
    message="Suite-wide gates are left to `kensa merge`: this is one shard of the suite.",
)
_PART_BASELINE = Notice(
    code="part_baseline",
    message="The baseline is incomplete or one shard, so the cases that it lacks count as new.",
)
# These are made afresh whenever a stored run is merged or compared.
_MADE_AFRESH = (
    _LEFT_TO_MERGE.code,
    _PART_BASELINE.code,
    "other_variants",
    "same_requests",
    *cache_misses.CODES,
)


def build_run(
    header: RunHeader,
    cases: Sequence[tuple[PlannedCase, list[Trial]]],
    *,
    baseline: AnyBaseline | None = None,
    confirming: Mapping[CaseId, list[Trial]] = {},
    read_whole: ReadWhole = as_stored,
) -> Run:
    cases = sorted(cases, key=lambda entry: entry[0].position)
    summary = _with_spend(summarise(cases), [t for trials in confirming.values() for t in trials])
    summary = replace(
        summary,
        scores=summarise_scores(_trials_by_eval(cases)),
        known_spend_usd=summary.known_spend_usd + header.unfinished_spend_usd,
    )
    every_trial = [trial for _, trials in cases for trial in trials]
    header = replace(header, provenance=with_usage(header.provenance, every_trial))
    comparison = compare_runs(baseline, header, cases, confirming, read_whole) if baseline else None
    changes = {each.key: each.change for each in (comparison.changes if comparison else [])}
    sides = sides_of(header.variant_names, cases)
    variants = compare_variants(sides)
    rates = suite_rates(summary, variants)
    judged = []
    for case, trials in cases:
        change = changes.get(case.key)
        gates = CaseGates(
            suite_too_low=suite_too_low(header, rates.get(case.variant)),
            regressed=change == "regressed" if comparison else None,
            is_new=change == "new",
        )
        result = _judge(case, trials, header.thresholds, gates)
        judged.append(replace(result, confirming_trials=confirming.get(case.key, [])))

    notices = [each for each in notices_of(header) if each.code not in _MADE_AFRESH]
    if header.cached_from:
        notices += cache_misses.notices_of_misses([t for _, trials in cases for t in trials])
    notices += same_requests(sides)
    has_gate = header.thresholds.min_suite_pass_rate is not None or header.thresholds.min_scores
    if header.shard and (comparison or has_gate):
        notices.append(_LEFT_TO_MERGE)
    if isinstance(baseline, Run) and (baseline.shard or not baseline.complete):
        notices.append(_PART_BASELINE)
    if baseline and baseline.variant_names:
        notices += _unlike_baseline(baseline, header.variant_names)
    complete = not header.stop and all(len(c.trials) >= c.configured_trials for c in judged)
    run = Run(
        **_fields(with_notices(header, notices), RunHeader),
        complete=complete,
        exit_code=0,
        summary=summary,
        cases=judged,
        comparison=comparison,
        variants=variants,
    )
    return diagnosed(replace(run, exit_code=int(exit_code_of(gates_of(run)))))


def run_so_far(state: RunState, baseline: AnyBaseline | None, read_whole: ReadWhole) -> Run:
    cases, confirming = state.cases_with_trials(), state.confirming_trials()
    header = replace(state.header, unfinished_spend_usd=state.unfinished_spend_usd)
    return build_run(header, cases, baseline=baseline, confirming=confirming, read_whole=read_whole)


def judge_again(
    header: RunHeader,
    cases: Sequence[Case],
    baseline: AnyBaseline | None,
    read_whole: ReadWhole = as_stored,
) -> Run:
    """Of cases that were stored."""
    confirming = {case.key: case.confirming_trials for case in cases}
    with_trials = [(case, case.trials) for case in cases]
    return build_run(
        header, with_trials, baseline=baseline, confirming=confirming, read_whole=read_whole
    )


def _with_spend(summary: Summary, confirming: Sequence[Trial]) -> Summary:
    """They enter no rate, and are paid for all the same."""
    return replace(
        summary,
        known_spend_usd=summary.known_spend_usd + known_spend_usd(confirming),
        live_calls=summary.live_calls + sum(trial.live_calls for trial in confirming),
        unread=all_unread([summary.unread, *(trial.unread for trial in confirming)]),
        confirming_trials=len(confirming),
        confirming_cost_usd=whole_cost_usd(confirming),
    )


def _unlike_baseline(baseline: AnyBaseline, ours: list[str]) -> list[Notice]:
    theirs = baseline.variant_names
    if not (lacking := [name for name in ours if name not in theirs]) and ours:
        return []
    who = f"The baseline lacks the variant {lacking[0]!r}, so that" if ours else "This run"
    message = f"{who} is compared with the baseline's variant {usual_variant(baseline)!r}."
    return [Notice(code="other_variants", message=message)]


def _judge(
    case: PlannedCase, trials: list[Trial], thresholds: Thresholds, gates: CaseGates
) -> Case:
    tally = tally_of(trials)
    rate = rate_of(tally) if case.is_eval and tally.trials else None
    return Case(
        **_fields(case, PlannedCase),
        verdict=verdict_of(case, trials),
        fails_run=fails_run(case, trials, thresholds, gates),
        trials=trials,
        pass_rate=rate,
        interval=None if rate is None else wilson(rate, tally.trials),
    )


def _trials_by_eval(cases: Sequence[tuple[PlannedCase, list[Trial]]]) -> list[list[Trial]]:
    """A case is one sample, however many variants ran it."""
    found: dict[CaseId, list[Trial]] = {}
    for case, trials in cases:
        if case.is_eval or any(trial.scores for trial in trials):
            found.setdefault(case.eval_key, []).extend(trials)
    return list(found.values())


def _fields(record: object, kind: type[RunHeader | PlannedCase]) -> dict[str, Any]:
    """Only the fields of `kind`, so that a stored run or case can be judged again."""
    return {name: getattr(record, name) for name in kind.__struct_fields__}
