"""One HTTP attempt at a model call, from request to span and recorded exchange."""

import contextlib
import email.utils
import math
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from kensa.capture.sink import LiveSpan, Sink, describe
from kensa.core.files import encode
from kensa.core.secrets import may_hold_secret, remember
from kensa.core.text import clip
from kensa.records.span import Actor, Exchange
from kensa.traces.calls import CAPTURED, OFFERED_TOOLS, REJECTED, UNKNOWN_CALLS
from kensa.wire.chat import CHAT, EMBEDDINGS
from kensa.wire.messages import MESSAGES
from kensa.wire.registry import provider_at
from kensa.wire.responses import RESPONSES
from kensa.wire.shapes import Api, Json, Reply, message, objects, offered_tools

ABANDONED = "kensa.abandoned"
"""True if the agent stopped reading a reply before the model had finished."""
STATUS = "http.response.status_code"
RETRY_AFTER_S = "kensa.retry_after_s"

# The end of the path, and the fields that tell the API from a shop's own /messages.
_APIS = (
    ("/chat/completions", {"messages"}, CHAT),
    ("/responses", {"model"}, RESPONSES),
    ("/responses", {"prompt"}, RESPONSES),
    ("/messages", {"model", "messages"}, MESSAGES),
    ("/embeddings", {"model", "input"}, EMBEDDINGS),
)
_CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_MAX_ERROR_CHARS = 600
# A long-lived application forgets the oldest calls that it never answered.
_MAX_UNANSWERED = 10_000
_EVENT_BREAK = re.compile(r"\r?\n\r?\n")
_DATA_LINE = re.compile(r"^data: ?(.*)$", re.M)


def recognise(request: Any) -> tuple[Api, Json] | None:
    path = request.url.path.rstrip("/")
    for ending, fields, api in _APIS:
        if request.method == "POST" and path.endswith(ending):
            with contextlib.suppress(Exception):  # A streamed upload, or no JSON.
                body = msgspec.json.decode(request.content, type=dict[str, Any])
                if fields <= body.keys():
                    return api, body
    return None


def retry_after_s(headers: Mapping[str, str]) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with contextlib.suppress(KeyError, ValueError):
            if math.isfinite(wait_s := float(headers[name]) * unit_s):
                return max(0.0, wait_s)
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None


