"""Reads a span of OTLP JSON, the console exporter, a home-made dump, or Jaeger."""

from typing import Any

from kensa.records.span import Span
from kensa.traces.dialects.values import amount, as_dict, first, first_text
from kensa.traces.span_fields import (
    SPAN_ID_DIGITS,
    TRACE_ID_DIGITS,
    BadRecord,
    objects,
    optional_id,
    required_id,
    time_ns,
)

_ERROR_CODES = ("2", "ERROR", "STATUS_CODE_ERROR", "STATUSCODE.ERROR")


def trace_id_in(record: dict[str, Any]) -> Any:
    keys = ("traceId", "trace_id", "traceID")
    return first(record, *keys) or first(as_dict(record.get("context")), *keys)


def otlp_records(request: Any) -> list[dict[str, Any]]:
    """The spans in one export request, as it reads in JSON."""
    if not isinstance(request, dict):
        raise BadRecord("it is not a JSON object")
    return [
        span
        for resource in objects(first(request, "resourceSpans", "resource_spans"), "resources")
        for scope in objects(first(resource, "scopeSpans", "scope_spans"), "scopes")
        for span in objects(scope.get("spans"), "spans")
    ]


def otel_span(record: dict[str, Any]) -> Span:
    ids = as_dict(record.get("context")) or record
    parent = first(record, "parentSpanId", "parent_span_id", "parent_id", "parentId", "parent")
    if isinstance(parent, dict):
        parent = first(parent, "span_id", "spanId")
    return Span(
        trace_id=required_id(trace_id_in(record), TRACE_ID_DIGITS),
        span_id=required_id(first(ids, "spanId", "span_id", "id"), SPAN_ID_DIGITS),
        parent_id=optional_id(parent, SPAN_ID_DIGITS),
        name=first_text(record, "name") or "",
        start_ns=_time(record, "start"),
        end_ns=_time(record, "end") if any(map(record.get, _TIME_KEYS["end"])) else None,
        attributes=_attributes(record.get("attributes")),
        error=_error(record),
        dropped_attributes=int(
            amount(record, "droppedAttributesCount", "dropped_attributes_count") or 0
        ),
    )


def jaeger_span(record: dict[str, Any]) -> Span:
    tags = {str(tag.get("key")): tag.get("value") for tag in objects(record.get("tags"), "tags")}
    references = objects(record.get("references"), "references")
    parents = (each.get("spanID") for each in references if each.get("refType") == "CHILD_OF")
    start_ns = time_ns(record.get("startTime"), "start time", unit_ns=1000)
    failed = tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR"
    return Span(
        trace_id=required_id(record.get("traceID"), TRACE_ID_DIGITS),
        span_id=required_id(record.get("spanID"), SPAN_ID_DIGITS),
        parent_id=optional_id(next(parents, record.get("parentSpanID")), SPAN_ID_DIGITS),
        name=first_text(record, "operationName") or "",
        start_ns=start_ns,
        end_ns=start_ns + time_ns(record.get("duration"), "duration", unit_ns=1000),
        attributes=tags,
        error=(first_text(tags, "otel.status_description") or "error") if failed else None,
        dropped_attributes=int(amount(tags, "otel.dropped_attributes_count") or 0),
    )


_TIME_KEYS = {
    edge: (
        *(f"{edge}TimeUnixNano", f"{edge}_time_unix_nano", f"{edge}_time_ns", f"{edge}_ns"),
        *(f"{edge}_time", f"{edge}Time"),
    )
    for edge in ("start", "end")
}


def _time(record: dict[str, Any], edge: str) -> int:
    key = next((key for key in _TIME_KEYS[edge] if key in record), "")
    unit_ns = 1 if key.lower().endswith(("nano", "_ns")) else None
    return time_ns(record.get(key), f"{edge} time", unit_ns=unit_ns)


def _attributes(attributes: Any) -> dict[str, Any]:
    if isinstance(attributes, dict):
        return attributes
    pairs = objects(attributes, "attributes")
    return {str(pair.get("key")): _any_value(pair.get("value")) for pair in pairs}


def _any_value(wrapped: Any) -> Any:
    if not isinstance(wrapped, dict):
        return wrapped
    for kind, value in wrapped.items():
        if kind in ("arrayValue", "array_value"):
            return [_any_value(item) for item in objects(as_dict(value).get("values"), "values")]
        if kind in ("kvlistValue", "kvlist_value"):
            return _attributes(as_dict(value).get("values"))
        if kind in ("intValue", "int_value") and isinstance(value, str):
            try:
                return int(value)
            except ValueError:
                raise BadRecord("an intValue is not a whole number") from None
        if value is not None:
            return value
    return None


def _error(record: dict[str, Any]) -> str | None:
    status = record.get("status")
    status = status if isinstance(status, dict) else {"code": status or record.get("status_code")}
    if str(first(status, "code", "status_code")).upper() not in _ERROR_CODES:
        return None
    events = [
        _attributes(each.get("attributes")) for each in objects(record.get("events"), "events")
    ]
    raised = (first_text(each, "exception.message", "exception.type") for each in reversed(events))
    return first_text(status, "message", "description") or next(filter(None, raised), "error")
