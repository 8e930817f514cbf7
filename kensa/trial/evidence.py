"""Sums up a trial's trace for its result."""

from kensa.capture.trial_sink import TrialSink
from kensa.records.settings import Settings
from kensa.records.trial import Evidence
from kensa.replay.recording import masked_request
from kensa.traces.briefing import prompt_digests, tool_digests
from kensa.traces.steps import steps_of
from kensa.traces.totals import Totals, spend_of
from kensa.traces.workspace_text import varying_in
from kensa.trial.holes import TraceSnapshot


def gather(
    snapshot: TraceSnapshot, sink: TrialSink, settings: Settings, *, only_spend: bool
) -> Evidence:
    totals = everything = snapshot.totals
    if late := sink.log.spans("late"):
        everything = Totals([*sink.log.spans("agent"), *late], settings)
    judge, user = (Totals(sink.log.spans(actor), settings) for actor in ("judge", "user"))
    fields = spend_of(everything, judge, user)
    fields["cached_calls"] += sink.tests_own_calls.count(True)
    fields["live_calls"] += sink.tests_own_calls.count(False)
    if not sink.replaying:
        fields["live_calls"] += len(snapshot.unread_models())
    fields["unread"] = sink.connections.unread()
    if sink.replay:
        fields["miss"] = sink.replay.first_miss()
    if only_spend:
        return Evidence(**fields)
    steps, omitted = steps_of(everything, sink.ownership.runs)
    if not (snapshot.why_unknown("tools") or snapshot.unseen_calls):
        fields["tools"] = [call.name for call in totals.calls.tools]
    if not snapshot.why_unknown("turns"):
        fields["llm_turns"] = len(totals.calls.turns)
    if not snapshot.why_unknown("tokens"):
        fields["input_tokens"] = totals.usage.input_tokens
        fields["output_tokens"] = totals.usage.output_tokens
    if not snapshot.why_unknown("cost"):
        fields["cost_usd"] = totals.known_cost_usd
    elif not sink.ownership.runs:
        fields["cost_usd"] = 0.0  # No agent ran, so the suite's total is still known.
    elif sink.remote and sink.remote.why_incomplete():
        fields["unpriced"].append("some spans of the remote agent did not arrive")
    elif snapshot.unread_models() or (sink.io.first and not totals.saw_model):
        fields["unpriced"].append("the agent may call a model by a route that Kensa cannot read")
    if sink.ownership.runs:
        ran_ms = sum(run.duration_ms(totals.spans) for run in sink.ownership.runs)
        fields["duration_ms"] = round(ran_ms + totals.recorded_wait_ms, 1)
    fields["agent_costs_usd"] = totals.agent_costs_usd
    of_turns = {span_id for turn in totals.calls.turns for span_id in turn.span_ids[:1]}
    asked = [span for span in totals.spans if span.span_id in of_turns]
    ignored = [each.pattern for each in varying_in(sink.log.first_request or "")]
    ignored += settings.replay_ignore
    fields["prompt_digests"] = prompt_digests(asked, ignored)
    offers = [masked_request(each.decode()).encode() for each in list(sink.log.offers)]
    fields["tool_digests"] = tool_digests(offers, asked, ignored)
    return Evidence(steps=steps, omitted_steps=omitted, **fields)
