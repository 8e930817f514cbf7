"""Knows a model API by a request's path, fields and host. An API is one row here."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qs

import msgspec

from kensa.core.tool_secrets import tool_credentials
from kensa.traces.calls import WARM_UP
from kensa.traces.providers import provider_at
from kensa.wire import bedrock
from kensa.wire.chat import CHAT, EMBEDDINGS
from kensa.wire.exchange import WireRequest
from kensa.wire.gemini import GEMINI, GEMINI_EMBEDDINGS
from kensa.wire.interactions import INTERACTIONS
from kensa.wire.messages import MESSAGES
from kensa.wire.ollama import OLLAMA_CHAT, OLLAMA_EMBEDDINGS
from kensa.wire.responses import COMPACTION, RESPONSES
from kensa.wire.shapes import Api, Json, objects

_INVOKE = "/model/(?P<model>.+)/invoke(?:-with-response-stream)?"
_ACTION = "/(?P<model>[^/:]+):"
INTERACTIONS_PATH = r"/v1(?:(?:alpha|beta)\d*)?(?:/projects/[^/]+/locations/[^/]+)?/interactions"
# The end of the path, and the fields that tell the API from a shop's own /messages.
_ROUTES = [
    (re.compile(f"{ending}/?$"), fields, api)
    for ending, fields, api in (
        ("/chat/completions", {"messages"}, CHAT),
        ("/responses", {"model"}, RESPONSES),
        ("/responses", {"prompt"}, RESPONSES),
        ("/responses/compact", {"model"}, COMPACTION),
        ("/messages", {"model", "messages"}, MESSAGES),
        ("/embeddings", {"model", "input"}, EMBEDDINGS),
        (f"{_ACTION}(?:streamG|g)enerateContent", {"contents"}, GEMINI),
        (f"{_ACTION}embedContent", {"content"}, GEMINI_EMBEDDINGS),
        (f"{_ACTION}batchEmbedContents", {"requests"}, GEMINI_EMBEDDINGS),
        ("/(?P<model>[^/:]*embedding[^/:]*):predict", {"instances"}, GEMINI_EMBEDDINGS),
        (INTERACTIONS_PATH, {"model", "input"}, INTERACTIONS),
        (INTERACTIONS_PATH, {"model", "previous_interaction_id"}, INTERACTIONS),
        (INTERACTIONS_PATH, {"agent", "input"}, INTERACTIONS),
        (INTERACTIONS_PATH, {"agent", "previous_interaction_id"}, INTERACTIONS),
        (
            f"{_ACTION}(?:streamR|r)awPredict",
            {"anthropic_version", "messages"},
            replace(MESSAGES, provider="google"),
        ),
        (f"{_ACTION}(?:streamR|r)awPredict", {"messages"}, replace(CHAT, provider="google")),
        ("/model/(?P<model>.+)/converse(?:-stream)?", set(), bedrock.CONVERSE),
        (_INVOKE, {"anthropic_version", "messages"}, bedrock.INVOKE_ANTHROPIC),
        (_INVOKE, {"messages"}, bedrock.INVOKE_MESSAGES),
        ("/model/(?P<model>.*embed.*)/invoke", set(), bedrock.INVOKE_EMBEDDINGS),
        (_INVOKE, {"prompt"}, bedrock.INVOKE_PROMPT),
        (_INVOKE, {"inputText"}, bedrock.INVOKE_PROMPT),
        ("/api/chat", {"model", "messages"}, OLLAMA_CHAT),
        ("/api/embed", {"model", "input"}, OLLAMA_EMBEDDINGS),
    )
]
_CREDENTIAL_HEADERS = (
    "authorization",
    "x-api-key",
    "api-key",
    "x-goog-api-key",
    "x-amz-security-token",
)
# How each SDK's User-Agent begins.
_SDKS = {
    "OpenAI": "openai",
    "Anthropic": "anthropic",
    "google-genai-sdk": "google",
    "ollama-python": "ollama",
    "mistral-client": "mistral",
    "Groq": "groq",
}
_MODEL_PATH = re.compile(
    r"(?:/chat/completions|/responses/compact|/v1/(?:completions|embeddings)"
    r"|(?:streamR|:r)awPredict|(?::|%3A)(?:streamG|g)enerateContent"
    r"|/model/.+/(?:converse|invoke)[\w-]*)$"
)
# Parts of the providers' APIs that run no billed model.
_FREE_PATH = re.compile(
    r"/(?:files|uploads|vector_stores|moderations|models|containers|skills"
    r"|count[_-]tokens|input_tokens|traces/ingest|oauth|cachedContents|api/(?:show|pull))(?:/|$)"
    r"|:(?:count|compute)Tokens$|count-tokens:|/(?:responses|interactions)/[^/]+/cancel$"
)
# OpenAI only stores a conversation, where Mistral runs one.
_FREE_AT = {provider: re.compile(r"/conversations(?:/|$)") for provider in ("openai", "azure")}
# Claude Code's own account, settings and events.
_FREE_AT["anthropic"] = re.compile(r"^/api/(?!(?:.*/)?v1/(?:messages|complete))")
# The reply to a request that ran in the background, with its tool calls and usage.
_FETCHED_REPLY = re.compile(r"/responses/resp_[^/]+$")
_GEMINI_UPLOAD = re.compile(r"/upload/v1(?:alpha|beta)?/files$")
# The APIs that llama.cpp and Text Generation Inference have beside OpenAI's.
_OWN_COMPLETION = re.compile(r"/(?:completions?|generate(?:_stream)?)$")
_GENERATES = re.compile(rb'"(?:n_predict|max_(?:new_)?tokens|temperature)"')
_MODEL_FIELDS = frozenset(
    {"max_tokens", "max_new_tokens", "max_output_tokens", "top_p", "chat_history", "input_type"}
)
# With one of these, a request logs a call that was made elsewhere.
_REPLY_FIELDS = ("response", "completion", "choices", "output", "usage")
_ONLY_READS = re.compile(r"tokeni[sz]e|count[_-]?tokens|token[_-]count|cachedContents", re.I)
_SIGN_OF_MODEL = re.compile(r'"model"|anthropic-version', re.IGNORECASE)
_NO_TOOLS_PATH = re.compile(r"/.*(?:[eE]mbed|/audio/|/images/|/videos|rerank|/guardrail)")


@dataclass(frozen=True, kw_only=True)
class ModelRoute:
    api: Api
    provider: str
    model: str
    body: Json


def route_of(request: WireRequest) -> ModelRoute | None:
    """None unless the request is to a model API that Kensa can read."""
    if request.method != "POST" or "count-tokens" in request.path:
        return None
    body = None
    for path, fields, api in _ROUTES:
        if found := path.search(request.path):
            try:
                body = body or _decoded(request.body)
            except (ValueError, RecursionError):
                return None
            if isinstance(body, dict) and fields <= body.keys():
                model = found.groupdict().get("model") or body.get("model") or ""
                model = model or (body.get("agent", "") if api is INTERACTIONS else "")
                provider = provider_at(request.host) or api.provider
                api = replace(api, operation=WARM_UP) if _only_warms_up(body) else api
                return ModelRoute(api=api, provider=provider, model=str(model), body=body)
    return None


def _decoded(body: bytes) -> Any:
    """Each request repeats the conversation, and msgspec reads it more quickly."""
    try:
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, ValueError):  # Python also reads NaN, and a lone surrogate.
        return json.loads(body)


def _only_warms_up(body: Json) -> bool:
    """Such a request is billed, and asks for no output. One that brings results is still a turn."""
    kinds = (str(item.get("type")) for item in objects(body.get("input")))
    return body.get("generate") is False and not any(kind.endswith("_output") for kind in kinds)


def credentials_in(request: WireRequest, body: Json) -> Iterator[str]:
    for name in _CREDENTIAL_HEADERS:
        # A signature is new in each request, and is of no use for another.
        if not (value := request.headers.get(name, "")).startswith("AWS4-"):
            yield value.rpartition(" ")[2]
    yield from parse_qs(request.query).get("key", ())
    yield from tool_credentials(body)


def reaches_model(request: WireRequest, is_models_address: Callable[[WireRequest], bool]) -> bool:
    """For a request that has no route."""
    provider, names_model = provider_of(request), b'"model"' in request.body
    if request.headers.get("upgrade", "").lower() == "websocket":
        return provider is not None or is_models_address(request)
    if names_model and request.path.endswith("/api/generate"):
        return True
    if _OWN_COMPLETION.search(request.path) and _GENERATES.search(request.body):
        return True
    if names_model and provider is None and _asks_a_model(request):
        return True
    if names_model and provider is None and is_models_address(request):
        provider = "unknown"
    return runs_a_model(request.method, request.path, provider=provider)


def _asks_a_model(request: WireRequest) -> bool:
    """By its body alone. A car has a model too, so there must be something for a model to read."""
    if request.method != "POST" or _ONLY_READS.search(request.path):
        return False
    try:
        body = _decoded(request.body)
    except (ValueError, RecursionError):
        return False
    if not (isinstance(body, dict) and isinstance(body.get("model"), str)):
        return False
    if any(map(body.get, _REPLY_FIELDS)):
        return False
    wrapped = body["input"] if isinstance(body.get("input"), dict) else body  # As at DashScope.
    turns = [
        each for key in ("messages", "contents", "input") for each in objects(wrapped.get(key))
    ]
    if any("role" in each or "parts" in each for each in turns):
        # A chat that ends on the model's words is being stored, unless they are to be continued.
        return turns[-1].get("role") != "assistant" or not _MODEL_FIELDS.isdisjoint(body)
    return "prompt" in wrapped or not _MODEL_FIELDS.isdisjoint(body)


def is_at_provider(request: WireRequest) -> bool:
    """At a provider's own host, or sent by its SDK to any other."""
    return provider_of(request) is not None


