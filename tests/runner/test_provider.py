"""Whose fault it is, what is run again, and replay: all through the real SDK."""

import itertools
import json
import os
import time

import pytest

from projects import Project, statuses
from scripted_model import Reply, ScriptedModel

AGENT = """
    import openai

    def agent(case):
        client = openai.OpenAI(max_retries=0)
        for step in ("plan", "answer"):
            if step == "answer" and reply.choices[0].message.content == "pay":
                record_tool_call("pay")(lambda: None)()
            content = f"{step} {case.id} {os.environ.get('PROMPT', '')}"
            reply = client.chat.completions.create(
                model="gpt-4o-mini", messages=[{"role": "user", "content": content}]
            )
        return reply.choices[0].message.content

    @cases(*os.environ["CASES"].split())
    def test_it(case, kensa_run, kensa_trace):
        assert case.run(kensa_run) == os.environ.get("EXPECTED", "fine")
        assert kensa_trace.tools.exclude("pay")
"""


def test_only_a_429_or_5xx_is_run_again(project):
    asked = {}

    def script(request):
        step, case = request.user_text.split()
        if step == "plan":
            return "pay" if case == "paid" and case not in asked else "fine"
        asked.setdefault(case, []).append(time.monotonic())
        if case == "busy" and len(asked[case]) == 1:
            return Reply(status=429, headers={"Retry-After": "2"})
        if case == "paid" and len(asked[case]) == 1:
            return Reply(status=500)
        return {
            "down": Reply(status=503),
            "denied": Reply(status=401),
            "cut": Reply(drop_connection=True),
            "wrong": "not fine",
        }.get(case, "fine")

    project.evals(AGENT)
    with ScriptedModel(script) as server:
        run = project.evaluate(env=server.env | {"CASES": "busy down denied cut wrong paid"})
    found = {id: (*statuses(case), len(asked[id])) for id, case in run.cases.items()}
    assert found == {
        "busy": ("pass", 2),
        "down": ("provider", 3),
        "denied": ("provider", 1),
        "cut": ("provider", 1),
        "wrong": ("fail", 1),
        "paid": ("fail", 2),
    }
    assert asked["busy"][1] - asked["busy"][0] >= 2
    busy = run.cases["busy"]["trials"][0]
    assert (busy["retries"], busy["retry_cost_usd"]) == (1, pytest.approx(0))
    assert run.json["summary"]["retries"] == 4
    assert len(list(project.path.glob(".kensa/traces/runs/*/0*.jsonl"))) == 10


def test_a_missing_key_stops_the_run_early_and_resume_runs_those_trials_again(project):
    project.evals(AGENT)
    with ScriptedModel(lambda request: "fine") as server:
        env = server.env | {"CASES": "a b"}
        keyless = {name: value for name, value in env.items() if name != "OPENAI_API_KEY"}
        run = project.evaluate("--trials", "10", "-j1", env=keyless)
        assert (run.code, sum(len(case["trials"]) for case in run.cases.values())) == (1, 3)
        assert run.json["stop"]["reason"] == "incurable"
        assert "OPENAI_API_KEY" in run.err
        assert project.evaluate("--resume", env=env).code == 0
    assert len(server.log) == 40


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A run whose second trial failed, with the server gone and no key set."""
    project = Project(tmp_path_factory.mktemp("recorded"))
    project.evals(AGENT)
    project.env |= {"CASES": "a", "PROMPT": "on 2026-01-01"}
    calls = itertools.count(1)
    with ScriptedModel(lambda request: "rare" if next(calls) == 4 else "fine") as server:
        project.run = project.evaluate("--trials", "3", "-j1", env=server.env)
    project.env["OPENAI_BASE_URL"] = server.env["OPENAI_BASE_URL"]
    return project


def test_a_replay_reproduces_the_failure_and_is_never_the_latest_run(recorded):
    replay = recorded.kensa("replay", "--json", "--json-report", "replay.json")
    assert (
        statuses(replay.cases["a"]) == statuses(recorded.run.cases["a"]) == ["pass", "fail", "pass"]
    )
    assert (replay.code, replay.json["replay_of"]) == (1, recorded.run.json["run_id"])
    assert recorded.kensa("show", "--json").json["run_id"] == recorded.run.json["run_id"]
    assert recorded.evaluate("--baseline", "replay.json").code == 2


def test_an_edited_assertion_is_checked_again(recorded):
    replay = recorded.kensa("replay", "--trial", "2", "--json", env={"EXPECTED": "rare"})
    assert (replay.code, replay.cases["a"]["verdict"]) == (0, "pass")


def test_a_changed_request_is_an_error_unless_that_part_is_ignored(recorded):
    with ScriptedModel(lambda request: "fine") as server:
        env = server.env | {"PROMPT": "on 2026-02-02"}
        changed = recorded.kensa("replay", "--trial", "1", "--json", env=env)
        ignored = recorded.kensa("replay", "--trial", "1", "--ignore", r"\d{4}-\d\d-\d\d", env=env)
    assert (statuses(changed.cases["a"]), ignored.code, server.log) == (["replay"], 0, [])
    assert "2026-01-01" in changed.err
    assert "2026-02-02" in changed.err


def test_a_replay_opens_the_debugger(recorded):
    keyboard, typed = os.pipe()
    os.write(typed, b"p case.id * 7\ncontinue\n")
    os.close(typed)
    with recorded.start("-m", "kensa", "replay", "--trial", "2", "--pdb", stdin=keyboard) as replay:
        out, _ = replay.communicate()
    os.close(keyboard)
    assert "(Pdb) 'aaaaaaa'" in out
    assert replay.returncode == 1


def test_a_replay_asks_the_provider_that_the_recording_did(project):
    project.evals("""
        from kensa.pytest import SimulatedUser

        @cases("talk")
        def test_it(case):
            case.converse(lambda case: "Hello", SimulatedUser(goal="Say hello."), max_turns=2)
    """)

    def script(request):
        return json.dumps({"status": "continue", "message": "Hi"})

    with ScriptedModel(script) as server:
        only_anthropic = {name: server.env[name] for name in server.env if "ANTHROPIC" in name}
        assert project.evaluate(env=only_anthropic).code == 0
        server.log.clear()
        assert (project.kensa("replay", env=server.env).code, server.log) == (0, [])
