"""For each model API, a reply with a tool call and the request that would follow it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Sample:
    sdk: str
    resource: str
    usual: bool
    reply_type: str
    reply: dict[str, Any]
    request_type: str | None
    next_request: Callable[[Any], dict[str, Any]]


_FUNCTION = {"name": "f", "arguments": "{}"}
_TOOL = {"name": "f", "description": "", "parameters": {}}
_OPENING = [{"role": "system", "content": ""}, {"role": "user", "content": ""}]

_CHAT = Sample(
    sdk="openai",
    resource="openai.resources.chat.completions.completions",
    usual=True,
    reply_type="openai.types.chat:ChatCompletion",
    reply={
        "choices": [
            {
                "finish_reason": "tool_calls",
                "index": 0,
                "message": {
                    "role": "assistant",
                    "content": "",
                    "annotations": [],
                    "tool_calls": [{"id": "", "type": "function", "function": _FUNCTION}],
                },
            }
        ],
        "service_tier": "default",
        "usage": {
            "prompt_tokens": 1,
            "completion_tokens": 1,
            "total_tokens": 2,
            "prompt_tokens_details": {"cached_tokens": 0},
            "completion_tokens_details": {"reasoning_tokens": 0},
        },
    },
    request_type="openai.types.chat.completion_create_params:CompletionCreateParamsNonStreaming",
    next_request=lambda reply: {
        "model": "",
        "tools": [{"type": "function", "function": _TOOL}],
        "messages": [
            *_OPENING,
            reply.choices[0].message,
            {"role": "tool", "tool_call_id": "", "content": ""},
        ],
    },
)

_RESPONSES = Sample(
    sdk="openai",
    resource="openai.resources.responses.responses",
    usual=False,
    reply_type="openai.types.responses:Response",
    reply={
        "model": "",
        "status": "completed",
        "tool_choice": "auto",
        "tools": [{"type": "function", **_TOOL}],
        "output": [
            {"type": "function_call", "call_id": "", **_FUNCTION},
            {
                "type": "message",
                "id": "",
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "output_text", "text": "", "annotations": []}],
            },
        ],
        "usage": {
            "input_tokens": 1,
            "output_tokens": 1,
            "total_tokens": 2,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    },
    request_type="openai.types.responses.response_create_params:ResponseCreateParamsNonStreaming",
    next_request=lambda reply: {
        "model": "",
        "tools": [{"type": "function", **_TOOL}],
        "input": [
            *_OPENING,
            *reply.output,
            {"type": "function_call_output", "call_id": "", "output": ""},
        ],
    },
)

_MESSAGES = Sample(
    sdk="anthropic",
    resource="anthropic.resources.messages.messages",
    usual=True,
    reply_type="anthropic.types:Message",
    reply={
        "model": "",
        "stop_reason": "tool_use",
        "content": [
            {"type": "text", "text": ""},
            {"type": "tool_use", "id": "", "name": "f", "input": {}},
        ],
        "usage": {"input_tokens": 1, "output_tokens": 1, "cache_read_input_tokens": 0},
    },
    request_type=None,
    next_request=lambda reply: {"messages": [{"role": "assistant", "content": reply.content}]},
)

SAMPLES = (_CHAT, _RESPONSES, _MESSAGES)
