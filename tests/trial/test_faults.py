import contextlib

import anthropic
import openai
import pytest

from kensa.core.errors import TraceError
from kensa.evals.case import fresh_copy
from scripted_model import Reply
from trials import CASE, Trial, ask, in_turn


def apologising(call):
    def agent():
        try:
            return call()
        except Exception:
            return "Sorry."

    return agent


@pytest.mark.parametrize("swallow", [False, True])
@pytest.mark.parametrize("api", ["chat", "messages"])
@pytest.mark.parametrize(
    ("reply", "remedy", "wait_s"),
    [
        (Reply(status=429, headers={"retry-after": "7"}), "retry", 7),
        (Reply(status=503), "retry", None),
        (Reply(status=401), "fix", None),
        (Reply("insufficient_quota", status=429), "fix", None),
        (Reply(drop_connection=True), None, None),
    ],
)
def test_a_providers_failure_is_not_the_agents(model, api, swallow, reply, remedy, wait_s):
    def agent():
        return ask(model.client(api))

    model.script = in_turn(reply)
    with Trial() as trial:
        trial.run(apologising(agent) if swallow else agent)
        assert trial.tools.exclude("refund")
    trial.errored("provider", *["allow_provider_errors"] * swallow)
    assert (trial.fault.remedy, trial.fault.retry_after_s) == (remedy, wait_s)
    assert trial.evidence.cost_usd == 0


@pytest.mark.parametrize("swallow", [False, True])
@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_stream_that_breaks_off_is_not_called_unreachable(model, api, swallow):
    def agent():
        return list(ask(model.client(api), stream=True))

    def drop():
        raise ConnectionResetError

    replies = {"broke off": Reply("Hi", after_first_event=drop)}
    for said, reply in (replies | {"could not be reached": Reply(drop_connection=True)}).items():
        model.script = in_turn(reply)
        with Trial() as trial:
            trial.run(apologising(agent) if swallow else agent)
        trial.errored("provider", said)


@pytest.mark.parametrize("swallow", [False, True])
@pytest.mark.parametrize("sdk", [openai.OpenAI, anthropic.Anthropic])
def test_a_missing_key_is_never_a_pass(model, monkeypatch, sdk, swallow):
    def agent():
        return ask(sdk(base_url=model.url))

    for name in model.env:
        monkeypatch.delenv(name, raising=False)
    with Trial() as trial:
        trial.run(apologising(agent) if swallow else agent)
    trial.errored("provider", "No API key")
    assert trial.fault.remedy == "fix"


def test_a_failure_inside_a_group_or_as_a_cause(model):
    def agent():
        try:
            ask(model.client())
        except openai.APIError as error:
            wrapped = RuntimeError("step failed")
            wrapped.__cause__ = error
        raise ExceptionGroup("steps", [ValueError(), wrapped])

    model.script = in_turn(Reply(status=500))
    with Trial() as trial:
        trial.run(agent)
    trial.errored("provider", "500")


def test_a_fallback_that_works_is_no_fault_and_the_marker_allows_an_apology(model):
    client = model.client()
    model.script = in_turn(Reply(status=500), Reply("Hello."), Reply(status=401))
    with Trial() as trial:
        trial.run(lambda: [apologising(lambda: ask(client))(), ask(client)])
    trial.passed()
    with Trial(allow_provider_errors=True) as trial:
        trial.run(apologising(lambda: ask(client)))
        assert trial.tools.exclude("refund")
    trial.passed()


def test_what_the_agent_raises_is_its_own(model):
    def asserting():
        raise AssertionError("in the agent")

    def streaming():
        yield 1 / 0

    model.script = in_turn(Reply(status=400))
    for agent, said in [
        (asserting, "AssertionError: in the agent"),
        (streaming, "ZeroDivisionError"),
        (lambda: ask(model.client()), "BadRequestError"),
    ]:
        with Trial() as trial:
            list(trial.run(agent))
        trial.errored("agent", said)


def test_an_expected_error_and_the_tests_own_are_not_faults():
    with Trial() as trial:
        with pytest.raises(ZeroDivisionError):
            trial.run(lambda: 1 / 0)
        raise KeyError("the test's own")
    assert (trial.fault, type(trial.error)) == (None, KeyError)


def test_a_trace_error_is_sticky():
    with Trial() as trial, contextlib.suppress(TraceError):
        trial.tools.exclude("refund")
    trial.errored("trace", "No case.run has finished")


def test_a_test_that_never_runs_its_case_is_warned_and_strict_makes_that_an_error():
    with Trial() as trial:
        fresh_copy(CASE)
    trial.passed("without running the agent")
    with Trial(settings={"strict": True}) as trial:
        fresh_copy(CASE)
    trial.errored("trace", "--strict")
