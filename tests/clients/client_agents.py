"""One tool loop on each client, under its provider's real host name. None imports Kensa."""

import functools
import json
import os
import urllib.request

import aiohttp
import anthropic
import boto3
import botocore.config
import litellm
import ollama
import requests
from google import genai
from google.genai import types
from google.oauth2.credentials import Credentials

KEY = "made-up-KEY-of-a-client-0123"
BEDROCK = "bedrock-runtime.us-east-1.amazonaws.com"
GOOGLE = "generativelanguage.googleapis.com"
VERTEX = "us-east5-aiplatform.googleapis.com"
CLAUDE_ON_AWS = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}


def lookup(order: int) -> dict:
    """Find an order."""
    return {"order": order, "total": 29}


def refund(order: int, amount: int) -> dict:
    """Refund an order."""
    return {"refunded": amount}


TOOLS = {"lookup": lookup, "refund": refund}
FUNCTIONS = [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in TOOLS]


def at(host):
    return f"http://{host}:{os.environ['MODEL_PORT']}"


def _answer(history, said):
    """Runs the calls of a message in OpenAI's form. True if it had any."""
    history.append(said)
    for call in said.get("tool_calls") or ():
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        result = TOOLS[name](**json.loads(arguments) if isinstance(arguments, str) else arguments)
        which = {"tool_call_id": call["id"]} if call.get("id") else {}
        history.append({"role": "tool", "content": json.dumps(result)} | which)
    return bool(said.get("tool_calls"))


def _loop(ask):
    def agent(text):
        history = [{"role": "user", "content": text}]
        while _answer(history, ask(history)):
            pass
        return history[-1]["content"]

    return agent


def _async_loop(ask):
    async def agent(text):
        history = [{"role": "user", "content": text}]
        while _answer(history, await ask(history)):
            pass
        return history[-1]["content"]

    return agent


def _genai(*, vertex=False):
    options = types.HttpOptions(base_url=at(VERTEX if vertex else GOOGLE))
    if vertex:
        place = {"project": "p", "location": "us-east5", "credentials": Credentials(KEY)}
        return genai.Client(vertexai=True, http_options=options, **place)
    return genai.Client(http_options=options)


def _gemini(text):
    config = types.GenerateContentConfig(tools=[lookup, refund])
    return {"model": "gemini-2.5-flash", "contents": text, "config": config}


def genai_sync(text, **options):
    with _genai(**options) as client:
        return client.models.generate_content(**_gemini(text)).text


def genai_streamed(text):
    with _genai() as client:
        return _text_in(client.models.generate_content_stream(**_gemini(text)))


async def genai_async(text):
    async with _genai().aio as client:
        return (await client.models.generate_content(**_gemini(text))).text


async def genai_async_streamed(text):
    async with _genai().aio as client:
        chunks = await client.models.generate_content_stream(**_gemini(text))
        return _text_in([chunk async for chunk in chunks])


def _text_in(chunks):
    return "".join(part.text or "" for chunk in chunks for part in chunk.parts or ())


def gemini_array(text):
    """Asked for no server-sent events, Gemini streams a JSON array."""
    url = f"{at(GOOGLE)}/v1beta/models/gemini-2.5-flash:streamGenerateContent?key={KEY}"
    history = [{"role": "user", "parts": [{"text": text}]}]
    while True:
        events = requests.post(url, json={"contents": history}, timeout=60).json()
        parts = [part for each in events for part in each["candidates"][0]["content"]["parts"]]
        if not (calls := [part["functionCall"] for part in parts if "functionCall" in part]):
            return "".join(part["text"] for part in parts)
        ran = [{"name": c["name"], "response": TOOLS[c["name"]](**c["args"])} for c in calls]
        history.append({"role": "model", "parts": parts})
        history.append({"role": "user", "parts": [{"functionResponse": each} for each in ran]})


def _bedrock():
    config = botocore.config.Config(retries={"total_max_attempts": 1})
    return boto3.client("bedrock-runtime", "us-east-1", endpoint_url=at(BEDROCK), config=config)


