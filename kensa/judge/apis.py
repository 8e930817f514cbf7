"""Words a request for structured output, and reads the reply, in each provider's API."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from kensa.traces.calls import Usage

Provider = Literal["openai", "anthropic"]

# Thinking counts towards the cap, so it is far above what an explanation needs.
MAX_REPLY_TOKENS = 8192

_REFUSED = {"refusal", "content_filter"}
_CUT_OFF = {"length", "max_tokens", "model_context_window_exceeded"}
_UNFINISHED = {"schema_enforcement_failed", "pause_turn", "error", "abort"}


@dataclass(frozen=True, kw_only=True)
class Prompt:
    name: str
    instructions: str
    text: str
    schema: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Completion:
    text: str
    stop: str | None
    usage: Usage | None

    @property
    def flaw(self) -> str | None:
        """Why the text cannot be trusted, however well formed it looks."""
        if self.stop in _REFUSED:
            return f"refused to answer ({self.stop})"
        if self.stop in _CUT_OFF:
            return f"was cut off before the end of its reply ({self.stop})"
        if self.stop in _UNFINISHED:
            return f"did not finish its reply ({self.stop})"
        return None


def request_for(provider: Provider, model: str, prompt: Prompt) -> dict[str, Any]:
    """There is no temperature: reasoning models reject it, and Anthropic's SDK has dropped it."""
    question = {"role": "user", "content": prompt.text}
    if provider == "anthropic":
        return {
            "model": model,
            "max_tokens": MAX_REPLY_TOKENS,
            "system": prompt.instructions,
            "messages": [question],
            "output_config": {"format": {"type": "json_schema", "schema": prompt.schema}},
        }
    wanted = {"name": prompt.name, "strict": True, "schema": prompt.schema}
    return {
        "model": model,
        "max_completion_tokens": MAX_REPLY_TOKENS,
        "messages": [{"role": "system", "content": prompt.instructions}, question],
        "response_format": {"type": "json_schema", "json_schema": wanted},
    }


def simplified(request: dict[str, Any], complaint: str) -> dict[str, Any]:
    """The request without the newer options that a compatible server has complained of."""
    simpler = dict(request)
    if "max_completion_tokens" in complaint:
        simpler.pop("max_completion_tokens", None)
    if "response_format" in complaint or "json_schema" in complaint:
        # The instructions describe the reply too, and it is validated either way.
        simpler.pop("response_format", None)
    return simpler


def read_completion(provider: Provider, body: bytes) -> Completion:
    """Raises msgspec.DecodeError for a body that is not the API's."""
    if provider == "anthropic":
        message = msgspec.json.decode(body, type=_Message)
        usage = message.usage.total() if message.usage else None
        return Completion(text=_text_of(message.content), stop=message.stop_reason, usage=usage)
    chat = msgspec.json.decode(body, type=_Chat)
    if not chat.choices:
        raise msgspec.DecodeError("`choices` is empty")
    choice = chat.choices[0]
    return Completion(
        text=choice.message.refusal or _text_of(choice.message.content),
        stop="refusal" if choice.message.refusal else choice.finish_reason,
        usage=chat.usage.total() if chat.usage else None,
    )


class _Block(msgspec.Struct):
    type: str
    text: str = ""


def _text_of(content: str | list[_Block] | None) -> str:
    if isinstance(content, list):
        return "".join(block.text for block in content if block.type == "text")
    return content or ""


class _MessageUsage(msgspec.Struct):
    input_tokens: int
    output_tokens: int
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None

    def total(self) -> Usage:
        read, written = self.cache_read_input_tokens or 0, self.cache_creation_input_tokens or 0
        return Usage(
            input_tokens=self.input_tokens + read + written,
            output_tokens=self.output_tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )


class _Message(msgspec.Struct):
    content: list[_Block]
    stop_reason: str | None = None
    usage: _MessageUsage | None = None


class _PromptDetails(msgspec.Struct):
    cached_tokens: int | None = None


class _ChatUsage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None

    def total(self) -> Usage | None:
        if self.prompt_tokens is None or self.completion_tokens is None:
            return None
        details = self.prompt_tokens_details or _PromptDetails()
        return Usage(
            input_tokens=self.prompt_tokens,
            output_tokens=self.completion_tokens,
            cache_read_tokens=details.cached_tokens or 0,
        )


class _Said(msgspec.Struct):
    content: str | list[_Block] | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Said
    finish_reason: str | None = None


class _Chat(msgspec.Struct):
    choices: list[_Choice]
    usage: _ChatUsage | None = None
