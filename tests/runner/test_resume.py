"""Which run is resumed, and what a damaged file costs."""

import shutil

import pytest

from projects import Project, notes, statuses

SUITE = """
    def agent(case):
        with record_llm_call(model="m", input_tokens=1, output_tokens=1, cost_usd=1.0):
            note(case.id)

    @cases("a", "b", "c")
    def test_it(case):
        case.run(agent)
        assert case.id != os.getenv("BAD")
"""


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A run that was abandoned, then a complete red one."""
    project = Project(tmp_path_factory.mktemp("history"))
    project.evals(SUITE)
    abandoned = project.evaluate("--max-cost", "1").json
    return project.path, abandoned, project.evaluate("--junit", "j.xml", env={"BAD": "a"}).json


@pytest.fixture
def runs(project, history):
    shutil.copytree(history[0], project.path, dirs_exist_ok=True)
    return [each["run_id"] for each in history[1:]]


def test_resume_does_not_reach_past_a_newer_complete_run(project, runs):
    abandoned, red = runs
    refused = project.kensa("eval", "--resume", "--junit", "j.xml")
    assert (refused.code, len(notes(project))) == (2, 4)
    assert f"The newer run {red}, started" in refused.err
    assert f"kensa eval --resume-run {abandoned}" in refused.err
    assert "<failure" in (project.path / "j.xml").read_text()
    assert "it has finished" in project.kensa("eval", "--resume-run", red).err

    chosen = project.kensa("eval", "--resume-run", abandoned[:-1], "--max-cost", "9")
    assert (chosen.code, sorted(notes(project)[4:])) == (0, ["b", "c"])
    assert chosen.out.startswith(f"Resuming run {abandoned}, started ")
    assert chosen.out.splitlines()[0].endswith(" ago.")


def test_neither_damage_to_an_old_run_nor_a_newer_run_of_one_case_blocks_a_resume(project, runs):
    abandoned, red = runs
    journal = project.write(f".kensa/traces/runs/{red}/events.jsonl", "garbage\n")
    project.write(f".kensa/results/{red}.json", "")
    project.write(f".kensa/results/{abandoned}.json", "")
    project.evaluate("--case", "a")
    resumed = project.evaluate("--resume", "--max-cost", "9")
    assert (resumed.code, resumed.json["run_id"]) == (0, abandoned)
    assert f"{journal.relative_to(project.path)}, line 1, is damaged" in resumed.err


def test_an_empty_result_is_rebuilt_from_its_journal(project, runs, history):
    result = project.write(f".kensa/results/{runs[1]}.json", "")
    shown = project.kensa("show", "--json").json
    assert [shown[name] for name in ("cases", "summary", "exit_code", "complete")] == [
        history[2][name] for name in ("cases", "summary", "exit_code", "complete")
    ]
    assert f"{result.name} is damaged" in shown["warnings"][0]
    assert [each["run_id"] for each in project.kensa("runs", "--json").json] == runs[::-1]
    assert list(project.evaluate("--failed").cases) == ["a"]

    journal = project.path / f".kensa/traces/runs/{runs[1]}/events.jsonl"
    journal.write_text(journal.read_text().splitlines(True)[0])
    assert project.kensa("show", runs[1], "--json").json["exit_code"] == 3


def test_a_damaged_log_costs_a_replay_that_trial_alone(project, runs, history):
    logs = [case["trials"][0]["log"] for case in history[2]["cases"]]
    project.write(f".kensa/traces/runs/{runs[1]}/{logs[0]}", "garbage\n")
    project.write(f".kensa/traces/runs/{runs[1]}/{logs[1]}", "")
    cases = project.kensa("replay", "--json").cases
    assert [statuses(case) for case in cases.values()] == [["replay"], ["replay"], ["pass"]]
    assert all(
        log in cases[id]["trials"][0]["message"] for id, log in zip("ab", logs, strict=False)
    )
