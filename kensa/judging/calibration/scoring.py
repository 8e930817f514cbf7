"""Turns a judge's decisions into rates. Pure functions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kensa.core.text import clip, count
from kensa.judging.calibration.labels import Example
from kensa.judging.calibration.record import Finding, JudgeScore, Rate
from kensa.judging.client import Answer, ChosenModel
from kensa.judging.decision import Decision
from kensa.records.settings import Price
from kensa.results.statistics import wilson
from kensa.traces.calls import ModelCall
from kensa.traces.pricing import Unpriced, cost_of

MAX_FINDING_CHARS = 600


class Judged(NamedTuple):
    example: Example
    decisions: Sequence[Decision]

    @property
    def verdicts(self) -> list[bool]:
        return [decision.passed for decision in self.decisions if decision.passed is not None]


def score(
    chosen: ChosenModel,
    judged: Sequence[Judged],
    *,
    threshold: float | None,
    prices: Mapping[str, Price],
) -> JudgeScore:
    decisions = [decision for each in judged for decision in each.decisions]
    undecided_calls = sum(decision.passed is None for decision in decisions)
    positive, negative = _agreement(judged, label=True), _agreement(judged, label=False)
    shortfalls = [
        f"its {name} rate, {found.rate:.1%}, is below {threshold:.1%}"
        for name, found in (("true-positive", positive), ("true-negative", negative))
        if found and threshold is not None and round(found.rate, 9) < threshold
    ]
    if undecided_calls:
        shortfalls.append(f"it could not decide {count(undecided_calls, 'time')}")
    repeated = [each.verdicts for each in judged if len(each.verdicts) > 1]
    costs = [_cost_usd(chosen, d.answer, prices) for d in decisions if d.answer.replied]
    return JudgeScore(
        model=chosen.model,
        provider=chosen.provider,
        true_positive=positive,
        true_negative=negative,
        self_contradiction=_rate([len(set(verdicts)) > 1 for verdicts in repeated]),
        kappa=_kappa(positive, negative) if positive and negative else None,
        calls=len(decisions),
        undecided_calls=undecided_calls,
        invented_quotes=sum(len(decision.invented) for decision in decisions),
        cost_usd=None if None in costs else sum(filter(None, costs), 0.0),
        disagreements=[f for each in judged if (f := _finding(each, not each.example.label))],
        undecided=[f for each in judged if (f := _finding(each, None))],
        shortfalls=shortfalls,
    )


def _agreement(judged: Sequence[Judged], *, label: bool) -> Rate | None:
    """Not a majority vote: an eval asks its judge once, so each repeat counts as it fell."""
    verdicts = [each.verdicts for each in judged if each.example.label is label]
    return _rate([each.count(label) / len(each) for each in verdicts if each])


def _rate(shares: Sequence[float]) -> Rate | None:
    """Repeats of one example are not independent, so the interval counts examples."""
    if not shares:
        return None
    rate = sum(shares) / len(shares)
    low, high = wilson(rate, len(shares))
    return Rate(rate=rate, low=low, high=high, examples=len(shares))


def _kappa(positive: Rate, negative: Rate) -> float:
    labelled_pass = positive.examples / (positive.examples + negative.examples)
    agreed = labelled_pass * positive.rate + (1 - labelled_pass) * negative.rate
    judged_pass = labelled_pass * positive.rate + (1 - labelled_pass) * (1 - negative.rate)
    by_chance = labelled_pass * judged_pass + (1 - labelled_pass) * (1 - judged_pass)
    return (agreed - by_chance) / (1 - by_chance)


def _finding(judged: Judged, verdict: bool | None) -> Finding | None:
    decision = next((each for each in judged.decisions if each.passed is verdict), None)
    if decision is None:
        return None
    example = judged.example
    return Finding(
        id=example.id,
        line=example.line,
        criteria=clip(example.criteria, MAX_FINDING_CHARS),
        output=clip(example.shown["output"], MAX_FINDING_CHARS),
        label=example.label,
        verdicts=[each.passed for each in judged.decisions],
        reason=decision.answer.error or clip(decision.reasoning, MAX_FINDING_CHARS),
    )


def _cost_usd(chosen: ChosenModel, answer: Answer, prices: Mapping[str, Price]) -> float | None:
    call = ModelCall(
        span_ids=(),
        start_ns=0,
        end_ns=None,
        provider=chosen.provider,
        model=chosen.model,
        usage=answer.usage,
    )
    cost = cost_of(call, prices)
    return None if isinstance(cost, Unpriced) else cost
