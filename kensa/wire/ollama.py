"""Ollama's `/api/chat`. A stream is one object on each line, and a plain reply is just one."""

import re
from collections.abc import Iterable
from dataclasses import replace

from kensa.wire.chat import CHAT, EMBEDDINGS
from kensa.wire.shapes import (
    Api,
    Json,
    Reply,
    call_part,
    objects,
    parsed,
    text_parts,
    usage_attributes,
)


def _read_messages(request: Json) -> Iterable[Json]:
    """They are OpenAI's, but that a result may name its tool in place of an id."""
    named = [{"name": each.get("tool_name")} | each for each in objects(request.get("messages"))]
    return CHAT.read_messages({"messages": named})


def _read_stream(events: Iterable[Json], request: Json) -> Reply:
    last: Json = {}
    text, calls = [], []
    for event in events:
        last |= event
        said = {} if "error" in event else event["message"]
        text.append(said.get("content") or "")
        for call in said.get("tool_calls") or ():
            function = call["function"]
            arguments = parsed(function.get("arguments") or {})
            calls.append(call_part(call.get("id"), function["name"], arguments))
    return Reply(
        model=last.get("model"),
        parts=text_parts("".join(text)) + calls,
        usage=usage_attributes(last.get("prompt_eval_count"), last.get("eval_count")),
        finish_reason=last.get("done_reason"),
        error=last.get("error"),
        is_whole=bool(last.get("done")),
    )


def _read_embeddings(body: Json) -> Reply:
    return Reply(model=body.get("model"), usage=usage_attributes(body.get("prompt_eval_count"), 0))


OLLAMA_CHAT = Api(
    operation="chat",
    provider="ollama",
    read_messages=_read_messages,
    read_reply=lambda body: _read_stream([body], {}),
    read_stream=_read_stream,
    last_event=re.compile(rb'"done": ?true'),
)
OLLAMA_EMBEDDINGS = replace(EMBEDDINGS, provider="ollama", read_reply=_read_embeddings)
