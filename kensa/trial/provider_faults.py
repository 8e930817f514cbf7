"""Tells a model API's failure from the agent's own, whether it was raised or swallowed."""

import re
from collections.abc import Iterator

from kensa.capture.missing_keys import MISSING_KEY
from kensa.capture.model_request import RETRY_AFTER_S, STATUS, retry_after_s
from kensa.capture.sink import describe
from kensa.core.text import clip
from kensa.records.span import Span
from kensa.records.trial import Fault
from kensa.traces.agent_call import AgentCall
from kensa.traces.calls import CAPTURED, ModelCall
from kensa.traces.totals import Totals

_MAX_QUOTED_CHARS = 600
_NO_CREDIT = re.compile(r"insufficient_quota|billing_(?:hard_limit|not_active)|credit balance")
_BUSY = re.compile(r"overloaded|rate_limit|server_error|api_error")


def provider_fault(error: BaseException) -> Fault | None:
    """For a 429, 5xx, auth or connection failure that an SDK raised, however it was wrapped."""
    for each in chain_of(error):
        text = describe(each)
        kinds = {
            kind.__name__
            for kind in type(each).__mro__
            if kind.__module__.partition(".")[0] in ("openai", "anthropic")
        }
        if MISSING_KEY.search(text) and (kinds or isinstance(each, TypeError)):
            return _fault(text, None)
        if "APIError" in kinds:
            headers = getattr(getattr(each, "response", None), "headers", {})
            fault = _fault(
                f"{text} {getattr(each, 'code', None) or ''}".strip(),
                getattr(each, "status_code", None),
                retry_after_s(headers),
                unreachable="APIConnectionError" in kinds,
            )
            if fault:
                return fault
    return None


def chain_of(error: BaseException) -> Iterator[BaseException]:
    """The error, its causes, and the members of its groups."""
    waiting, seen = [error], set()
    while waiting:
        if id(each := waiting.pop()) not in seen:
            seen.add(id(each))
            yield each
            cause = each.__cause__ or (None if each.__suppress_context__ else each.__context__)
            waiting += [cause] if cause else []
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else []


def failed_last_call(totals: Totals, runs: list[AgentCall]) -> Span | None:
    """A failed model call after which, in its own `case.run`, no other succeeded."""
    calls = totals.calls
    failed = [*calls.rejected, *(turn for turn in calls.turns if turn.error)]
    if not failed:
        return None
    spans = {span.span_id: span for span in totals.spans}
    for run in runs:
        if own := [call for call in failed if run.covers(call.start_ns)]:
            last = max(own, key=lambda call: call.start_ns)
            span = spans[last.span_ids[0]]
            is_embedding = span.attributes.get("gen_ai.operation.name") == "embeddings"
            others = (*calls.turns, *(calls.embeddings if is_embedding else ()))
            if not any(run.covers(each.start_ns) and _follows(each, last) for each in others):
                return span
    return None


def fault_of_span(span: Span) -> Fault | None:
    """None for a failure that is the agent's own doing, such as a malformed request."""
    attributes, error = span.attributes, span.error or "it was rejected"
    status = attributes.get(STATUS)
    was_cut_off = re.match(r"\w*(?:Connect|Read|Write|Protocol|Proxy|Pool)\w*", error) is not None
    unreachable = bool(attributes.get(CAPTURED)) and was_cut_off
    status = status if isinstance(status, int) else None
    return _fault(error, status, attributes.get(RETRY_AFTER_S), unreachable=unreachable)


def swallowed_fault(span: Span) -> Fault:
    cause = fault_of_span(span)
    said = cause.message if cause else f"{clip(span.error or 'rejected', _MAX_QUOTED_CHARS)}."
    return Fault(
        kind="provider",
        message=(
            f"The agent's last model call failed and it answered anyway, so it was not tested. "
            f"{said} To test that path, mark the test allow_provider_errors=True."
        ),
        remedy=cause.remedy if cause else None,
        retry_after_s=cause.retry_after_s if cause else None,
    )


def _follows(call: ModelCall, failed: ModelCall) -> bool:
    return call.error is None and (call.end_ns or call.start_ns) >= failed.start_ns


def _fault(
    text: str, status: int | None, wait_s: float | None = None, *, unreachable: bool = False
) -> Fault | None:
    said = clip(text, _MAX_QUOTED_CHARS).rstrip(".")
    if MISSING_KEY.search(text):
        cure = "Set OPENAI_API_KEY or ANTHROPIC_API_KEY, whichever the agent uses."
        return Fault(kind="provider", message=f"No API key: {said}. {cure}", remedy="fix")
    if status in (401, 403):
        message = f"The model API refused the key: {said}. Check the key and the base URL."
        return Fault(kind="provider", message=message, remedy="fix")
    if status == 402 or _NO_CREDIT.search(text):
        message = f"The model API's quota is used up: {said}. Add credit, or use another key."
        return Fault(kind="provider", message=message, remedy="fix")
    in_stream = (status or 200) < 300 and _BUSY.search(text)
    if status in (408, 429) or (status or 0) >= 500 or in_stream:
        message = f"The model API failed: {said}. Try again, or lower --workers."
        return Fault(kind="provider", message=message, remedy="retry", retry_after_s=wait_s)
    if unreachable:
        message = f"The model API could not be reached: {said}. Check the base URL and the network."
        return Fault(kind="provider", message=message)
    return None
