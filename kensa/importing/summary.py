"""Sums up one trace's spans, through the normaliser that live traces use."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from kensa.importing.items import Heading
from kensa.records.imported import ImportedCall, ImportedTrace
from kensa.records.settings import Price
from kensa.records.span import Span
from kensa.traces.calls import Calls
from kensa.traces.dialects.kinds import kind_of
from kensa.traces.dialects.messages import read_messages
from kensa.traces.dialects.tool_spans import INPUT_KEYS, OUTPUT_KEYS, is_python_call, read_arguments
from kensa.traces.dialects.values import first, parsed
from kensa.traces.normalise import normalise
from kensa.traces.pricing import Unpriced, cost_of
from kensa.traces.transcript import transcript_of

_NO_MODEL = "No model call was recorded. If the agent made one, trace it with kensa.instrument()."
_DROPPED = "The tracing SDK dropped attributes. Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT."


def summarise(
    spans: Sequence[Span], prices: Mapping[str, Price], heading: Heading | None = None
) -> ImportedTrace:
    spans = sorted(spans, key=lambda span: span.start_ns)
    calls = normalise(spans)
    span_ids = {span.span_id for span in spans}
    roots = [span for span in spans if span.parent_id not in span_ids] or spans
    # The input of a model span or a tool span is not the user's.
    frame = {} if kind_of(roots[0]) else roots[0].attributes
    asked = (heading and heading.input) or first(frame, *INPUT_KEYS, "gen_ai.input.messages")
    answered = (heading and heading.output) or first(frame, *OUTPUT_KEYS, "final_result")
    tool_gaps = calls.tool_gaps + [_DROPPED] * any(span.dropped_attributes for span in spans)
    cost_usd, cost_gaps = _cost(calls, prices)
    usages = [turn.usage for turn in calls.turns if turn.usage]
    saw_model = bool(calls.turns or calls.rejected)
    has_tokens = saw_model and len(usages) == len(calls.turns)
    has_tools = not tool_gaps and (saw_model or bool(calls.tools))
    errors = {span.span_id: span.error for span in spans}
    ends = [span.end_ns for span in spans if span.end_ns is not None]
    return ImportedTrace(
        id=spans[0].trace_id,
        name=(heading and heading.name) or roots[0].name,
        started_at=_iso(spans[0].start_ns),
        duration_ms=max(0, max(ends) - spans[0].start_ns) / 1e6 if ends else None,
        input=said_by(_sole_argument(asked), "user") or calls.user_input,
        messages=transcript_of(_sole_argument(asked), spans, calls),
        output=said_by(parsed(answered), "assistant") or calls.final_output,
        error=_error(roots, calls),
        tools=[call.name for call in calls.tools] if has_tools else None,
        calls=[
            ImportedCall(
                name=call.name,
                arguments=call.arguments,
                result=call.result,
                status=call.status,
                error=next(filter(None, map(errors.get, call.span_ids)), None),
            )
            for call in calls.tools
        ],
        llm_turns=len(calls.turns) if saw_model else None,
        models=list(dict.fromkeys(turn.model for turn in calls.turns if turn.model)),
        input_tokens=sum(usage.input_tokens for usage in usages) if has_tokens else None,
        output_tokens=sum(usage.output_tokens for usage in usages) if has_tokens else None,
        cost_usd=cost_usd if saw_model or calls.embeddings else None,
        span_count=len(spans),
        gaps=tool_gaps + cost_gaps + [_NO_MODEL] * (not saw_model),
    )


def _iso(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns / 1e9, UTC).isoformat(timespec="milliseconds")


def _sole_argument(value: Any) -> Any:
    value = read_arguments(value)
    if is_python_call(value) and not value["kwargs"] and isinstance(value["args"], list):
        return value["args"][0] if len(value["args"]) == 1 else value["args"]
    return value


def said_by(value: Any, role: str) -> Any:
    """The last thing that `role` said, if the value is a conversation; else the value."""
    content = read_messages(value, role)
    return content.texts.get(role) if content.is_recorded else value


def _error(roots: Sequence[Span], calls: Calls) -> str | None:
    """A refused call that was retried is no failure of the run. One that came last is."""
    if error := next((root.error for root in roots if root.error and not kind_of(root)), None):
        return error
    last = max((*calls.turns, *calls.rejected), key=lambda call: call.start_ns, default=None)
    return last.error if last else roots[-1].error


def _cost(calls: Calls, prices: Mapping[str, Price]) -> tuple[float | None, list[str]]:
    total, gaps = 0.0, {}
    for call in (*calls.turns, *calls.embeddings):
        if isinstance(cost := cost_of(call, prices), Unpriced):
            cure = (
                "Add it to [tool.kensa.prices] in pyproject.toml"
                if cost.code == "no_price"
                else 'For a stream, pass stream_options={"include_usage": True}'
                if cost.code == "no_usage"
                else cost.cure.removesuffix(".")
            )
            gaps[f"The cost is unknown: {cost.reason}. {cure}."] = True
        else:
            total += cost
    return (None if gaps else round(total, 12)), list(gaps)
