"""OpenAI's Chat Completions and embeddings, and the servers that copy them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from kensa.wire.shapes import (
    Api,
    Json,
    Reply,
    call_part,
    message,
    objects,
    openai_usage,
    parsed,
    result_part,
    text_of,
    text_parts,
    usage_attributes,
)


def _read_messages(request: Json) -> Iterator[Json]:
    for each in objects(request.get("messages")):
        if each.get("role") == "tool":
            yield message("tool", [result_part(each.get("tool_call_id"), each.get("content"))])
        else:
            yield message(str(each.get("role")), text_parts(each.get("content")))


def _read_reply(body: Json) -> Reply:
    reply = Reply(
        id=body.get("id"),
        model=body.get("model"),
        usage=openai_usage(body.get("usage"), "prompt_tokens", "completion_tokens"),
        error=body.get("error"),
    )
    for choice in () if reply.error and not body.get("choices") else body["choices"]:
        said = choice["message"]
        reply.finish_reason = reply.finish_reason or choice.get("finish_reason")
        reply.parts += text_parts(said.get("content") or said.get("refusal"))
        legacy = [{"function": said["function_call"]}] if said.get("function_call") else []
        for call in said.get("tool_calls") or legacy:
            if (function := call.get("function")) and function.get("name"):
                arguments = parsed(function.get("arguments"))
                reply.parts.append(call_part(call.get("id"), function["name"], arguments))
            elif (custom := call.get("custom")) and custom.get("name"):
                reply.parts.append(call_part(call.get("id"), custom["name"], custom.get("input")))
            else:
                reply.unknown_calls.append(str(call.get("type")))
    return reply


class _StreamedCall:
    def __init__(self) -> None:
        self.id: str | None = None
        self.kind = "function"
        self.name = ""
        self.pieces: list[str] = []

    def add(self, delta: Json) -> None:
        self.id = delta.get("id") or self.id
        self.kind = "custom" if delta.get("custom") else delta.get("type") or self.kind
        detail = delta.get(self.kind) or {}
        if (name := detail.get("name") or "") != self.name:  # Some servers repeat it whole.
            self.name += name
        self.pieces.append(detail.get("arguments") or detail.get("input") or "")

    def whole(self) -> Json:
        text = "".join(self.pieces)
        detail = {"name": self.name, "arguments": text, "input": text}
        return {"id": self.id, "type": self.kind, self.kind: detail}


class _StreamedChoice:
    def __init__(self) -> None:
        self.text: list[str] = []
        self.calls: list[_StreamedCall] = []
        self.latest: dict[Any, _StreamedCall] = {}
        self.finish_reason: str | None = None

    def add(self, choice: Json) -> None:
        delta = choice.get("delta") or {}
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        self.text.append(text_of(delta.get("content") or delta.get("refusal")))
        legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        for piece in delta.get("tool_calls") or legacy:
            call = self.latest.get(piece.get("index"))
            # Some servers give every call the same index, or none: a new id is a new call.
            if call is None or (call.id and piece.get("id") and piece["id"] != call.id):
                call = self.latest[piece.get("index")] = _StreamedCall()
                self.calls.append(call)
            call.add(piece)

    def whole(self) -> Json:
        said = {"content": "".join(self.text), "tool_calls": [call.whole() for call in self.calls]}
        return {"message": said, "finish_reason": self.finish_reason}


def _read_stream(events: Iterable[Json]) -> Reply:
    body: Json = {}
    choices: dict[Any, _StreamedChoice] = defaultdict(_StreamedChoice)
    for event in events:
        body |= {key: event[key] for key in ("id", "model", "usage", "error") if event.get(key)}
        for choice in objects(event.get("choices")):
            choices[choice.get("index")].add(choice)
    reply = _read_reply(body | {"choices": [choice.whole() for choice in choices.values()]})
    reply.is_whole = bool(choices) and all(choice.finish_reason for choice in choices.values())
    return reply


def _read_embeddings(body: Json) -> Reply:
    usage = body.get("usage") or {}
    tokens = usage.get("prompt_tokens", usage.get("total_tokens"))
    return Reply(
        model=body.get("model"), usage=usage_attributes(tokens, 0), error=body.get("error")
    )


CHAT = Api(
    operation="chat",
    provider="openai",
    read_messages=_read_messages,
    read_reply=_read_reply,
    read_stream=_read_stream,
)
EMBEDDINGS = Api(
    operation="embeddings",
    provider="openai",
    read_messages=lambda request: (),
    read_reply=_read_embeddings,
    read_stream=lambda events: Reply(),
)
