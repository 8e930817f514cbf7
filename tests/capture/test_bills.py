"""What a reply was billed for reaches its cost, from the wire."""

import httpx2
import pytest

from kensa import record_llm_call
from trials import Trial

TOKENS = {"input_tokens": 10_000, "output_tokens": 1000}
CHAT = {
    "model": "gpt-6-sol",
    "choices": [{"finish_reason": "stop", "message": {"content": "Hi"}}],
    "usage": {"prompt_tokens": 10_000, "completion_tokens": 1000},
}
RESPONSE = {"model": "gpt-6-sol", "status": "completed", "output": [], "usage": TOKENS}
MESSAGE = {"model": "claude-opus-5-5", "stop_reason": "end_turn", "content": []}
SEARCH = {"type": "file_search_call", "id": "a", "queries": ["q"], "status": "completed"}
IMAGE = {"type": "image_generation_call", "id": "a", "status": "completed"}
REPLIES = [
    ("chat/completions", CHAT | {"service_tier": "priority"}, 0.06),
    ("responses", RESPONSE | {"output": [SEARCH]}, 0.0325),
    ("messages", MESSAGE | {"usage": TOKENS | {"speed": "fast"}}, 0.12),
]


def call(path, reply):
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=reply))
    with httpx2.Client(transport=transport) as client:
        client.post(f"http://127.0.0.1/v1/{path}", json={"model": reply["model"], "messages": []})


@pytest.mark.parametrize(("path", "reply", "usd"), REPLIES)
def test_a_captured_call_costs_what_was_billed(path, reply, usd):
    with Trial() as trial:
        trial.run(lambda: call(path, reply))
    assert trial.evidence.cost_usd == pytest.approx(usd)


def test_a_part_with_no_price_is_an_error_until_its_cost_is_stated():
    def draw():
        call("responses", RESPONSE | {"output": [IMAGE]})

    def draw_at_a_stated_cost():
        with record_llm_call(model="gpt-6-sol", cost_usd=0.2):
            draw()

    with Trial() as trial:
        trial.run(draw)
        assert trial.trace.cost_usd < 1
    trial.errored("trace", "image_generation_call")
    with Trial() as trial:
        trial.run(draw_at_a_stated_cost)
    assert trial.evidence.cost_usd == 0.2
