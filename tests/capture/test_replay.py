import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

from kensa.capture.roles import acting_as
from scripted_model import Reply
from trials import APIS, CASE, Trial, ask, in_turn, tool_loop


def recorded(model, agent):
    with Trial(allow_provider_errors=True) as trial:
        trial.output = trial.run(agent)
    trial.passed()
    model.log.clear()
    return trial


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_replay_gives_the_same_trace_and_sends_nothing(model, api, stream):
    def agent():
        return tool_loop(model.client(api), api, stream=stream)

    first = recorded(model, agent)
    with Trial(recording=first.recording) as replay:
        assert replay.run(agent) == "Refunded."
    replay.passed()
    assert (replay.evidence.tools, model.log) == (["lookup", "refund"], [])
    assert replay.evidence.cost_usd == first.evidence.cost_usd


def test_parallel_calls_may_come_in_any_order_and_from_an_async_client(model):
    model.script = lambda request: request.user_text.upper()
    client, later = model.client(), model.client(is_async=True)
    with ThreadPoolExecutor(3) as pool:
        first = recorded(model, lambda: list(pool.map(lambda text: ask(client, text), "abc")))

    async def backwards(case):
        return [(await ask(later, text)).choices[0].message.content for text in "cba"]

    with Trial(recording=first.recording) as replay:
        assert CASE.run(backwards) == ["C", "B", "A"]
    replay.passed()


def test_a_changed_request_errors_even_if_the_agent_swallows_it(model):
    def agent():
        try:
            return ask(model.client(max_retries=2), "Today is 2026-01-02. Be brief.")
        except openai.OpenAIError:
            return "Sorry."

    first = recorded(model, lambda: ask(model.client(), "Today is 2026-01-01. Be brief."))
    with Trial(recording=first.recording) as replay:
        replay.run(agent)
    replay.errored("replay", "messages[0].content", "2026-01-01", "2026-01-02", "--ignore")
    ignoring = {"replay_ignore": [r"\d{4}-\d\d-\d\d"]}
    with Trial(recording=first.recording, settings=ignoring) as replay:
        assert replay.run(agent) != "Sorry."
    replay.passed()
    assert model.log == []


def test_each_actor_has_its_own_replies(model):
    client = model.client()
    with Trial() as first:
        ask(client, "a fixture's call")
        first.run(lambda: ask(client))
    with Trial(recording=first.recording) as replay:
        ask(client, "a fixture's call")
        with acting_as("judge"):
            ask(client)
    replay.errored("replay", "by the judge is not in the recording")


def test_a_recorded_retry_happens_again_without_its_wait(model, monkeypatch):
    model.script = in_turn(Reply(status=429, headers={"retry-after-ms": "30"}), Reply("Hello."))
    first = recorded(model, lambda: ask(model.client(max_retries=1)))
    slept = []
    monkeypatch.setattr("time.sleep", slept.append)
    with Trial(recording=first.recording) as replay:
        replay.run(lambda: ask(model.client(max_retries=1)))
    replay.passed()
    assert (slept, replay.throttles) == ([0.001], 0)


def test_a_stream_that_broke_breaks_again():
    def broken():
        yield b'data: {"choices": [{"index": 0, "delta": {"content": "Hel"}}]}\n\n'
        raise httpx2.ReadError("reset")

    def agent():
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=broken()))
        url = "http://127.0.0.1/v1/chat/completions"
        with httpx2.Client(transport=transport).stream("POST", url, json={"messages": []}) as reply:
            reply.read()

    with Trial() as first:
        first.run(agent)
    with Trial(recording=first.recording) as replay:
        replay.run(agent)
    for trial in (first, replay):
        trial.errored("provider", "ReadError: reset")


def test_a_model_route_that_was_not_recorded_is_refused(model):
    with Trial(recording=[]) as replay:
        replay.run(lambda: sys.audit("socket.getaddrinfo", "api.mistral.ai", 443, 0, 0, 0))
    replay.errored("replay", "api.mistral.ai")
    with Trial(recording=[]) as replay:
        replay.run(lambda: model.client().images.generate(prompt="A cat"))
    replay.errored("replay", "/v1/images/generations")
    with Trial(recording=[]) as replay:
        body = {"prompt": "Hi", "n_predict": 9}
        replay.run(lambda: httpx2.post(f"{model.url}/completion", json=body))
    replay.errored("replay", f"{model.url.removeprefix('http://')}/completion")
