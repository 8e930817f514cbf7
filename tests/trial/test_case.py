import pickle
import threading

import pytest

from kensa.core.errors import UsageError
from kensa.evals.case import fresh_copy, with_messages
from kensa.pytest import kensa_case

HELLO = [{"role": "user", "content": "Hello"}]


def test_input_is_input_else_messages_else_the_first_other_field():
    assert kensa_case(id="a", question="q", input=None).input is None
    assert kensa_case(id="a", question="q", messages=HELLO).input == HELLO
    case = kensa_case(id="a", tags="safety", question="q", answer="x")
    assert (case.input, case.last_user_text, case.messages) == ("q", "q", None)
    assert case.tags == ("safety",)
    assert pickle.loads(pickle.dumps(case)).row == case.row


def test_messages_keep_parts_and_extra_keys():
    parts = [{"type": "image_url"}, {"type": "text", "text": "What is this?"}]
    messages = [
        {"role": "user", "content": parts, "cache_control": {}},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c"}]},
        {"role": "tool", "content": "A cat", "tool_call_id": "c"},
    ]
    case = kensa_case(id="a", messages=messages)
    assert (case.messages, case.last_user_text) == (messages, "What is this?")
    assert with_messages(kensa_case(id="a", input="x", n=1), HELLO).row == {
        "id": "a",
        "n": 1,
        "messages": HELLO,
    }


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"id": " ", "input": 1}, "id must be text"),
        ({"input": "x", "messages": HELLO}, "both input and messages"),
        ({"tags": ["a"]}, "has no input"),
        ({"input": 1, "tags": 3}, "tags must be"),
        ({"messages": "Hello"}, "must be a list"),
        ({"messages": [*HELLO, {"role": "human", "content": "x"}]}, "message 2 has the role"),
        ({"messages": [{"role": "user"}]}, "content must be"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "tool_call_id"),
    ],
)
def test_a_bad_case_is_refused_at_construction(fields, said):
    with pytest.raises(UsageError, match=said):
        kensa_case(**{"id": "a"} | fields)


def test_no_trial_sees_anothers_mutation():
    case = kensa_case(id="a", input={"cart": [], "lock": threading.Lock()})
    fresh_copy(case).input["cart"].append("shoes")
    assert case.input["cart"] == []
    with pytest.raises(TypeError):
        case.row["id"] = "b"


def test_run_needs_no_trial_but_needs_a_function():
    case = kensa_case(id="a", input=object())
    assert case.run(lambda given: given.input) is case.input
    with pytest.raises(UsageError, match="must be a function"):
        case.run(None)
