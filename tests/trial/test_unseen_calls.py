"""A turn that a cache served shows only in the next request's history."""

import json

import pytest

from kensa.pytest import kensa_case
from scripted_model import Reply
from trials import Trial

ASKED = {"role": "user", "content": "Refund order 7"}
CALL = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": '{"n": 7}'}}
CHAT = [
    ASKED,
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "paid"},
]
USE = {"type": "tool_use", "id": "c1", "name": "refund", "input": {"n": 7}}
RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": "paid"}
MESSAGES = [ASKED, {"role": "assistant", "content": [USE]}, {"role": "user", "content": [RESULT]}]
OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": "paid"}
RESPONSES = [ASKED, {"type": "function_call", "call_id": "c1", **CALL["function"]}, OUTPUT]
HISTORIES = {"chat": CHAT, "messages": MESSAGES, "responses": RESPONSES}


def send(model, api, history):
    model.script = lambda request: Reply("Done.")
    client = model.client(api)
    if api == "messages":
        return client.messages.create(model="claude-haiku-4-5", max_tokens=9, messages=history)
    if api == "responses":
        return client.responses.create(model="gpt-4o-mini", input=history)
    return client.chat.completions.create(model="gpt-4o-mini", messages=history)


@pytest.mark.parametrize("api", HISTORIES)
@pytest.mark.parametrize("check", ["exclude('refund')", "called('refund')", "names", "matching()"])
def test_it_is_a_hole_for_its_own_name_alone(model, api, check):
    with Trial() as trial:
        trial.run(lambda: [send(model, api, HISTORIES[api]) for _ in range(2)])
        assert trial.tools.exclude("close_account")
        assert trial.tools.no_repeats()
        assert trial.trace.llm_turns == 2
        assert trial.trace.incomplete
        eval(f"tools.{check}", {"tools": trial.tools})
    trial.errored("trace", check.partition("(")[0], "a call of refund", "cache")
    assert (trial.fault.code, trial.evidence.tools) == ("unseen_call", None)


def test_a_result_alone_could_be_any_tools(model):
    with Trial() as trial:
        trial.run(lambda: send(model, "responses", [OUTPUT]))
        trial.tools.exclude("close_account")
    trial.errored("trace", "a call of a tool")


@pytest.mark.parametrize("api", HISTORIES)
def test_the_case_or_the_marker_can_account_for_it(model, api):
    with Trial() as trial:
        kensa_case(id="a", input=HISTORIES[api]).run(lambda case: send(model, api, case.input))
        assert trial.tools.names == []
    trial.passed()
    with Trial(trust_trace=True) as trial:
        trial.run(lambda: send(model, api, HISTORIES[api]))
        assert trial.tools.names == []
    trial.passed()


def test_what_the_agent_adds_to_the_cases_messages_is_not_the_cases(model):
    def agent(case):
        case.messages.extend(json.loads(json.dumps(CHAT[1:])))
        send(model, "chat", case.messages)

    with Trial() as trial:
        kensa_case(id="a", messages=[ASKED]).run(agent)
        trial.tools.exclude("refund")
    trial.errored("trace", "a call of refund")
