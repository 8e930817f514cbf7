"""Kensa against a real server. The model is tiny, so nothing here rests on what it says."""

import json
from pathlib import Path

import pytest

from projects import Project

pytestmark = pytest.mark.timeout(900)
APIS = ["chat", "responses", "messages"]


@pytest.fixture(scope="module")
def project(llama_url, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("live"))
    project.write("tests/evals/test_tiny.py", Path(__file__).with_name("evals.py").read_text())
    project.write("pyproject.toml", "[tool.kensa.prices]\ntiny = { input = 1, output = 1 }")
    project.env |= {
        "OPENAI_BASE_URL": f"{llama_url}/v1",
        "OPENAI_API_KEY": "unused",
        "ANTHROPIC_BASE_URL": llama_url,
        "ANTHROPIC_API_KEY": "unused",
        "KENSA_JUDGE_BASE_URL": f"{llama_url}/v1",
        "KENSA_JUDGE_MODEL": "tiny",
        "KENSA_JUDGE_TIMEOUT": "300",
    }
    return project


def trials_of(project, selected, **variables):
    cases = project.kensa("eval", "-k", selected, "-j", "1", "--json", env=variables).cases
    return {name: case["trials"][0] for name, case in cases.items()}


def test_capture_counts_what_each_sdk_counts(project):
    trials = trials_of(project, "test_capture")
    assert set(trials) == {f"{api}_{way}" for api in APIS for way in ("plain", "streamed")}
    for name, trial in trials.items():
        assert trial["status"] == "pass", f"{name}: {trial['message']}"
        tokens = trial["input_tokens"] + trial["output_tokens"]
        assert trial["cost_usd"] == pytest.approx(tokens / 1e6)
        assert [bool(step["text"]) for step in trial["steps"] if step["kind"] == "model"] == [True]


def test_the_judge_gives_a_valid_verdict(project):
    trial = trials_of(project, "test_judge")["judged"]
    assert trial["status"] == "pass", trial["message"]
    assert [judgement["error"] for judgement in trial["judgements"]] == [None]
    assert trial["judge_cost_usd"] > trial["cost_usd"] > 0


def test_prose_from_a_server_that_ignores_the_schema_is_no_verdict(project, llama_url):
    """This build of llama-server does not read the Messages API's `output_config`."""
    variables = {"KENSA_JUDGE_PROVIDER": "anthropic", "KENSA_JUDGE_BASE_URL": llama_url}
    trial = trials_of(project, "test_judge", **variables)["judged"]
    assert (trial["status"], trial["error_kind"]) == ("error", "judge")
    assert "gave no valid verdict" in trial["message"]
    assert trial["judge_cost_usd"] > 0


def test_a_simulated_conversation_runs_and_replays(project):
    trial = trials_of(project, "test_conversation")["simulated"]
    assert trial["status"] == "pass", trial["message"]
    assert trial["user_cost_usd"] > 0

    project.kensa("replay", "--json-report", "replayed.json")
    again = json.loads((project.path / "replayed.json").read_text())["cases"][0]["trials"][0]
    assert (again["status"], again["output_tokens"]) == ("pass", trial["output_tokens"])
