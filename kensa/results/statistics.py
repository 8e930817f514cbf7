"""Pass rates, their intervals, pass^k and pass@k, and what a run cost."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args

from kensa.records.comparison import Tally
from kensa.records.plan import PlannedCase
from kensa.records.run import Spread, Summary, Verdict
from kensa.records.trial import Trial
from kensa.records.unread import all_unread
from kensa.results.verdicts import is_excluded, tally_of, verdict_of

_Z_95 = 1.959963984540054


def wilson(rate: float, samples: int) -> tuple[float, float]:
    """The 95% interval of a rate."""
    pull = _Z_95**2 / samples
    centre = (rate + pull / 2) / (1 + pull)
    half = _Z_95 * math.sqrt((rate * (1 - rate) + pull / 4) / samples) / (1 + pull)
    return (centre - half if rate > 0 else 0.0, centre + half if rate < 1 else 1.0)


def rate_of(tally: Tally) -> float:
    return tally.passes / tally.trials


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def spread_of(values: Iterable[float | None]) -> Spread | None:
    """The median and 95th percentile of the known values, by linear interpolation."""
    known = sorted(value for value in values if value is not None)

    def at(share: float) -> float:
        below, beyond = divmod(share * (len(known) - 1), 1)
        low, high = known[int(below)], known[min(int(below) + 1, len(known) - 1)]
        return low + (high - low) * beyond

    return Spread(median=at(0.5), p95=at(0.95)) if known else None


def pass_hat_k(tallies: Sequence[Tally]) -> dict[str, float]:
    """The chance that all of k trials pass, averaged over the cases that have k trials."""
    chances: defaultdict[int, list[float]] = defaultdict(list)
    for tally in tallies:
        chance = 1.0
        for drawn in range(tally.trials):
            chance *= max(0, tally.passes - drawn) / (tally.trials - drawn)
            chances[drawn + 1].append(chance)
    return {str(k): mean(of_cases) for k, of_cases in chances.items()}


def pass_at_k(tallies: Sequence[Tally]) -> dict[str, float]:
    """The chance that one of k trials passes: that not all of them fail."""
    failures = [Tally(passes=each.trials - each.passes, trials=each.trials) for each in tallies]
    return {k: 1 - all_fail for k, all_fail in pass_hat_k(failures).items()}


def agent_cost_usd(trials: Iterable[Trial]) -> float | None:
    return total(trial.cost_usd for trial in trials if _may_have_run_agent(trial))


def summarise(cases: Sequence[tuple[PlannedCase, list[Trial]]]) -> Summary:
    verdicts = Counter(verdict_of(case, trials) for case, trials in cases)
    every_trial = [trial for _, trials in cases for trial in trials]
    eval_trials = [trial for case, trials in cases if case.is_eval for trial in trials]
    counted = [trial for trial in eval_trials if trial.status != "skip" and not is_excluded(trial)]
    tallies, measured = [], set()
    rates_by_tag: defaultdict[str, list[float]] = defaultdict(list)
    for case, trials in cases:
        tally = tally_of(trials)
        if case.is_eval and tally.trials:
            tallies.append(tally)
            measured.add(case.eval_key)
            for tag in set(case.tags):
                rates_by_tag[tag].append(rate_of(tally))
    pass_rate = mean([rate_of(tally) for tally in tallies]) if tallies else None
    return Summary(
        verdicts={verdict: verdicts[verdict] for verdict in get_args(Verdict)},
        pass_rate=pass_rate,
        # Trials of one case are not independent, so the sample is the cases.
        interval=None if pass_rate is None else wilson(pass_rate, len(measured)),
        pass_hat_k=pass_hat_k(tallies),
        pass_at_k=pass_at_k(tallies),
        pass_rate_by_tag={tag: mean(rates) for tag, rates in sorted(rates_by_tag.items())},
        excluded_trials=sum(map(is_excluded, eval_trials)),
        cost_usd=agent_cost_usd(eval_trials),
        judge_cost_usd=total(trial.judge_cost_usd for trial in every_trial),
        user_cost_usd=total(trial.user_cost_usd for trial in every_trial),
        known_spend_usd=known_spend_usd(every_trial),
        retries=sum(trial.retries for trial in every_trial),
        retry_cost_usd=total(trial.retry_cost_usd for trial in every_trial),
        trial_cost_usd=spread_of(trial.cost_usd for trial in counted),
        trial_duration_ms=spread_of(trial.duration_ms for trial in counted),
        cached_calls=sum(trial.cached_calls for trial in every_trial),
        live_calls=sum(trial.live_calls for trial in every_trial),
        unread=all_unread(trial.unread for trial in every_trial),
        saved_usd=total(trial.saved_usd for trial in every_trial),
    )


def known_spend_usd(trials: Iterable[Trial]) -> float:
    return math.fsum(trial.known_spend_usd + (trial.retry_cost_usd or 0.0) for trial in trials)


def whole_cost_usd(trials: Iterable[Trial]) -> float | None:
    return total(
        cost
        for each in filter(_may_have_run_agent, trials)
        for cost in (each.cost_usd, each.judge_cost_usd, each.user_cost_usd, each.retry_cost_usd)
    )


def _may_have_run_agent(trial: Trial) -> bool:
    """A trial that ended before its agent began must not make the whole total unknown."""
    ended_early = trial.status == "skip" or trial.error_kind in ("setup", "collection")
    return not ended_early or bool(trial.steps) or trial.cost_usd is not None


def total(amounts: Iterable[float | None]) -> float | None:
    every = list(amounts)
    return None if None in every else math.fsum(amount or 0.0 for amount in every)
