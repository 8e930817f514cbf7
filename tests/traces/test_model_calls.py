"""Each call to a model counts once, and two equal calls count twice."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kensa.traces.calls import COST_USD, REJECTED, Usage
from kensa.traces.normalise import normalise
from made_spans import ask, captured, model, span, stated, tool


def turns(*spans):
    return [turn.usage and turn.usage.input_tokens for turn in normalise(spans).turns]


def blank(start, end, **options):
    return model(start, end, name="anthropic.messages.create", tokens=None, reply=None, **options)


@pytest.mark.parametrize(
    "spans",
    [
        [model(0, 9, name="a", id="r"), model(1, 12, name="b", id="r", tokens=None)],
        [model(0, 9, name="a"), model(1, 8, name="b")],
        [model(0, 9, name="a"), model(1, 8, name="b"), captured(2, 7, id="r")],
        [stated(0, 9), captured(1, 8)],
        [stated(0, 9, tokens=None, model=None), captured(1, 8)],
        [stated(0, 9), captured(1, 8, tokens=None)],
        [stated(0, 9), blank(1, 8), captured(2, 7)],
        [blank(0, 9), captured(1, 8, id="r")],
        [blank(0, 9), captured(1, 10, id="r")],
        [stated(0, 9, tokens=None), blank(1, 8), captured(2, 7)],
    ],
)
def test_one_call_seen_by_several_counts_once(spans):
    assert turns(*spans) == [10]
    assert set(normalise(spans).turns[0].span_ids) == {each.span_id for each in spans}


@pytest.mark.parametrize(
    "spans",
    [
        [model(0, 9), model(1, 8)],
        [model(0, 4, name="a"), model(5, 9, name="b")],
        [model(0, 4, id="same"), model(5, 9, id="same")],
        [model(0, 9, name="a", id="r1"), model(1, 8, name="b", id="r2")],
        [captured(0, 9, id="same"), captured(1, 8, id="same")],
        [stated(0, 9, name="a"), stated(1, 8, name="b")],
        [stated(0, 9, tokens=(7, 7)), captured(1, 8)],
        [stated(0, 9, tokens=None, model="gemini-2.5-pro"), captured(1, 8)],
        [model(0, 9, tokens=None, reply=[ask("refund")]), captured(1, 8)],
        [model(0, 9, name="a", tokens=None), model(1, 8, name="b")],
    ],
)
def test_two_calls_count_twice(spans):
    assert len(turns(*spans)) == 2


def test_a_wrapper_fills_in_what_its_one_call_lacks():
    outer = stated(0, 9, tokens=(99, 9), more={COST_USD: 0.5})
    between = span("http", 1, 8, parent=outer)
    inner = captured(2, 7, parent=between)
    [turn] = normalise([outer, between, inner]).turns
    assert turn.span_ids == (inner.span_id, outer.span_id)
    assert (turn.usage.input_tokens, turn.reported_cost_usd) == (10, 0.5)


def test_a_wrapper_of_several_calls_is_no_call():
    outer = model(0, 9, name="agent", tokens=(20, 4), id="last")
    assert turns(outer, *(model(n, n + 1, parent=outer, id=f"r{n}") for n in (1, 3))) == [10, 10]


def test_a_call_made_by_a_tool_is_another_call():
    outer = model(0, 9, id="r1", tokens=(30, 3))
    traced = tool("summarise", 2, 8, parent=outer)
    assert turns(outer, traced, model(3, 7, parent=traced)) == [30, 10]
    assert turns(outer, model(3, 7, parent=outer, id="r2")) == [30, 10]


@pytest.mark.parametrize("is_nested", [True, False])
def test_a_retried_request_is_one_turn(is_nested):
    outer = blank(0, 9)
    parent = outer if is_nested else None
    refused = captured(1, 2, tokens=None, reply=None, more={REJECTED: True}, parent=parent)
    calls = normalise([outer, refused, captured(3, 8, parent=parent)])
    assert (len(calls.turns), len(calls.rejected), calls.tool_gaps) == (1, 1, [])


@pytest.mark.parametrize("error", ["401", None])
def test_a_request_that_was_only_refused_is_no_turn(error):
    outer = blank(0, 9, error=error)
    refused = captured(1, 2, tokens=None, reply=None, error="401", parent=outer)
    calls = normalise([outer, refused])
    assert (calls.turns, [call.error for call in calls.rejected]) == ([], ["401"])


@pytest.mark.parametrize("tokens", [None, (0, 0), (10, None), (-1, 2), ("many", 2)])
def test_usage_that_is_absent_or_partial_is_unknown(tokens):
    assert turns(model(0, 1, tokens=tokens)) == [None]


def test_a_user_may_state_zero_tokens():
    assert turns(stated(0, 1, tokens=(0, 0))) == [0]


@pytest.mark.parametrize(
    "details",
    [
        {"input": 20, "input_cache_read": 80, "output": 3, "output_reasoning": 2, "total": 105},
        {"input": 20, "input_cached_tokens": 80, "output": 5},
        {"input_tokens": 20, "cache_read_input_tokens": 80, "output_tokens": 5},
        {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 80}, "output_tokens": 5},
        {
            "prompt_tokens": 100,
            "prompt_tokens_details": {"cached_tokens": 80},
            "completion_tokens": 5,
        },
    ],
)
def test_langfuse_usage_includes_the_cache_once(details):
    attributes = {
        "langfuse.observation.type": "generation",
        "langfuse.observation.usage_details": details,
    }
    [turn] = normalise([span("llm", 0, 1, attributes)]).turns
    assert turn.usage == Usage(input_tokens=100, output_tokens=5, cache_read_tokens=80)


@pytest.mark.parametrize(
    "wrapper",
    [
        model(0, 1, name="anthropic.messages.count_tokens"),
        model(0, 1, name="anthropic.beta.messages.tool_runner"),
        model(
            0,
            1,
            more={
                "gen_ai.operation.name": "invoke_agent",
                "langfuse.observation.type": "generation",
            },
        ),
        model(0, 1, more={"traceloop.span.kind": "workflow"}),
        span("running 3 tools", 0, 1, {"gen_ai.usage.input_tokens": 5}),
        tool("(merged)", 0, 1),
    ],
)
def test_spans_that_never_count(wrapper):
    calls = normalise([wrapper])
    assert (calls.turns, calls.tools) == ([], [])


def test_parent_links_in_a_circle_lose_no_call():
    first = model(0, 1)
    second = model(2, 3, parent=first)
    assert len(turns(msgspec.structs.replace(first, parent_id=second.span_id), second)) == 2


def test_a_chain_deeper_than_the_stack_is_one_call():
    chain = [model(0, 9)]
    for _ in range(3000):
        chain.append(model(0, 9, parent=chain[-1]))
    assert turns(*chain) == [10]


@given(
    st.lists(st.tuples(st.integers(0, 20), st.integers(1, 20)), min_size=1, max_size=12),
    st.sampled_from([(10, 2), None]),
    st.sampled_from(["same", None]),
    st.randoms(),
)
def test_equal_calls_at_once_each_count_once_in_any_order(times, tokens, id, random):
    spans = []
    for start, length in times:
        spans.append(model(start, start + length + 2, tokens=tokens, reply=None))
        spans.append(captured(start + 1, start + length + 1, id=id, reply=[ask("look")]))
    random.shuffle(spans)
    calls = normalise(spans)
    assert (len(calls.turns), len(calls.tools), calls.tool_gaps) == (len(times), len(times), [])


@pytest.mark.parametrize("blank", [{}, {"tokens": None, "reply": None}])
def test_a_chain_of_turns_that_each_ended_before_the_next_is_no_nest(blank):
    spans = [model(0, 5, **blank)]
    for start in (10, 20, 30):
        spans.append(model(start, start + 5, parent=spans[-1], **blank))
    assert len(normalise(spans).turns) == 4