def converse(text, *, stream=False):
    client, history = _bedrock(), [{"role": "user", "content": [{"text": text}]}]
    tools = [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in TOOLS]
    request = {"modelId": CLAUDE_ON_AWS, "messages": history, "toolConfig": {"tools": tools}}
    while True:
        if stream:
            blocks = _converse_blocks(client.converse_stream(**request)["stream"])
        else:
            blocks = client.converse(**request)["output"]["message"]["content"]
        if not (uses := [block["toolUse"] for block in blocks if "toolUse" in block]):
            return blocks[0]["text"]
        ran = [
            {
                "toolUseId": use["toolUseId"],
                "content": [{"json": TOOLS[use["name"]](**use["input"])}],
            }
            for use in uses
        ]
        history.append({"role": "assistant", "content": blocks})
        history.append({"role": "user", "content": [{"toolResult": each} for each in ran]})


def _converse_blocks(events):
    blocks, use, text = [], None, ""
    for event in events:
        if start := event.get("contentBlockStart"):
            use = start["start"]["toolUse"]
        elif delta := event.get("contentBlockDelta", {}).get("delta"):
            text += delta["toolUse"]["input"] if use else delta["text"]
        elif "contentBlockStop" in event:
            blocks.append({"toolUse": use | {"input": json.loads(text)}} if use else {"text": text})
            use, text = None, ""
    return blocks


def _claude_loop(ask):
    def agent(text):
        history = [{"role": "user", "content": text}]
        tools = [{"name": name, "input_schema": SCHEMA} for name in TOOLS]
        while True:
            blocks = ask(max_tokens=99, messages=history, tools=tools)
            if not (uses := [block for block in blocks if block["type"] == "tool_use"]):
                return blocks[0]["text"]
            ran = [(use["id"], json.dumps(TOOLS[use["name"]](**use["input"]))) for use in uses]
            results = [{"type": "tool_result", "tool_use_id": i, "content": r} for i, r in ran]
            history += [
                {"role": "assistant", "content": blocks},
                {"role": "user", "content": results},
            ]

    return agent


def _invoke(**request):
    body = json.dumps(request | {"anthropic_version": "bedrock-2023-05-31"})
    return json.load(_bedrock().invoke_model(modelId=CLAUDE_ON_AWS, body=body)["body"])["content"]


def _claude(cloud, stream, **request):
    if cloud == "bedrock":
        client = anthropic.AnthropicBedrock(base_url=at(BEDROCK), aws_region="us-east-1")
        request["model"] = CLAUDE_ON_AWS
    else:
        place = {"region": "us-east5", "project_id": "p", "access_token": KEY}
        client = anthropic.AnthropicVertex(base_url=f"{at(VERTEX)}/v1", **place)
        request["model"] = "claude-haiku-4-5@20251001"
    with client.with_options(max_retries=0) as client:
        if stream:
            with client.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**request)
    return [block.model_dump(exclude_none=True) for block in reply.content]


def _ollama(history, *, stream=False):
    client = ollama.Client(at("localhost"))
    reply = client.chat("deepseek-r1", history, tools=[lookup, refund], stream=stream)
    said = [each.message.model_dump(exclude_none=True) for each in (reply if stream else [reply])]
    return {
        "role": "assistant",
        "content": "".join(each["content"] for each in said),
        "tool_calls": [call for each in said for call in each.get("tool_calls", ())],
    }


async def _ollama_async(history):
    client = ollama.AsyncClient(at("localhost"))
    reply = await client.chat("deepseek-r1", history, tools=[lookup, refund])
    return reply.message.model_dump(exclude_none=True)