def provider_of(request: WireRequest) -> str | None:
    sdk = request.headers.get("user-agent", "").removeprefix("Async")
    return (
        provider_at(request.host)
        or next((provider for name, provider in _SDKS.items() if sdk.startswith(name)), None)
        or ("anthropic" if "anthropic-version" in request.headers else None)
        # Gemini's SDK sends a file's bytes without its name.
        or ("google" if _GEMINI_UPLOAD.search(request.path) else None)
    )


def runs_a_model(method: str, path: str, *, provider: str | None) -> bool:
    if method != "POST":
        return method == "GET" and _FETCHED_REPLY.search(path) is not None
    if _MODEL_PATH.search(path):
        return True
    # Google names the action after a colon: /models/NAME:predict.
    action = path.rpartition("/")[2] if ":" in path else path
    if provider is None or _FREE_PATH.search(action):
        return False
    return not (provider in _FREE_AT and _FREE_AT[provider].search(action))


def commands_a_model(path: str, command: str) -> bool:
    """For a URL in a command, such as curl's, which may hold the headers and the body too."""
    is_route = any(each.search(path) for each, _, _ in _ROUTES) or path.endswith("/api/generate")
    return bool(_MODEL_PATH.search(path) or (is_route and _SIGN_OF_MODEL.search(command)))


def may_ask_for_tools(where: str) -> bool:
    """Whether a model that was reached at this host and path could have."""
    return _NO_TOOLS_PATH.search(where) is None
