"""Compares a run with a baseline, telling a regression from bad luck."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from kensa.records.baseline import AnyBaseline
from kensa.records.comparison import CaseChange, Change, Comparison, Shift, Tally
from kensa.records.plan import Shard
from kensa.records.provenance import Scope
from kensa.records.run import Run, RunHeader
from kensa.records.trial import CaseId, ReadWhole, Trial, as_stored
from kensa.results.breaches import new_breach
from kensa.results.confirmation import (
    breach_pair,
    can_prove_a_fall,
    gravest,
    reaches_level,
    suspected_falls,
    suspicion,
)
from kensa.results.cost_gate import cost_gate
from kensa.results.pairing import Cases, Measured, Pairing, measure_evals, pair_with
from kensa.results.provenance import differences
from kensa.results.scores import score_changes
from kensa.results.significance import (
    Pair,
    drop_p_value,
    has_too_few_trials,
    is_significant,
    level_per_case,
)
from kensa.results.statistics import mean, rate_of, spread_of
from kensa.results.verdicts import tally_of

# For each of the two tests, the suite's and the cases', so that false alarms stay under 5%.
_LEVEL = 0.025
_WHOLE = Scope()
_GRAVEST_FIRST = ("exceeded", "unknown", "noise", "within")


def whole_suite_size(baseline: AnyBaseline, cases: Cases, known: int | None) -> int:
    """The baseline counts too, so that a rerun of a few cases is held to the same level."""
    before = (
        sum(c.is_eval for c in baseline.cases) if isinstance(baseline, Run) else len(baseline.cases)
    )
    return max(1, before, known or sum(case.is_eval for case, _ in cases))


def compare_runs(
    baseline: AnyBaseline,
    header: RunHeader,
    cases: Cases,
    confirming: Mapping[CaseId, list[Trial]],
    read_whole: ReadWhole = as_stored,
) -> Comparison:
    """The passes, and also the scores, the cost and what the two runs ran."""
    shard, scope, most = header.shard, header.scope, header.thresholds.max_cost_increase
    pairing = pair_with(baseline, measure_evals(cases), scope, shard)
    suite_size = whole_suite_size(baseline, cases, header.suite_size)
    passes = _compare_passes(baseline.run_id, pairing, cases, shard, confirming, suite_size, scope)
    shared = [each for each in pairing.pairs.values() if each.is_shared]
    scores, gates = {}, []
    for variant in header.every_variant:
        own = [each for each in shared if each.after.key.variant == variant]
        unedited = [(each.before.scores, each.after.scores) for each in own if not each.is_edited]
        for name, change in score_changes(unedited).items():
            scores[f"{name} ({variant})" if variant else name] = change
        if most is not None and own and not shard:
            gates.append(cost_gate(own, most))
    is_whole = len(shared) == len(pairing.before)
    return replace(
        passes,
        scores=scores,
        differences=differences(baseline, header, shared, read_whole, is_whole=is_whole),
        cost_gate=min(gates, key=_GRAVEST_FIRST.index, default=None),
    )


def compare(
    baseline: AnyBaseline,
    cases: Cases,
    shard: Shard | None = None,
    *,
    confirming: Mapping[CaseId, list[Trial]] = {},
    suite_size: int | None = None,
    scope: Scope = _WHOLE,
) -> Comparison:
    """The passes alone."""
    pairing = pair_with(baseline, measure_evals(cases), scope, shard)
    suite_size = whole_suite_size(baseline, cases, suite_size)
    return _compare_passes(baseline.run_id, pairing, cases, shard, confirming, suite_size, scope)


def _compare_passes(
    name: str,
    pairing: Pairing,
    cases: Cases,
    shard: Shard | None,
    confirming: Mapping[CaseId, list[Trial]],
    suite_size: int,
    scope: Scope,
) -> Comparison:
    earlier, after = pairing.before, pairing.after
    edited = {key for key, each in pairing.pairs.items() if each.is_edited}
    before = {key: measured for key, measured in earlier.items() if measured.tally.trials}
    shared = [key for key, each in pairing.pairs.items() if each.is_shared]
    pairs = {key: (before[key].tally, after[key].tally) for key in shared}
    unedited = [key for key in shared if key not in edited]
    p_values = {} if shard else _suite_p_values(pairs, edited)
    p_value = min(p_values.values(), default=None)
    suite_regressed = p_value is not None and is_significant(p_value, _LEVEL)
    level = _LEVEL / (shard.count if shard else 1)
    is_steady = not shard and not suite_regressed
    moved = _moved(pairs, level, suite_is_steady=is_steady)
    # Only a case that always passed gets a second hearing once its passes have condemned it.
    closed = {k for k, c in moved.items() if c.change == "regressed" and rate_of(pairs[k][0]) < 1}
    for key in shared:
        if breach := new_breach(pairing.pairs[key]):
            moved[key] = replace(
                moved.get(key) or _change(key, "lower", *pairs[key]), breach=breach
            )
    moved |= _regressed_by_breach(moved, pairs, level, suite_is_steady=is_steady)
    for case, trials in cases:
        if case.key in moved and case.key not in closed and len(trials) >= case.configured_trials:
            further = confirming.get(case.key, [])
            moved[case.key] = _as_suspect(moved[case.key], further, suite_size)

    changes = []
    for key, now in after.items():
        if key not in before and (now.tally.trials or key not in earlier):
            changes.append(_change(key, "new", None, now.tally))
        elif key in before and key not in pairs:
            changes.append(_change(key, "unmeasured", before[key].tally, None))
        elif key in pairs and key in edited:
            changes.append(_as_edited(moved.get(key) or _change(key, "edited", *pairs[key])))
        elif key in moved:
            changes.append(moved[key])
    absent = [] if shard else [key for key in earlier if key not in after]
    gone = [key for key in absent if scope.covers(key.test)]
    changes += [_change(key, "gone", earlier[key].tally, None) for key in gone]
    missing = [] if shard else [each.key for each in changes if each.is_missing]
    lacking, measured = (Counter(key.variant for key in keys) for keys in (missing, shared))

    def shift(
        figure: Callable[[Measured], float | None],
        average: Callable[[list[float]], float | None],
        keys: list[CaseId] = shared,
    ) -> Shift | None:
        figures = [(figure(before[key]), figure(after[key])) for key in keys]
        known = [(old, new) for old, new in figures if old is not None and new is not None]
        if not known:
            return None
        old, new = (average(list(side)) or 0.0 for side in zip(*known, strict=True))
        return Shift(before=old, after=new)

    pass_rate = shift(lambda case: rate_of(case.tally), mean)
    if pass_rate and pass_rate.after >= pass_rate.before:  # A rise is claimed on equal terms only.
        pass_rate = shift(lambda case: rate_of(case.tally), mean, unedited)
    return Comparison(
        baseline=name,
        regressed=suite_regressed or any(each.change == "regressed" for each in changes),
        suite_regressed=suite_regressed,
        suite_p_value=p_value,
        regressed_variants=[
            each for each, p in p_values.items() if each and is_significant(p, _LEVEL)
        ],
        shared_cases=len(shared),
        too_few_trials=sum(map(has_too_few_trials, pairs.values())),
        unsettled=sum(each.suspect == "unsettled" for each in changes),
        pass_rate=pass_rate,
        trial_cost_usd=shift(lambda case: mean(case.costs_usd) if case.costs_usd else None, mean),
        trial_duration_ms=shift(lambda case: _median(case.durations_ms), _median),
        changes=changes,
        left_out=len(absent) - len(gone),
        missing_cases=len({key.under(None) for key in missing}),
        misses_most=any(lacking[variant] > measured[variant] for variant in lacking),
    )


def _suite_p_values(pairs: dict[CaseId, Pair], edited: set[CaseId]) -> dict[str | None, float]:
    """One for each variant, with Bonferroni's correction over them."""
    found = {}
    variants = dict.fromkeys(key.variant for key in pairs)
    for variant in variants:
        own = {key: pair for key, pair in pairs.items() if key.variant == variant}
        p_value = drop_p_value([*own.values()])
        unedited = [pair for key, pair in own.items() if key not in edited]
        if 0 < len(unedited) < len(own):
            # What a weakened case gains must not hide what the others lose.
            p_value = min(p_value, drop_p_value(unedited))
        found[variant] = min(1.0, p_value * len(variants))
    return found


