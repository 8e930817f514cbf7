import gzip
import json

import httpx
import httpx2
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kensa import record_llm_call, record_tool_call
from kensa.capture.roles import acting_as
from scripted_model import Call, Reply
from trials import APIS, CASE, KEY, Trial, ask, in_turn, tool_loop

RETRY_NOW = {"retry-after-ms": "1"}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_an_unedited_agent_yields_tools_turns_tokens_and_cost(model, api, stream):
    client = model.client(api)
    with Trial() as trial:
        assert trial.run(lambda: tool_loop(client, api, stream=stream)) == "Refunded."
        assert trial.tools.executed.names == ["lookup", "refund"]
        assert trial.tools.called("refund", arguments={"amount": 29}, result={"ok": "refund"})
        trace = trial.trace
        assert (trace.llm_turns, trace.input_tokens, trace.output_tokens) == (3, 300, 60)
        fresh, cached, output = (1, 0.1, 5) if api == "messages" else (0.15, 0.075, 0.6)
        assert trace.cost_usd == pytest.approx((260 * fresh + 40 * cached + 60 * output) / 1e6)
        assert not trace.incomplete
    trial.passed()
    kinds = [step.kind for step in trial.evidence.steps]
    assert kinds == ["input", "model", "tool", "model", "tool", "model", "output"]
    assert trial.evidence.steps[-2].text == "Refunded."
    assert KEY not in trial.stored


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "messages"])
def test_async_clients_and_unchanged_requests(model, api, stream):
    async def agent(case):
        reply = await ask(client, stream=stream)
        return [event async for event in reply] if stream else reply

    client = model.client(api, is_async=True)
    CASE.run(agent)
    with Trial() as trial:
        CASE.run(agent)
        assert (trial.tools.names, trial.trace.llm_turns) == (["lookup"], 1)
        assert not trial.trace.incomplete
    trial.passed()
    unwatched, watched = (entry.request for entry in model.log)
    varying = {"idempotency-key": None, "x-client-request-id": None}
    assert (watched.headers | varying, watched.body) == (
        unwatched.headers | varying,
        unwatched.body,
    )


def test_parse_raw_responses_old_httpx_and_embeddings(model):
    class Answer(pydantic.BaseModel):
        ok: bool

    def agent():
        request = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]}
        assert client.chat.completions.parse(**request, response_format=Answer).choices
        assert client.chat.completions.with_raw_response.create(**request).elapsed
        with client.chat.completions.with_streaming_response.create(**request) as response:
            response.parse()
        with httpx.Client() as old:
            ask(model.client(http_client=old))
        client.embeddings.create(model="text-embedding-3-small", input="Hi")

    client = model.client()
    model.script = lambda request: Reply('{"ok": true}')
    with Trial() as trial:
        trial.run(agent)
        assert (trial.trace.llm_turns, trial.trace.input_tokens) == (4, 400)
        assert trial.trace.cost_usd == pytest.approx((4 * (15 + 12) + 2) / 1e6)
    trial.passed()


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_retried_request_is_one_turn(model, api):
    failures = (Reply(status=status, headers=RETRY_NOW) for status in (429, 500))
    model.script = in_turn(*failures, Reply("Hello."))
    with Trial() as trial:
        trial.run(lambda: ask(model.client(api, max_retries=2)))
        assert (trial.trace.llm_turns, trial.trace.input_tokens) == (1, 100)
        assert trial.trace.cost_usd > 0
    trial.passed()
    assert trial.throttles == 1


def test_a_call_seen_by_helpers_and_capture_counts_once(model):
    def run_tool(name, arguments):
        with record_tool_call(name, arguments=arguments):
            return "done"

    def agent():
        tool_loop(model.client(), "chat", run_tool=run_tool)
        with record_llm_call(model="gpt-4o-mini", input_tokens=100, output_tokens=20):
            ask(model.client("messages"))

    with Trial() as trial:
        trial.run(agent)
        assert (trial.tools.names, trial.trace.llm_turns) == (["lookup", "refund", "lookup"], 4)
    trial.passed()


def test_hosted_and_mcp_tools(model):
    search = {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "q"}}
    mcp = {"type": "mcp_call", "id": "m", "name": "pay", "arguments": '{"n": 1}', "error": "No."}
    blocks = [
        {"type": "mcp_tool_use", "id": "t", "name": "fetch", "input": {"n": 2}},
        {"type": "mcp_tool_result", "tool_use_id": "t", "content": [{"type": "text", "text": "x"}]},
    ]
    model.script = in_turn(Reply("A", extra_items=[search, mcp]), Reply("B", extra_items=blocks))
    with Trial() as trial:
        trial.run(lambda: model.client().responses.create(model="gpt-4o-mini", input="Hi"))
        trial.run(lambda: ask(model.client("messages")))
        assert trial.tools.executed.names == ["web_search", "pay", "fetch"]
        assert trial.tools.called("web_search", arguments={"query": "q"})
        assert trial.tools.called("pay", arguments={"n": 1}, status="error")
        assert trial.tools.called("fetch", result="x")
    trial.passed()


