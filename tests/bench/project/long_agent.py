"""A tool loop with a long system prompt, whose tool returns pages of prose."""

import json
import os
import pydoc_data.topics
import random
import time
from pathlib import Path

import openai

_WORDS = " ".join(pydoc_data.topics.topics.values()).split(" ")
_WORDS = [word for word in _WORDS if word]
_TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
_client = openai.OpenAI()
_create = _client.chat.completions.create


def _prose(size):
    return " ".join(random.Random(size).choices(_WORDS, k=size // 4))[:size]


_CONTEXT, _PAGE = (_prose(int(os.environ[name])) for name in ("CONTEXT_BYTES", "RESULT_BYTES"))


def run():
    messages = [{"role": "system", "content": _CONTEXT}, {"role": "user", "content": "Go"}]
    while True:
        said = _create(model="gpt-4o-mini", messages=messages, tools=_TOOLS).choices[0].message
        if not said.tool_calls:
            return said.content
        messages.append(said.to_dict())
        page = f"Page {len(messages)}: {_PAGE}"
        messages.append({"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": page})


def time_it():
    began = time.perf_counter()
    run()
    Path("measured.json").write_text(json.dumps(time.perf_counter() - began))
