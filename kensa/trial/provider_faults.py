"""Tells a model API's failure from the agent's own, whether it was raised or swallowed."""

from collections.abc import Mapping, Sequence

from kensa.capture.model_request import CUT_OFF, RETRY_AFTER_S, STATUS
from kensa.core.text import clip
from kensa.records.span import Span
from kensa.records.trial import Fault
from kensa.traces.agent_call import AgentCall
from kensa.traces.calls import ModelCall
from kensa.traces.totals import Totals
from kensa.trial.mocking.mocks import is_from_mock
from kensa.wire.failures import Failure, FailureCode, chain_of, classify, failure_of

_MAX_QUOTED_CHARS = 600
_RETRY = "Try again, or lower --workers."
_CONNECT = "could not be reached: {}. Check the base URL and the network."
_MESSAGES: dict[FailureCode, str] = {
    "no_key": "No API key: {}. Set the one that the agent uses, such as OPENAI_API_KEY.",
    "bad_key": "The model API refused the key: {}. Check the key and the base URL.",
    "no_credit": "The model API's quota is used up: {}. Add credit, or use another key.",
    "throttled": f"The model API failed: {{}}. {_RETRY}",
    "unavailable": f"The model API failed: {{}}. {_RETRY}",
    "timed_out": f"The model API {_CONNECT}",
    "unreachable": f"The model API {_CONNECT}",
    "broken_reply": (
        "The model API began to answer, and its reply broke off: {}. Run the case again. If that "
        "recurs, raise the read timeout of the client, or of a proxy on the way."
    ),
}


def provider_fault(error: BaseException, failed: Span | None = None) -> Fault | None:
    """For a 429, 5xx, auth or connection failure that an SDK raised, however it was wrapped.

    An SDK raises one error for any lost connection. Only the `failed` call shows how far it got."""
    failures = filter(None, (failure_of(e) for e in chain_of(error) if not is_from_mock(e)))
    raised = next(filter(None, map(_fault, failures)), None)
    seen = (
        failed and raised and raised.code in ("timed_out", "unreachable") and fault_of_span(failed)
    )
    return seen if seen and seen.code == "broken_reply" else raised


def failed_last_call(totals: Totals, runs: list[AgentCall]) -> Span | None:
    """A failed model call after which, in its own `case.run`, no other succeeded."""
    calls = totals.calls
    failed = _failed_calls(totals)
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


def never_answered(totals: Totals, sent: Mapping[str, Sequence[str]]) -> Span | None:
    """A request that the provider could not serve just then, and that the agent did without.

    A tool's own request is such: the loop tells the model of the error, and goes on.
    `sent` has the messages of each captured request.
    """
    if not (failures := _failed_calls(totals)):
        return None
    calls, spans = totals.calls, {span.span_id: span for span in totals.spans}
    for failed in failures:
        span = spans[failed.span_ids[0]]
        if not (fault := fault_of_span(span)) or fault.remedy != "retry":
            continue
        if span.attributes.get("gen_ai.operation.name") == "embeddings":
            again = calls.embeddings
        elif asked := sent.get(span.span_id):  # It may go to another model, or say more.
            again = [t for t in calls.turns if asked[-1] in sent.get(t.span_ids[0], asked)]
        else:
            continue
        if not any(_follows(each, failed) for each in again):
            return span
    return None


def fault_of_span(span: Span) -> Fault | None:
    """None for a failure that is the agent's own doing, such as a malformed request."""
    attributes = span.attributes
    status = attributes.get(STATUS)
    failure = classify(
        span.error or "it was rejected",
        status if isinstance(status, int) else None,
        retry_after_s=attributes.get(RETRY_AFTER_S),
        cut_off=bool(attributes.get(CUT_OFF)),
    )
    return _fault(failure)


def swallowed_fault(span: Span) -> Fault:
    cause = fault_of_span(span)
    said = cause.message if cause else f"{clip(span.error or 'rejected', _MAX_QUOTED_CHARS)}."
    return Fault(
        kind="provider",
        code="swallowed_failure",
        message=(
            f"A model call of the agent's failed and it answered anyway, so it was not tested. "
            f"{said} To test that path, mark the test allow_provider_errors=True."
        ),
        remedy=cause.remedy if cause else None,
        retry_after_s=cause.retry_after_s if cause else None,
    )


def _failed_calls(totals: Totals) -> list[ModelCall]:
    return [*totals.calls.rejected, *(turn for turn in totals.calls.turns if turn.error)]


def _follows(call: ModelCall, failed: ModelCall) -> bool:
    return call.error is None and (call.end_ns or call.start_ns) >= failed.start_ns


def _fault(failure: Failure) -> Fault | None:
    if failure.code is None:
        return None
    return Fault(
        kind="provider",
        code=failure.code,
        message=_MESSAGES[failure.code].format(clip(failure.text, _MAX_QUOTED_CHARS).rstrip(".")),
        remedy="fix" if failure.needs_fixing else "retry" if failure.may_pass else None,
        retry_after_s=failure.retry_after_s if failure.may_pass else None,
    )
