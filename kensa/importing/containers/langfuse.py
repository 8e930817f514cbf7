"""Reads Langfuse's rows, from a download or its API, as spans in its SDK's dialect."""

from typing import Any

from kensa.importing.items import Heading
from kensa.records.span import Span
from kensa.traces.dialects.values import amount, as_dict, first, first_text
from kensa.traces.span_fields import (
    SPAN_ID_DIGITS,
    TRACE_ID_DIGITS,
    optional_id,
    required_id,
    time_ns,
)

# The API cuts metadata values to this length.
_CUT_CHARS = 200


def is_observation(record: dict[str, Any]) -> bool:
    return "type" in record and "id" in record and "attributes" not in record


def observation_span(row: dict[str, Any]) -> Span:
    usage = as_dict(first(row, "usageDetails", "usage_details")) or as_dict(row.get("usage"))
    total_cost = amount(row, "totalCost", "calculatedTotalCost")
    own = {
        "type": str(row.get("type")).lower(),
        "input": row.get("input"),
        "output": row.get("output"),
        "model.name": first_text(row, "model", "providedModelName", "provided_model_name"),
        "usage_details": usage if usage.get("unit") in (None, "TOKENS") else None,
        "cost_details": first(row, "costDetails", "cost_details") or {"total": total_cost},
    }
    end = first(row, "endTime", "end_time")
    parent = first(row, "parentObservationId", "parent_observation_id")
    error = first_text(row, "statusMessage", "status_message") or "error"
    return Span(
        trace_id=required_id(first(row, "traceId", "trace_id"), TRACE_ID_DIGITS),
        span_id=required_id(row.get("id"), SPAN_ID_DIGITS),
        parent_id=optional_id(parent, SPAN_ID_DIGITS),
        name=first_text(row, "name") or "",
        start_ns=time_ns(first(row, "startTime", "start_time"), "start time"),
        end_ns=time_ns(end, "end time") if end else None,
        attributes=_otel_attributes(as_dict(row.get("metadata")))
        | {f"langfuse.observation.{key}": value for key, value in own.items() if value is not None},
        error=error if row.get("level") == "ERROR" else None,
    )


def heading_in(envelope: dict[str, Any]) -> Heading | None:
    """A download keeps it under `trace`; the older API's is the envelope itself."""
    trace = as_dict(envelope.get("trace")) or envelope
    trace_id = optional_id(trace.get("id"), TRACE_ID_DIGITS)
    if trace_id is None or "timestamp" not in trace:
        return None
    name = first_text(trace, "name")
    return Heading(
        trace_id=trace_id, name=name, input=trace.get("input"), output=trace.get("output")
    )


def _otel_attributes(metadata: dict[str, Any]) -> dict[str, Any]:
    flattened = {
        key.removeprefix("attributes."): value
        for key, value in metadata.items()
        if key.startswith("attributes.") and len(str(value)) < _CUT_CHARS
    }
    return flattened | as_dict(metadata.get("attributes"))
