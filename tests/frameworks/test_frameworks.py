"""Unedited agents on each framework give the tools, turns and tokens in the server's log."""

import itertools
from pathlib import Path

import pytest

from projects import Project
from scripted_model import Call, Reply, ScriptedModel

NAMES = [
    *("agents_sync", "agents_async", "agents_streamed"),
    *("langgraph_openai", "langgraph_anthropic", "langgraph_generator"),
    *("pydantic_responses", "pydantic_anthropic", "pydantic_streamed", "pydantic_instrumented"),
]
NO_UPLOAD = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}
EVALS = """
    import inspect
    import pytest
    from framework_agents import AGENTS
    from kensa.pytest import kensa_case

    @pytest.mark.parametrize("case", [kensa_case(id=name, input=name) for name in AGENTS])
    def test_refund(case, kensa_trace):
        output = case.run(lambda case: AGENTS[case.id](case.input))
        if inspect.isgenerator(output):
            list(output)
        assert not kensa_trace.incomplete
        assert kensa_trace.tools.called("lookup", arguments={"order": 8}, result={"order": 8})
        assert kensa_trace.tools.executed.called("refund", result={"refunded": 29})
"""

_tokens = itertools.count(100, 7)


def script(request):
    calls = {
        0: [Call("lookup", {"order": 7}), Call("lookup", {"order": 8})],
        2: [Call("refund", {"order": 7, "amount": 29})],
    }.get(len(request.tool_results), [])
    text = None if calls else "Refunded."
    return Reply(text, calls, input_tokens=next(_tokens), output_tokens=next(_tokens))


def with_agents(folder):
    project = Project(folder)
    project.write(
        "framework_agents.py", Path(__file__).with_name("framework_agents.py").read_text()
    )
    project.evals(EVALS)
    return project


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = with_agents(tmp_path_factory.mktemp("frameworks"))
    with ScriptedModel(script) as server:
        project.env |= server.env | NO_UPLOAD
        run = project.kensa("eval", "--strict", "--json")
    return run, server.log, project.kensa("replay", "--json")


@pytest.mark.parametrize("name", NAMES)
def test_the_trace_matches_the_servers_log(ran, name):
    run, log, _ = ran
    (trial,) = run.cases[name]["trials"]
    replies = [entry.reply for entry in log if entry.request.user_text == name]
    assert trial["status"] == "pass", (trial["message"], trial["detail"])
    assert trial["tools"] == [call.name for reply in replies for call in reply.calls]
    assert trial["llm_turns"] == len(replies) == 3
    assert trial["input_tokens"] == sum(reply.input_tokens for reply in replies)
    assert trial["output_tokens"] == sum(reply.output_tokens for reply in replies)
    assert trial["cost_usd"] > 0
    assert name.startswith("langgraph") or trial["steps"][-1]["text"] == "Refunded."


def test_another_model_is_asked_and_counted_once(tmp_path):
    project = with_agents(tmp_path)
    with ScriptedModel(script) as server:
        options = ("--strict", "--vary-model", "other")
        cases = project.evaluate(*options, env=server.env | NO_UPLOAD).cases
    assert {entry.request.model for entry in server.log} == {"other"}
    for name in NAMES:
        (trial,) = cases[name]["trials"]
        assert (trial["status"], trial["llm_turns"]) == ("pass", 3), (name, trial["message"])
        assert {step["name"] for step in trial["steps"] if step["kind"] == "model"} == {"other"}


@pytest.mark.parametrize("name", NAMES)
def test_it_replays_with_the_server_off(ran, name):
    run, _, replay = ran
    (first,), (again,) = (each.cases[name]["trials"] for each in (run, replay))
    assert (again["status"], again["tools"]) == ("pass", first["tools"]), again["message"]
