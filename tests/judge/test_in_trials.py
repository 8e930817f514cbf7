"""The judge and the simulated user inside real trials: blame, cost, reports and replay."""

import json

import pytest

from judge_replies import sections, user_reply, verdict
from projects import Project
from scripted_model import Reply, ScriptedModel

EVALS = """
    import pytest
    from kensa import record_llm_call, record_tool_call
    from kensa.pytest import SimulatedUser, judge, kensa_case

    MODELS = ["gpt-judge", "claude-judge"]

    def cases(name, values=MODELS):
        made = [kensa_case(id=f"{name}_{value}", input="Hi", value=value) for value in values]
        return pytest.mark.parametrize("case", made)

    @pytest.fixture
    def kensa_run():
        def agent(case):
            with record_llm_call(model="own", input_tokens=7, output_tokens=3, cost_usd=0.5):
                pass
            with record_tool_call("lookup", arguments={"id": 1}, result="found"):
                return f"Re: {case.last_user_text}"
        return agent

    @cases("passes")
    def test_passes(case, kensa_run, kensa_trace):
        assert judge(case.run(kensa_run), "pass", trace=kensa_trace, model=case.row["value"])
        assert (kensa_trace.llm_turns, kensa_trace.cost_usd) == (1, 0.5)

    @cases("fails")
    def test_fails(case, kensa_run):
        judge(case.run(kensa_run), "fail", model=case.row["value"]).require()

    @cases("negated")
    def test_negated(case, kensa_run):
        assert not judge(case.run(kensa_run), "refuse", model=case.row["value"]).passed

    @cases("unavailable")
    def test_unavailable(case, kensa_run):
        assert judge(case.run(kensa_run), "503", model=case.row["value"])

    @cases("simulated")
    def test_simulated(case, kensa_run, kensa_trace):
        talk = case.converse(kensa_run, SimulatedUser("chat", model=case.row["value"]))
        assert (talk.turns, talk.stop_reason, kensa_trace.llm_turns) == (2, "goal_met", 2)

    @cases("mute")
    def test_mute(case, kensa_run):
        with pytest.raises(Exception):
            case.converse(kensa_run, SimulatedUser("refuse", model=case.row["value"]))

    @cases("invented", ["quote"])
    def test_invented(case, kensa_run):
        assert judge(case.run(kensa_run), "invent", model="gpt-judge")

    @cases("holed", ["trace"])
    def test_holed(case, kensa_trace):
        assert judge("Hi", "pass", trace=kensa_trace, model="gpt-judge")
"""
PRICES = """
    [tool.kensa.prices]
    gpt-judge = { input = 100, output = 500 }
    claude-judge = { input = 100, output = 500 }
"""
CALL_USD = pytest.approx(0.02)
both_providers = pytest.mark.parametrize("model", ["gpt-judge", "claude-judge"])


def script(request):
    shown = sections(request)
    match shown.get("criteria") or shown["goal"]:
        case "refuse":
            return Reply(refusal="No.")
        case "503":
            return Reply(status=503)
        case "invent":
            return verdict(True, evidence=["Never said"])
        case "chat":
            is_done = "Bye" in shown["conversation"]
            return user_reply(status="goal_met") if is_done else user_reply("Bye")
        case criteria:
            return verdict(criteria == "pass", "It echoes.", ["Re: Hi"])


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("judged"))
    project.write("tests/evals/test_judged.py", EVALS)
    project.write("pyproject.toml", PRICES)
    with ScriptedModel(script) as server:
        project.env |= server.env
        finished = project.kensa("eval", "--json", "-j", "1")
    trials = {name: case["trials"][0] for name, case in finished.cases.items()}
    return project, server, finished.json, trials


@pytest.fixture
def trials(suite):
    return suite[3]


@both_providers
def test_a_verdict_decides_the_trial_and_is_priced_apart(trials, model):
    passed, failed = trials[f"passes_{model}"], trials[f"fails_{model}"]
    assert (passed["status"], passed["cost_usd"], passed["judge_cost_usd"]) == (
        "pass",
        0.5,
        CALL_USD,
    )
    assert passed["judgements"][0]["evidence"] == ["Re: Hi"]
    assert (failed["status"], failed["message"]) == ("fail", "It echoes.")


@both_providers
@pytest.mark.parametrize("name", ["negated", "unavailable", "mute"])
def test_an_undecided_model_is_a_judge_error_whatever_the_test_does(trials, name, model):
    trial = trials[f"{name}_{model}"]
    assert (trial["status"], trial["error_kind"], trial["retries"]) == ("error", "judge", 0)
    assert model in trial["message"]


def test_the_judge_sees_tool_calls_but_never_a_trace_with_holes(suite, trials):
    asked = [sections(entry.request) for entry in suite[1].log]
    calls = [json.loads(shown["tool_calls"]) for shown in asked if "tool_calls" in shown]
    assert (
        calls
        == [{"tool": "lookup", "arguments": {"id": 1}, "result": "found", "status": "ran"}] * 2
    )
    assert trials["holed_trace"]["error_kind"] == "trace"


def test_an_invented_quote_is_a_warning(trials):
    trial = trials["invented_quote"]
    assert (trial["status"], trial["judgements"][0]["evidence"]) == ("pass", [])
    assert "'Never said'" in trial["warnings"][0]


@both_providers
def test_a_simulated_user_spends_but_not_as_the_agent(trials, model):
    trial = trials[f"simulated_{model}"]
    assert (trial["status"], trial["tools"], trial["cost_usd"]) == ("pass", ["lookup"] * 2, 1.0)
    assert (trial["user_cost_usd"], trial["known_spend_usd"]) == pytest.approx((0.04, 1.04))
    said = [step["text"] for step in trial["steps"] if step["kind"] in ("input", "output")]
    assert said == ["Hi", "Re: Hi", "Bye", "Re: Bye"]


def test_replay_needs_neither_judge_nor_simulated_user(suite):
    project, _, run, _ = suite
    selected = "passes_gpt or simulated_gpt or negated_gpt"
    arguments = ["replay", run["run_id"], "-k", selected, "--json-report", "replayed.json"]
    project.kensa(*arguments, env={"KENSA_WORKERS": "1"})
    replayed = json.loads((project.path / "replayed.json").read_text())
    outcomes = {c["id"]: (c["verdict"], c["trials"][0]["error_kind"]) for c in replayed["cases"]}
    assert outcomes == {
        "passes_gpt-judge": ("pass", None),
        "simulated_gpt-judge": ("pass", None),
        "negated_gpt-judge": ("error", "judge"),
    }


@pytest.mark.parametrize(
    ("flags", "variables", "notice"),
    [
        (["--no-judge"], {}, "--no-judge"),
        ([], {"KENSA_JUDGE_RESULT": "pass"}, "KENSA_JUDGE_RESULT"),
    ],
)
def test_a_forced_judge_is_announced_in_every_report(suite, flags, variables, notice):
    project = suite[0]
    reports = {"--junit-xml": "r.xml", "--json-report": "r.json"}
    reports |= {"--markdown-report": "r.md", "--html-report": "r.html"}
    options = [word for pair in reports.items() for word in pair]
    finished = project.kensa("eval", "-k", "fails_gpt", *flags, *options, env=variables)

    assert finished.code == 0, finished.text
    for text in (finished.text, *((project.path / name).read_text() for name in reports.values())):
        assert notice in text.replace("\\", "")
