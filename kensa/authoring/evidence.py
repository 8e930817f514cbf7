"""Sums up a trial's trace for its result, at its end or from the log of one that was lost."""

from collections.abc import Sequence
from typing import Any

from kensa.authoring.holes import Survey
from kensa.authoring.ledger import Ledger
from kensa.authoring.steps import steps_of
from kensa.records.events import SpanEnded
from kensa.records.settings import Settings
from kensa.records.trial import Evidence
from kensa.traces.capture.recorder import Recorder


def gather(survey: Survey, recorder: Recorder, settings: Settings) -> Evidence:
    ledger = everything = survey.ledger
    if late := recorder.spans("late"):
        everything = Ledger([*ledger.spans, *late], settings)
    judge, user = (Ledger(recorder.spans(actor), settings) for actor in ("judge", "user"))
    fields = _spend(everything, judge, user)
    steps, omitted = steps_of(everything, recorder.runs)
    if not survey.why_unknown("tools"):
        fields["tools"] = [call.name for call in ledger.calls.tools]
    if not survey.why_unknown("turns"):
        fields["llm_turns"] = len(ledger.calls.turns)
    if not survey.why_unknown("tokens"):
        fields["input_tokens"] = ledger.usage.input_tokens
        fields["output_tokens"] = ledger.usage.output_tokens
    if not survey.why_unknown("cost"):
        fields["cost_usd"] = ledger.known_cost_usd
    elif not recorder.runs:
        fields["cost_usd"] = 0.0  # No agent ran, so the suite's total is still known.
    elif survey.unread_model() or (recorder.first_io and not ledger.saw_model):
        fields["unpriced"].append("the agent may call a model by a route that Kensa cannot read")
    if recorder.runs:
        fields["duration_ms"] = round(sum(r.duration_ms(ledger.spans) for r in recorder.runs), 1)
    return Evidence(steps=steps, omitted_steps=omitted, **fields)


def salvage(spans: Sequence[SpanEnded], settings: Settings) -> Evidence:
    """What a trial had shown when it crashed or timed out. Its totals are unknown."""
    agent, judge, user = (
        Ledger([event.span for event in spans if event.actor == actor], settings)
        for actor in ("agent", "judge", "user")
    )
    steps, omitted = steps_of(agent, [])
    return Evidence(steps=steps, omitted_steps=omitted, **_spend(agent, judge, user))


def _spend(agent: Ledger, judge: Ledger, user: Ledger) -> dict[str, Any]:
    return {
        "judge_cost_usd": None if judge.unpriced else judge.known_cost_usd,
        "user_cost_usd": None if user.unpriced else user.known_cost_usd,
        "known_spend_usd": agent.known_cost_usd + judge.known_cost_usd + user.known_cost_usd,
        "unpriced": list(dict.fromkeys([*agent.unpriced, *judge.unpriced, *user.unpriced])),
    }
