"""The words in which the terminal and the page describe one trial. All is safe to print."""

import json
from typing import Any, NamedTuple

from kensa.core.secrets import scrub_value
from kensa.core.text import count, dollars
from kensa.records.trial import Judgement, Step, Trial
from kensa.reports.wording import block, duration, line, trial_duration_ms

_STATUS_WORDS = {"error": "failed", "requested": "not seen to run", "open": "never ended"}


class StepLine(NamedTuple):
    """A step, or a judge's decision."""

    kind: str
    name: str
    facts: str
    problem: str
    texts: list[tuple[str, str]]
    depth: int = 0
    start_ms: float | None = None
    duration_ms: float | None = None


def trial_facts(trial: Trial) -> str:
    facts = [duration(trial_duration_ms(trial))]
    if trial.llm_turns:
        facts += [count(trial.llm_turns, "model turn"), *_tokens(trial)]
    if trial.steps:
        facts.append(f"cost {dollars(trial.cost_usd)}")
    spenders = (("judge", trial.judge_cost_usd), ("simulated user", trial.user_cost_usd))
    facts += [f"{who} {dollars(cost)}" for who, cost in spenders if cost != 0]
    if trial.retries:
        facts.append(f"retried {count(trial.retries, 'time')}")
    return ", ".join(facts)


def trial_notes(trial: Trial) -> list[str]:
    notes = [f"Warning: {line(warning)}" for warning in trial.warnings]
    notes += [f"Cost unknown: {line(reason)}" for reason in trial.unpriced]
    if trial.omitted_steps:
        notes.append(f"{count(trial.omitted_steps, 'more step')} did not fit in the result.")
    return notes


def entries(trial: Trial) -> list[StepLine]:
    return [*map(_step, trial.steps), *map(_judgement, trial.judgements)]


def _step(step: Step) -> StepLine:
    facts = [] if step.duration_ms is None else [duration(step.duration_ms)]
    facts += _tokens(step)
    if step.cost_usd:
        facts.append(dollars(step.cost_usd))
    texts = [("", step.text or None), ("arguments", step.arguments), ("result", step.result)]
    return StepLine(
        kind=step.kind,
        name=line(step.name),
        facts=", ".join(facts),
        problem=_STATUS_WORDS.get(step.status, ""),
        texts=[(name, _shown(value)) for name, value in texts if value is not None],
        depth=step.depth,
        start_ms=step.start_ms,
        duration_ms=step.duration_ms,
    )


def _judgement(judgement: Judgement) -> StepLine:
    texts = [("criteria", judgement.criteria), ("reason", judgement.error or judgement.reasoning)]
    texts += [("evidence", quote) for quote in judgement.evidence]
    facts = ["passed"] if judgement.passed else []
    if judgement.forced_by:
        facts.append(f"forced by {line(judgement.forced_by)}")
    return StepLine(
        kind="judge",
        name=line(judgement.model or ""),
        facts=", ".join(facts),
        problem="could not decide" if judgement.error else "" if judgement.passed else "rejected",
        texts=[(name, block(text)) for name, text in texts if text],
    )


def _tokens(usage: Step | Trial) -> list[str]:
    if usage.input_tokens is None or usage.output_tokens is None:
        return []
    return [f"{usage.input_tokens:,} → {usage.output_tokens:,} tokens"]


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return block(value)
    return block(json.dumps(scrub_value(value), ensure_ascii=False, default=str))