class Attempt:
    def __init__(self, sink: Sink, request: Any, api: Api, body: Json) -> None:
        owner = sink.owner()
        # The test's own calls are nobody's spans, but a replay must still answer them.
        self.actor: Actor = (
            "judge" if owner == "judge" else "user" if owner in ("user", "test") else "agent"
        )
        self.path: str = request.url.path
        self.is_over = False
        self._sink = sink
        self._api = api
        self._answered: list[str] = []
        _remember_credentials(request.headers, body)
        self.request = _storable(request.content.decode())
        self._span: LiveSpan | None = None
        if owner != "test":
            model = str(body.get("model", ""))
            attributes = {
                CAPTURED: True,
                "gen_ai.operation.name": api.operation,
                "gen_ai.provider.name": provider_at(request.url.host) or api.provider,
                "gen_ai.request.model": model,
                "server.address": request.url.host,
            }
            with contextlib.suppress(Exception):  # A malformed request is the provider's to refuse.
                attributes["gen_ai.input.messages"] = self._new_messages(body)
                attributes[OFFERED_TOOLS] = offered_tools(body)
            name = f"{api.operation} {model}"
            self._span = LiveSpan(sink, owner, name, attributes, label=f"model call {model}")

    def unanswered(self, error: BaseException) -> None:
        self._end({REJECTED: True}, describe(error), status=None, response=describe(error))

    def answered(
        self, response: Any, content: bytes, *, read_all: bool, error: BaseException | None = None
    ) -> None:
        """`content` is as much of the decoded body as the agent read."""
        text = content.decode("utf-8", "replace")
        content_type = response.headers.get("content-type", "")
        is_stream = "event-stream" in content_type or text.startswith(("data:", "event:"))
        attributes: Json = {STATUS: response.status_code}
        if response.is_success:
            reply = self._read(text, is_stream=is_stream, read_all=read_all)
            failure = describe(error) if error else reply.error and _error_text(reply.error)
            if failure and not reply.parts and not reply.usage:
                attributes[REJECTED] = True
            else:
                attributes |= self._facts(reply)
                if not (reply.is_whole or read_all or failure):
                    attributes[ABANDONED] = True
        else:
            failure = f"HTTP {response.status_code}: {_error_text(text)}"
            attributes[REJECTED] = True
            if (wait_s := retry_after_s(response.headers)) is not None:
                attributes[RETRY_AFTER_S] = wait_s
        self._end(
            attributes,
            failure or None,
            status=response.status_code,
            content_type=content_type,
            response=text if is_stream else _storable(text),
            broken_by=describe(error) if error else None,
        )

    def _end(self, attributes: Json, error: str | None, **outcome: Any) -> None:
        self.is_over = True
        if self._span:
            self._span.attributes |= attributes
            self._span.end(error)
        self._sink.exchanged(
            Exchange(
                actor=self.actor, method="POST", path=self.path, request=self.request, **outcome
            )
        )

    def _read(self, text: str, *, is_stream: bool, read_all: bool) -> Reply:
        try:
            if is_stream:
                return self._api.read_stream(_events(text))
            return self._api.read_reply(msgspec.json.decode(text))
        except msgspec.DecodeError:
            if not read_all:
                return Reply(is_whole=False)
            if not text.lstrip().startswith("{"):
                return Reply(error=f"The reply is no JSON: {text}")
        except Exception:  # Any server may answer, in any shape.
            pass
        return Reply(unknown_calls=["unreadable reply"])

    def _facts(self, reply: Reply) -> Json:
        unanswered = self._sink.unanswered
        for call_id in self._answered:
            unanswered.pop(call_id, None)
        unanswered |= {str(p["id"]): None for p in reply.parts if p["type"] == "tool_call"}
        if len(unanswered) > _MAX_UNANSWERED:
            self._sink.unanswered = dict.fromkeys(list(unanswered)[-_MAX_UNANSWERED // 2 :])
        is_chat = self._api.operation == "chat"
        facts = {
            "gen_ai.response.id": reply.id,
            "gen_ai.response.model": reply.model,
            "gen_ai.response.finish_reasons": reply.finish_reason and [reply.finish_reason],
            "gen_ai.output.messages": is_chat and [message("assistant", reply.parts)],
            UNKNOWN_CALLS: reply.unknown_calls,
        }
        return {key: value for key, value in facts.items() if value} | reply.usage

    def _new_messages(self, body: Json) -> list[Json]:
        """What follows the model's last words, and any older result that is still awaited.

        Each request repeats the whole conversation, which would make the spans quadratic.
        """
        messages = list(self._api.read_messages(body))
        spoken = [index for index, each in enumerate(messages) if each["role"] == "assistant"]
        new = []
        for index, each in enumerate(messages):
            ids = [str(part["id"]) for part in each["parts"] if "response" in part]
            if not spoken or index > spoken[-1] or any(i in self._sink.unanswered for i in ids):
                new.append(each)
                self._answered += ids
        return new


def _events(text: str) -> Iterator[Json]:
    for block in _EVENT_BREAK.split(text):
        data = "\n".join(_DATA_LINE.findall(block))
        if data.startswith("{"):
            try:
                yield msgspec.json.decode(data)
            except msgspec.DecodeError:
                if not text.endswith(block):  # Only the last may be cut short.
                    raise


def _error_text(error: Any) -> str:
    if isinstance(error, str):
        with contextlib.suppress(Exception):
            error = msgspec.json.decode(error)["error"]
    if isinstance(error, dict):
        code = error.get("code") or error.get("type")
        error = f"{error.get('message', '')} ({code})" if code else error.get("message", error)
    return clip(str(error).strip(), _MAX_ERROR_CHARS)


def _remember_credentials(headers: Mapping[str, str], body: Json) -> None:
    for name in _CREDENTIAL_HEADERS:
        remember(headers.get(name, "").rpartition(" ")[2])
    for server in objects(body.get("mcp_servers")):
        remember(str(server.get("authorization_token") or ""))


def _storable(json_text: str) -> str:
    """Once it is a string inside a record, its fields and escapes hide a secret from the writer."""
    if may_hold_secret(json_text):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return encode(msgspec.json.decode(json_text)).decode()
    return json_text