def _litellm_to(api):
    model, base = {
        "openai": ("gpt-4o-mini", f"{at('api.openai.com')}/v1"),
        "anthropic": ("anthropic/claude-haiku-4-5", at("api.anthropic.com")),
        "gemini": ("gemini/gemini-2.5-flash", f"{at(GOOGLE)}/v1beta"),
        "converse": (f"bedrock/converse/{CLAUDE_ON_AWS}", at(BEDROCK)),
        "invoke": (f"bedrock/invoke/{CLAUDE_ON_AWS}", at(BEDROCK)),
        "ollama": ("ollama_chat/deepseek-r1", at("localhost")),
    }[api]
    key = {} if "bedrock" in model else {"api_key": KEY}
    return {"model": model, "api_base": base, "tools": FUNCTIONS, "max_retries": 0} | key


def _litellm(api, history):
    reply = litellm.completion(messages=history, **_litellm_to(api))
    return reply.choices[0].message.model_dump(exclude_none=True)


async def _litellm_async(api, history):
    reply = await litellm.acompletion(messages=history, **_litellm_to(api))
    return reply.choices[0].message.model_dump(exclude_none=True)


def _chat(history, stream):
    body = {"model": "gpt-4o-mini", "messages": history, "tools": FUNCTIONS}
    body |= {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
    url = f"{at('api.openai.com')}/v1/chat/completions"
    return {"url": url, "data": json.dumps(body).encode(), "headers": headers}


def _said_in(lines):
    """Stops at the last event, as such loops do."""
    text, calls = "", []
    for line in (each.strip().removeprefix(b"data: ") for each in lines if each.strip()):
        if line == b"[DONE]":
            break
        for delta in (choice["delta"] for choice in json.loads(line)["choices"]):
            text += delta.get("content", "")
            for piece in delta.get("tool_calls", ()):
                if "id" in piece:
                    calls.append(piece)
                else:
                    calls[-1]["function"]["arguments"] += piece["function"]["arguments"]
    return {"role": "assistant", "content": text, "tool_calls": calls}


def _requests(history, *, stream=False):
    reply = requests.post(**_chat(history, stream), stream=stream, timeout=60)
    reply.raise_for_status()
    return _said_in(reply.iter_lines()) if stream else reply.json()["choices"][0]["message"]


def _urllib(history, *, stream=False):
    reply = urllib.request.urlopen(urllib.request.Request(**_chat(history, stream)))
    return _said_in(reply) if stream else json.load(reply)["choices"][0]["message"]


async def _aiohttp(history, *, stream=False):
    async with (
        aiohttp.ClientSession(raise_for_status=True) as session,
        session.post(**_chat(history, stream)) as reply,
    ):
        if stream:
            return _said_in([line async for line in reply.content])
        return (await reply.json())["choices"][0]["message"]


_streamed = functools.partial(functools.partial, stream=True)
_APIS = ("openai", "anthropic", "gemini", "converse", "invoke", "ollama")
AGENTS = {
    "genai": genai_sync,
    "genai_streamed": genai_streamed,
    "genai_async": genai_async,
    "genai_async_streamed": genai_async_streamed,
    "genai_vertex": functools.partial(genai_sync, vertex=True),
    "gemini_array": gemini_array,
    "boto3_converse": converse,
    "boto3_converse_streamed": _streamed(converse),
    "boto3_invoke": _claude_loop(_invoke),
    **{
        f"anthropic_{cloud}{'_streamed' * stream}": _claude_loop(
            functools.partial(_claude, cloud, stream)
        )
        for cloud in ("bedrock", "vertex")
        for stream in (False, True)
    },
    "ollama": _loop(_ollama),
    "ollama_streamed": _loop(_streamed(_ollama)),
    "ollama_async": _async_loop(_ollama_async),
    **{f"litellm_{api}": _loop(functools.partial(_litellm, api)) for api in _APIS},
    **{
        f"litellm_{api}_async": _async_loop(functools.partial(_litellm_async, api)) for api in _APIS
    },
    "requests": _loop(_requests),
    "requests_streamed": _loop(_streamed(_requests)),
    "urllib": _loop(_urllib),
    "urllib_streamed": _loop(_streamed(_urllib)),
    "aiohttp": _async_loop(_aiohttp),
    "aiohttp_streamed": _async_loop(_streamed(_aiohttp)),
}
