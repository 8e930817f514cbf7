"""The agent that every runner is timed on: a plain tool loop that makes three model calls."""

import json
import os

SDK = os.environ.get("BENCH_SDK", "openai")
CLIENT_AT_IMPORT = os.environ.get("BENCH_CLIENT", "import") == "import"
QUESTIONS = [f"Where is order {number}?" for number in range(int(os.environ["BENCH_CASES"]))]
ANSWER = "It has shipped."
_SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
_TOOLS = ("lookup_customer", "get_order")

if SDK == "openai":
    from openai import OpenAI as Client
else:
    from anthropic import Anthropic as Client

_client = Client() if CLIENT_AT_IMPORT else None


def run(question):
    loop = _openai_loop if SDK == "openai" else _anthropic_loop
    return loop(_client or Client(), [{"role": "user", "content": question}])


def _openai_loop(client, messages):
    tools = [{"type": "function", "function": {"name": n, "parameters": _SCHEMA}} for n in _TOOLS]
    while True:
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=tools)
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = json.dumps({"found": json.loads(call.function.arguments)})
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def _anthropic_loop(client, messages):
    tools = [{"name": name, "input_schema": _SCHEMA} for name in _TOOLS]
    while True:
        reply = client.messages.create(
            model="claude-haiku-5-5", max_tokens=500, messages=messages, tools=tools
        )
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return reply.content[0].text
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": json.dumps(call.input)}
            for call in calls
        ]
        messages += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": results},
        ]
