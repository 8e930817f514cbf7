"""What one span says about a call to a model."""

from dataclasses import dataclass
from typing import Any

from kensa.records.span import Span
from kensa.traces.calls import CAPTURED, CONTROLLED, RECORDED, REJECTED, UNKNOWN_CALLS, Usage
from kensa.traces.dialects.conversation import read_reply
from kensa.traces.dialects.messages import Content
from kensa.traces.dialects.usage import read_usage
from kensa.traces.dialects.values import Attributes, as_dict, as_list, first, first_text

_PROVIDER = ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")
_RESPONSE_MODEL = (
    *("gen_ai.response.model", "ai.response.model", "llm.model_name", "embedding.model_name"),
    "langfuse.observation.model.name",
)
_REQUEST_MODEL = ("gen_ai.request.model", "llm.request.model_name", "ai.model.id")
_FINISH = (
    *("gen_ai.response.finish_reasons", "anthropic.message.stop_reason", "llm.finish_reason"),
    *("ai.response.finishReason", "llm.response.finish_reason"),
)


@dataclass(slots=True, kw_only=True, eq=False)
class ModelSpan:
    span: Span
    source: str
    """Who wrote it. One writer never sees one call twice."""
    id: str | None
    provider: str | None
    model: str | None
    request_model: str | None
    usage: Usage | None
    reply: Content

    @property
    def is_blank(self) -> bool:
        return self.usage is None and not self.reply.is_recorded

    @property
    def is_rejected(self) -> bool:
        failed = self.span.error is not None and self.is_blank
        return failed or bool(self.span.attributes.get(REJECTED))


def read_model_span(span: Span, *, is_embedding: bool) -> ModelSpan:
    attributes = span.attributes
    reply = Content() if is_embedding else read_reply(attributes)
    reply.finish_reasons += map(str, as_list(first(attributes, *_FINISH)))
    reply.unknown_types += map(str, as_list(attributes.get(UNKNOWN_CALLS)))
    provider = first_text(attributes, *_PROVIDER, "ai.model.provider")
    return ModelSpan(
        span=span,
        source=source_of(span),
        id=first_text(attributes, "gen_ai.response.id", "ai.response.id") or _reply_id(attributes),
        provider=None if provider == "gcp.vertex.agent" else provider,
        model=first_text(attributes, *_RESPONSE_MODEL),
        request_model=first_text(attributes, *_REQUEST_MODEL),
        usage=read_usage(attributes, is_embedding=is_embedding),
        reply=reply,
    )


def source_of(span: Span) -> str:
    marks = (CAPTURED, CONTROLLED, RECORDED)
    return next((mark for mark in marks if span.attributes.get(mark)), span.name)


def _reply_id(attributes: Attributes) -> str | None:
    output = as_dict(attributes.get("output.value"))
    if "generations" not in output:
        return first_text(output, "id")
    # A LangChain message's own id is not the provider's.
    message: Any = output["generations"]
    while isinstance(message, list) and message:
        message = message[0]
    for key in ("message", "kwargs", "response_metadata"):
        message = as_dict(message).get(key)
    return first_text(as_dict(output.get("llm_output")), "id") or first_text(as_dict(message), "id")