def _moved(
    pairs: dict[CaseId, Pair], level: float, *, suite_is_steady: bool
) -> dict[CaseId, CaseChange]:
    drop_level = level_per_case(list(pairs.values()), level)
    rise_level = level_per_case([(after, before) for before, after in pairs.values()], level)
    moved = {}
    for key, (before, after) in pairs.items():
        rise = rate_of(after) - rate_of(before)
        if not rise:
            continue
        p_value = drop_p_value([(after, before) if rise > 0 else (before, after)])
        real = is_significant(p_value, rise_level if rise > 0 else drop_level)
        # From every trial to none may be chance only if the tests had the power to say so.
        real |= abs(rise) == 1 and (has_too_few_trials((before, after)) or not suite_is_steady)
        change: Change
        if rise > 0:
            change = "improved" if real else "higher"
        else:
            change = "regressed" if real else "lower"
        moved[key] = _change(key, change, before, after, p_value)
    return moved


def _regressed_by_breach(
    moved: dict[CaseId, CaseChange],
    pairs: dict[CaseId, Pair],
    level: float,
    *,
    suite_is_steady: bool,
) -> dict[CaseId, CaseChange]:
    """The tests of one case, applied to its breach in place of its passes."""
    breaches = {key: pair for key, each in moved.items() if (pair := breach_pair(each))}
    tested = _moved(pairs | breaches, level, suite_is_steady=suite_is_steady) if breaches else {}
    return {
        key: replace(moved[key], change="regressed", p_value=each.p_value)
        for key, each in tested.items()
        if key in breaches and each.change == "regressed"
    }


