"""Recognises a record by its shape, and hands it to its container's reader."""

from typing import Any

import msgspec

from kensa.core.files import check_version
from kensa.importing.containers.json_stream import Found
from kensa.importing.containers.langfuse import heading_in, is_observation, observation_span
from kensa.importing.items import Item, SkippedRecord
from kensa.records.events import EVENTS_SCHEMA, SpanEnded
from kensa.records.span import Span
from kensa.traces.otlp import jaeger_span, otel_span, trace_id_in
from kensa.traces.span_fields import (
    SPAN_ID_DIGITS,
    TRACE_ID_DIGITS,
    BadRecord,
    optional_id,
    required_id,
    time_ns,
)

# Protobuf's JSON leaves an empty list out, and a collector writes logs and metrics beside traces.
_NO_SPANS = {
    *("resource", "scope", "instrumentationLibrary", "schemaUrl", "schema_url"),
    *("resourceLogs", "resourceMetrics"),
}


def read_record(found: Found, source: str) -> Item | None:
    """None for a record that is in order and holds no span."""
    record = found.value
    place = f"{source}, {found.place}"
    if not isinstance(record, dict):
        return SkippedRecord(place, "it is not a JSON object")
    try:
        return _by_shape(record, found.is_envelope, source)
    except (BadRecord, msgspec.ValidationError) as error:
        cause = str(error)
    except RecursionError:
        cause = "it is nested too deeply"
    return SkippedRecord(place, cause, optional_id(trace_id_in(record), TRACE_ID_DIGITS))


def _by_shape(record: dict[str, Any], is_envelope: bool, source: str) -> Item | None:
    if str(record.get("schema")).startswith("kensa."):
        check_version(record["schema"], EVENTS_SCHEMA, source)
        if "span" not in record:
            return None
    if "event" in record and trace_id_in(record) is None:
        if record["event"] != SpanEnded.__struct_config__.tag:
            return None
        ended = msgspec.convert(record, SpanEnded)
        return _checked(ended.span) if ended.actor == "agent" else None
    if "operationName" in record or "spanID" in record:
        return jaeger_span(record)
    if is_observation(record):
        return observation_span(record)
    if record.keys().isdisjoint(("spanId", "span_id", "context")):
        if is_envelope:
            return heading_in(record)
        if record.keys() <= _NO_SPANS:
            return None
    return otel_span(record)


def _checked(span: Span) -> Span:
    return msgspec.structs.replace(
        span,
        trace_id=required_id(span.trace_id, TRACE_ID_DIGITS),
        span_id=required_id(span.span_id, SPAN_ID_DIGITS),
        parent_id=optional_id(span.parent_id, SPAN_ID_DIGITS),
        start_ns=time_ns(span.start_ns, "start time", unit_ns=1),
        end_ns=span.end_ns and time_ns(span.end_ns, "end time", unit_ns=1),
    )
