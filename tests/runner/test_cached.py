"""`kensa eval --cached`, through real runs."""

import json

import pytest

from projects import Project, statuses
from scripted_model import Call, Reply, ScriptedModel

AGENT = """
import json, uuid, openai

def agent(case):
    client = openai.OpenAI(max_retries=0)
    if case.id == "stored":
        first = client.responses.create(model="gpt-4o-mini", input="Hello")
        again = {"previous_response_id": first.id, "input": os.getenv("STOCK", "3")}
        return client.responses.create(model="gpt-4o-mini", **again).output_text
    messages = [{"role": "system", "content": os.getenv("PROMPT", "Be brief.")}]
    messages.append({"role": "user", "content": case.input})
    while True:
        said = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
        said = said.choices[0].message
        if not said.tool_calls:
            return said.content
        result = {"stock": os.getenv("STOCK", "3")}
        if case.id == "ticket":
            result = {"ticket": str(uuid.uuid4())}
        answer = {"tool_call_id": said.tool_calls[0].id, "content": json.dumps(result)}
        messages += [said.model_dump(exclude_none=True), {"role": "tool", **answer}]

@cases("stock", "stored", "ticket", *os.getenv("NEW", "").split())
def test_it(case, kensa_run, kensa_trace):
    said = case.run(kensa_run)
    assert kensa_trace.cost_usd > 0
    assert kensa_trace.duration_ms > 100
    if case.id == "stock":
        assert "-1" not in said
        judge(said, "Is polite.").require()
"""


def script(request):
    if request.schema:
        return json.dumps({"explanation": "Fine.", "evidence": [], "passed": True})
    if request.api == "responses" or request.tool_results:
        return Reply(f"Done: {request.tool_results}", delay_s=0.1)
    return Reply(calls=[Call("lookup")])


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("cached"))
    project.evals(AGENT)
    with ScriptedModel(script) as server:
        project.env |= server.env

        def run(*args, trials=2, **env):
            server.log.clear()
            finished = project.evaluate("--trials", trials, *args, env=env)
            assert finished.json["summary"]["live_calls"] == len(server.log)
            return finished

        project.run = run
        project.first = run("--cached", "latest").json
        yield project


def calls(finished, case):
    return [(each["cached_calls"], each["live_calls"]) for each in finished.cases[case]["trials"]]


def codes(finished):
    return [each["code"] for each in finished.json["notices"] if each["level"] == "warning"]


def test_an_unchanged_agent_spends_nothing_once_its_ids_are_ignored(shop):
    first = shop.first
    assert first["warnings"] == ["--cached latest found no stored run, so every trial ran live."]
    second = shop.run("--cached", first["run_id"])
    assert calls(second, "ticket") == [(1, 1)] * 2
    (warning,) = second.json["warnings"]
    assert "2 trials went live" in warning
    assert "request 2 by the agent: messages[3].content" in warning
    settings = shop.write("pyproject.toml", "[tool.kensa]\n" + warning.rpartition("]: ")[2])
    reports = ("--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    third = shop.run("--cached", "latest", "--baseline", "latest", "--max-cost", "1", *reports)
    settings.unlink()
    summary = third.json["summary"]
    assert (third.code, summary["cached_calls"], summary["known_spend_usd"]) == (0, 14, 0)
    assert summary["cost_usd"] == first["summary"]["cost_usd"]
    assert summary["saved_usd"] == pytest.approx(first["summary"]["known_spend_usd"])
    steps = third.cases["ticket"]["trials"][0]["steps"]
    assert [step["replayed"] for step in steps if step["kind"] == "model"] == [True, True]
    assert steps[2]["result"]["ticket"] in steps[-1]["text"]
    for text in (third.err, *((shop.path / name).read_text() for name in reports[1::2])):
        assert "14 of 14 model calls" in text
        assert "no fresh sample" in text


def test_a_change_pays_from_where_it_matters_and_suspects_are_confirmed_live(shop):
    first = shop.first["run_id"]
    changed = shop.run("--cached", first, "--baseline", first, "-k", "not ticket", STOCK="-1")
    assert calls(changed, "stock") == [(1, 1)] * 2
    confirming = changed.cases["stock"]["confirming_trials"]
    assert {trial["cached_calls"] for trial in confirming} == {0}
    assert (changed.code, changed.json["comparison"]["regressed"]) == (1, True)
    assert calls(changed, "stored") == [(0, 2)] * 2
    assert statuses(changed.cases["stored"]) == ["pass"] * 2
    assert codes(changed) == ["stored_conversation"]


def test_what_has_no_recording_runs_live_also_in_shards(shop):
    options = ("-k", "stock or stored")
    shards = [shop.run(*options, "--shard", f"{n}/2").json for n in (1, 2)]
    shop.kensa("merge", *(shard["run_id"] for shard in shards))
    folder = shop.path / ".kensa/traces/runs" / shards[1]["run_id"]
    (folder / "000001.jsonl").unlink()
    cut = folder / "000002.jsonl"
    cut.write_bytes(cut.read_bytes()[:-100])
    again = shop.run("--cached", "latest", "-k", "not ticket", trials=3, NEW="new")
    assert calls(again, "stock") == [(3, 0), (3, 0), (0, 3)]
    assert calls(again, "stored") == calls(again, "new") == [(0, 2)] * 3
    assert codes(again) == ["no_recording"]
    assert again.code == 0


def test_a_damaged_latest_result_is_passed_over(project):
    project.evals("def agent(case): ...\n@cases('a')\ndef test_it(case): case.run(agent)")
    project.write(".kensa/results/20990101-000000-0000.json", "{")
    finished = project.evaluate("--cached", "latest")
    assert (finished.code, codes(finished)) == (0, ["no_cache"])


def test_a_resumed_run_keeps_its_cache_and_a_new_prompt_is_all_live(shop):
    options = ("--cached", shop.first["run_id"], "-k", "stock or stored", "--workers", "1")
    stopped = shop.run(*options, "--max-cost", "0.00001", PROMPT="Be kind.")
    assert calls(stopped, "stock") == [(0, 3)]
    resumed = shop.evaluate("--resume", "--max-cost", "1")
    assert calls(resumed, "stock") == [(0, 3), (3, 0)]