def _as_suspect(change: CaseChange, trials: Sequence[Trial], suite_size: int) -> CaseChange:
    falls, further = suspected_falls(change, trials, suite_size), tally_of(trials)
    before, after = change.before, change.after
    if before and after and not after.passes and change.change != "regressed":
        passed_mostly = before.passes * 2 > before.trials
        unprovable = passed_mostly and not can_prove_a_fall(before, after, suite_size)
        change = replace(change, unprovable=unprovable)
    if not falls:
        return change
    # The configured trials alone may be more than the first test needs.
    is_proven = not further.trials and any(reaches_level(*each, suite_size) for each in falls)
    found = "confirmed" if is_proven else gravest([suspicion(*each, suite_size) for each in falls])
    change = replace(change, suspect=found, confirming=further if further.trials else None)
    # Only new evidence may overturn what the other tests of a case have found.
    if found == "unsettled" or (found == "cleared" and not further.trials):
        return change
    return replace(
        change,
        change="regressed" if found == "confirmed" else "lower",
        p_value=min(drop_p_value([each]) for each in falls),
        unprovable=change.unprovable and found != "confirmed",
    )


def _as_edited(change: CaseChange) -> CaseChange:
    """An edit earns no claim of improvement, and excuses no regression."""
    if change.change == "regressed":
        return replace(change, edited=True)
    p_value = change.p_value if change.suspect else None
    return replace(change, change="edited", edited=True, p_value=p_value)


def _change(
    key: CaseId,
    change: Change,
    before: Tally | None,
    after: Tally | None,
    p_value: float | None = None,
) -> CaseChange:
    return CaseChange(
        test=key.test,
        id=key.case,
        params=key.params,
        variant=key.variant,
        change=change,
        before=before,
        after=after,
        p_value=p_value,
    )


def _median(values: Sequence[float]) -> float | None:
    spread = spread_of(values)
    return spread.median if spread else None