@pytest.mark.parametrize(
    ("reply", "named"),
    [
        (Reply("A", extra_items=[{"type": "teleport_call"}]), "teleport_call"),
        (Reply(raw_body=b'{"surprise": 1}'), "unreadable reply"),
    ],
)
def test_a_reply_that_kensa_does_not_know_is_a_hole(model, reply, named):
    model.script = in_turn(reply)
    with Trial() as trial:
        trial.run(lambda: model.client().responses.create(model="gpt-4o-mini", input="Hi"))
        trial.tools.exclude("refund")
    trial.errored("trace", named)


def test_a_stream_without_usage_has_tools_but_no_cost(model):
    with Trial() as trial:
        trial.run(lambda: list(ask(model.client(), stream=True)))
        assert (trial.tools.names, trial.trace.incomplete) == (["lookup"], False)
        assert trial.trace.cost_usd < 1
    trial.errored("trace", "no usage", "include_usage")
    assert (trial.evidence.cost_usd, trial.evidence.llm_turns) == (None, 1)


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_an_abandoned_stream_is_a_hole(model, api):
    def agent():
        with ask(model.client(api), stream=True) as stream:
            return next(iter(stream))

    with Trial() as trial:
        trial.run(agent)
        trial.tools.exclude("lookup")
    trial.errored("trace", "abandoned")


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_returned_stream_counts_once_it_is_read(model, api):
    with Trial() as trial:
        stream = trial.run(lambda: ask(model.client(api), stream=True))
        assert trial.trace.incomplete
        list(stream)
        assert trial.tools.names == ["lookup"]
    trial.passed()


def test_a_returned_stream_manager_counts_once_it_is_used(model):
    request = {"model": "claude-haiku-4-5", "max_tokens": 9, "messages": []}
    with Trial() as trial:
        manager = trial.run(lambda: model.client("messages").messages.stream(**request))
        assert trial.trace.incomplete
        with manager as stream:
            stream.until_done()
        assert trial.tools.names == ["lookup"]
    trial.passed()


def _events(arguments):
    def chunk(finish=None, **function):
        delta = {"tool_calls": [{"index": 0, "id": "c", "function": function}]}
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return f"data: {json.dumps({'choices': [choice]}, ensure_ascii=False)}\r\n\r\n"

    pieces = [
        chunk(name="pay"),
        *(chunk(arguments=each) for each in arguments),
        chunk("tool_calls"),
    ]
    return "".join([": ping\r\n\r\n", *pieces, "data: [DONE]\r\n\r\n"]).encode()


@given(st.text(max_size=8), st.integers(1, 200), st.booleans())
def test_a_stream_is_copied_as_it_is_read_however_it_is_cut(text, size, zipped):
    sent = _events(json.dumps({"to": text}, ensure_ascii=False))
    raw = gzip.compress(sent) if zipped else sent
    pulled = []

    def chunks():
        for start in range(0, len(raw), size):
            pulled.append(raw[start : start + size])
            yield pulled[-1]

    def agent():
        headers = {"content-type": "text/event-stream", "content-encoding": "gzip" * zipped}
        served = httpx2.MockTransport(
            lambda _: httpx2.Response(200, headers=headers, content=chunks())
        )
        url = "http://127.0.0.1/v1/chat/completions"
        with httpx2.Client(transport=served).stream("POST", url, json={"messages": []}) as reply:
            assert not pulled
            for count, chunk in enumerate(reply.iter_raw(), 1):
                assert (len(pulled), pulled[-1]) == (count, chunk)

    with Trial() as trial:
        trial.run(agent)
        assert [(call.name, call.arguments) for call in trial.tools.calls] == [
            ("pay", {"to": text})
        ]
    trial.passed()


def test_spans_of_a_long_conversation_do_not_repeat_it(model):
    model.script = lambda request: (
        Reply(calls=[Call("lookup")]) if len(request.tool_results) < 15 else Reply("Done.")
    )
    with Trial() as trial:
        trial.run(lambda: tool_loop(model.client(), "chat", run_tool=lambda *_: "a long result"))
        assert len(trial.tools.matching(result="a long result")) == 15
    trial.passed()
    assert str(trial.spans).count("a long result") == 15


def test_only_the_agents_calls_are_in_the_trace(model):
    client = model.client()
    with Trial() as trial:
        ask(client)
        trial.run(lambda: ask(client))
        ask(client)
        for actor in ("judge", "judge", "user"):
            with acting_as(actor):
                ask(client)
        assert trial.trace.llm_turns == 1
    trial.passed()
    spent = trial.evidence
    costs = [spent.user_cost_usd, spent.judge_cost_usd, spent.known_spend_usd]
    assert costs == pytest.approx([spent.cost_usd * times for times in (1, 2, 4)])


def test_a_secret_in_a_request_body_is_not_stored(model):
    text = "Use this:\nsk-proj-Abcdefghij0123456789"
    with Trial() as trial:
        trial.run(lambda: ask(model.client(), text, extra_body={"api_key": "hunter"}))
    trial.passed()
    assert "Use this" in trial.stored
    assert "Abcdefghij" not in trial.stored
    assert "hunter" not in trial.stored
