"""Replies as compatible servers really send them. Kensa reads whatever the SDK reads."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scripted_model import Call, Reply
from trials import APIS, Trial, ask, in_turn, tool_loop

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("lookup", "refund")]


def stream_of(deltas, *, newline="\n", opening="", finish="tool_calls"):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]
    head = {"id": "r", "model": "gpt-4o-mini", "object": "chat.completion.chunk", "created": 1}
    events = [json.dumps(head | {"choices": [{"index": 0} | each]}) for each in choices]
    body = opening + "".join(f"data: {each}\n\n" for each in [*events, "[DONE]"])
    return Reply(raw_body=body.replace("\n", newline).encode())


def piece(name=None, arguments=None, **marks):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}} | marks]}


def calls_read_from(model, reply, **options):
    model.script = in_turn(reply)
    with Trial() as trial:
        trial.run(lambda: list(ask(model.client(), stream=True, **options)))
        calls = [(call.name, call.arguments) for call in trial.tools.calls]
    trial.passed()
    return calls


@pytest.mark.parametrize("marks", [{}, {"id": ""}, {"index": 0}, {"id": "c", "index": 0}], ids=str)
@pytest.mark.parametrize("second", ["lookup", "refund"])
def test_calls_that_no_id_or_index_tells_apart(model, marks, second):
    whole = [piece("lookup", '{"n": 1}', **marks), piece(second, '{"n": 2}', **marks)]
    split = [whole[0], piece(second, "", **marks), piece(None, '{"n"'), piece(None, ": 2}")]
    for deltas in (whole, split):
        assert calls_read_from(model, stream_of(deltas)) == [
            ("lookup", {"n": 1}),
            (second, {"n": 2}),
        ]


@pytest.mark.parametrize(
    ("deltas", "expected"),
    [
        ([piece("refund", {"n": 1}, id="c", index=0)], [("refund", {"n": 1})]),
        ([piece("refund", '{"n"', id="c"), piece(None, ":1}", id="null")], [("refund", {"n": 1})]),
        ([piece("refund", '{"n"', id="a"), piece(None, ":1}", id="b")], [("refund", {"n": 1})]),
        ([piece("refund", each) for each in ('{"n":', "{}", "}", "")], [("refund", {"n": {}})]),
        ([piece("ref"), piece("und"), piece(None, "{}")], [("refund", {})]),
        ([piece("lookup"), piece("refund")], [("lookup", {}), ("refund", {})]),
        (
            [piece("lookup", "{", id="a"), piece("refund", "{}", id="b"), piece(None, "}", id="a")],
            [("lookup", {}), ("refund", {})],
        ),
    ],
    ids=["object", "null id", "new ids", "name repeated", "name split", "bare", "interleaved"],
)
def test_fragments(model, deltas, expected):
    assert calls_read_from(model, stream_of(deltas), tools=TOOLS) == expected


def test_names_that_could_be_one_or_two_are_a_hole(model):
    model.script = in_turn(stream_of([piece("lookup"), piece("refund")]))
    with Trial() as trial:
        trial.run(lambda: list(ask(model.client(), stream=True)))
        trial.tools.exclude("refund")
    trial.errored("trace", "lookup + refund")


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=6),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)
_ARGUMENTS = st.dictionaries(st.text(max_size=3), _VALUES, max_size=3)
_NOISE = [
    {"content": "\ud83d"},
    {"content": "\u2028\x85"},
    {"content": None, "logprob": float("-inf")},
    {"content": "data: [DONE]", "score": float("nan")},
    {"tool_calls": []},
    {"tool_calls": None},
]


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.sampled_from(["lookup", "refund"]), _ARGUMENTS), max_size=3), st.data()
)
def test_a_varied_stream_gives_what_the_sdk_makes_of_it(served, calls, data):
    def stream(marks_of):
        deltas = [{"role": "assistant"}]
        for index, (name, fragments, noise) in enumerate(plan):
            deltas += [piece(name, "", type="function", **marks_of(index, True)), *noise]
            deltas += [piece(None, each, **marks_of(index, False)) for each in fragments]
        return stream_of(deltas, finish="stop", **framing)

    plan = []
    for name, arguments in calls:
        text = json.dumps(arguments, ensure_ascii=data.draw(st.booleans()))
        cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=4)))
        fragments = [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        plan.append((name, fragments, data.draw(st.lists(st.sampled_from(_NOISE), max_size=2))))
    framing = {
        "newline": data.draw(st.sampled_from(["\n", "\r\n", "\r"])),
        "opening": data.draw(st.sampled_from(["", ": waiting\n\n"])),
    }
    usual = stream(lambda index, opens: {"index": index} | ({"id": f"c{index}"} if opens else {}))
    served.script = in_turn(usual)
    with served.client().chat.completions.stream(model="m", messages=[]) as events:
        said = events.get_final_completion().choices[0].message
    expected = [(c.function.name, json.loads(c.function.arguments)) for c in said.tool_calls or ()]
    assert calls_read_from(served, usual) == expected

    odd = data.draw(st.sampled_from([{}, {"index": 0}, {"id": "null"}, {"id": "c", "index": 0}]))
    assert calls_read_from(served, stream(lambda *_: odd)) == expected


@pytest.mark.parametrize(
    "body", [b"", b"Welcome!", b"[1]", b'{"choices": [', b'data: {"id": "r"}\n\ndata: {oops\n\n']
)
def test_a_200_that_cannot_be_read_is_a_hole_whatever_follows(model, body):
    def agent():
        request = {"model": "gpt-4o-mini", "messages": []}
        assert client.chat.completions.with_raw_response.create(**request).content == body
        ask(client)

    client = model.client()
    model.script = in_turn(Reply(raw_body=body), Reply("Done."))
    with Trial() as trial:
        trial.run(agent)
        assert trial.trace.llm_turns == 2
        trial.tools.exclude("refund")
    trial.errored("trace", "unreadable reply")


@pytest.mark.parametrize("api", APIS)
def test_one_id_in_every_turn(model, api):
    asked = [[("lookup", 1)], [("lookup", 1)], [("refund", 1), ("lookup", 2)]]
    turns = ([Call(name, {"order": n}, id="call_0") for name, n in each] for each in asked)
    model.script = in_turn(*(Reply(calls=calls) for calls in turns), Reply("Done."))
    results = iter("abcd")
    with Trial() as trial:
        trial.run(lambda: tool_loop(model.client(api), api, run_tool=lambda *_: next(results)))
        seen = [(call.name, call.result) for call in trial.tools.calls]
        assert seen == [("lookup", "a"), ("lookup", "b"), ("refund", "c"), ("lookup", "d")]
        assert not trial.trace.incomplete
    trial.passed()


def test_arguments_that_are_no_json_are_not_known_to_differ(model):
    model.script = in_turn(Reply(calls=[Call("refund", '{"amount": 290,')]))
    with Trial() as trial:
        trial.run(lambda: ask(model.client()))
        assert trial.tools.called("refund", arguments='{"amount": 290,')
        assert not trial.tools.called("refund", arguments={"amount": 290})
    trial.errored("trace", "not valid JSON")


@pytest.mark.parametrize("api", APIS)
def test_a_reply_that_was_cut_off_says_so(model, api):
    model.script = in_turn(Reply("I will", finish="length"))
    with Trial(settings={"strict": True}) as trial:
        trial.run(lambda: tool_loop(model.client(api), api))
    trial.passed("was cut off")
    assert trial.evidence.warning_codes == ["reply_cut_off"]
