"""The faulty project, run once under each isolation."""

import json
import shutil
from xml.etree import ElementTree

import jsonschema
import psutil
import pytest

from projects import ROOT, Project, notes, statuses

KEY = "shop-0123456789-secret"
REPORTS = ["--junit-xml=r.xml", "--markdown-report=r.md", "--html-report=r.html"]


@pytest.fixture(scope="module", params=["fork", "spawn"])
def faulty(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp(request.param))
    shutil.copytree(ROOT / "fixtures" / "faulty", project.path, dirs_exist_ok=True)
    env = {"SHOP_API_KEY": KEY, "SPAN_COUNT": "100000" if request.param == "fork" else "1000"}
    project.run = project.evaluate("-j3", "--isolation", request.param, *REPORTS, env=env)
    project.cases = project.run.cases
    assert project.run.json["isolation"] == request.param
    return project


def trial_of(faulty, case):
    return faulty.cases[case]["trials"][0]


def test_the_run_is_whole_and_red(faulty):
    assert (faulty.run.code, faulty.run.json["complete"]) == (1, True)
    assert len(ElementTree.parse(faulty.path / "r.xml").findall(".//testcase")) == len(faulty.cases)


@pytest.mark.parametrize(
    ("case", "cause"), [("segfault", "SIGSEGV"), ("exit_zero", "code 0"), ("sigkill", "SIGKILL")]
)
def test_a_process_that_dies_is_a_crash(faulty, case, cause):
    assert statuses(faulty.cases[case]) == ["crash"]
    assert cause in trial_of(faulty, case)["message"]


def test_a_crash_keeps_its_stack_output_and_spans(faulty):
    trial = trial_of(faulty, "segfault")
    assert "in segfault" in trial["detail"]
    assert "pluggy" not in trial["detail"]
    assert "charge_card" in trial["message"]
    assert trial["output"] == "last words"
    assert "lookup" in [step["name"] for step in trial["steps"]]
    assert trial["cost_usd"] is None


@pytest.mark.parametrize("case", ["hang", "hang_with_signals_blocked"])
def test_a_hang_is_a_timeout_that_says_where(faulty, case):
    trial = trial_of(faulty, case)
    assert trial["error_kind"] == "timeout"
    assert f"in {case}" in trial["detail"]
    assert "slow_search" in trial["message"]


def test_an_agent_that_survives_term_has_still_timed_out(faulty):
    assert statuses(faulty.cases["hang_and_survive_term"]) == ["timeout"]


@pytest.mark.parametrize(
    ("file", "cause"), [("broken_import", "is_not_installed"), ("crashing_import", "SIGSEGV")]
)
def test_a_broken_file_is_one_error_case(faulty, file, cause):
    case = faulty.cases[f"tests/evals/test_{file}.py"]
    assert statuses(case) == ["collection"]
    assert cause in case["trials"][0]["message"]


@pytest.mark.parametrize("case", ["leak_processes", "leak_thread", "fork_and_return", "odd_values"])
def test_the_verdict_stands(faulty, case):
    assert statuses(faulty.cases[case]) == ["pass"]


def test_keyboard_interrupt_in_the_agent_is_its_own_error(faulty):
    assert statuses(faulty.cases["interrupt"]) == ["agent"]


def test_nothing_outlives_the_run(faulty):
    leaked = [int(pid) for pid in notes(faulty, "leaked.txt")]
    assert len(leaked) == 2
    assert not [pid for pid in leaked if psutil.pid_exists(pid)]
    assert not faulty.processes()


def test_state_never_reaches_the_next_trial(faulty):
    assert statuses(faulty.cases["test_state_never_leaks"]) == ["pass", "pass"]


def test_floods_stay_out_of_the_result(faulty):
    output = trial_of(faulty, "flood_output")["output"]
    assert output.startswith("HEAD\nxxx")
    assert output.endswith("xxx\nTAIL\n")
    assert len(faulty.run.out) < 300_000
    log = next(faulty.path.glob(f".kensa/traces/runs/*/{trial_of(faulty, 'flood_spans')['log']}"))
    spans = 100_000 if faulty.run.json["isolation"] == "fork" else 1000
    assert log.read_text().count('"SpanEnded"') in (spans, spans + 1)


def test_odd_ids_are_distinct_cases_and_never_paths(faulty):
    odd = [case for case in faulty.cases.values() if case["test"].endswith("test_odd_ids")]
    assert [case["id"] for case in odd[:4]] == ["free_trial7", "a::b", "../x", "y" * 300]
    assert [case["verdict"] for case in odd] == ["pass"] * 4 + ["fail"]
    logs = faulty.path.glob(".kensa/traces/runs/*/*")
    assert all(log.stem.isdigit() or log.stem == "events" for log in logs)


def test_hostile_text_stays_text(faulty):
    for text in (
        faulty.run.err,
        *((faulty.path / f"r.{kind}").read_text() for kind in ("md", "xml")),
    ):
        assert not set(text) & set("\x00\x1b\ufffe")
    assert not [line for line in faulty.run.err.splitlines() if line.strip().startswith("::")]
    assert "]]><script>" not in (faulty.path / "r.html").read_text()


def test_python_warnings_reach_the_report(faulty):
    assert "FutureWarning: the old endpoint is going away" in trial_of(faulty, "warn")["warnings"]


def test_a_key_reaches_no_file(faulty):
    assert "refused [secret]" in trial_of(faulty, "leak_key")["message"]
    files = [path for path in faulty.path.rglob("*") if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]
    assert KEY not in faulty.run.text


def test_stored_files_are_strict_json_and_match_their_schemas(faulty):
    def check(name, documents):
        schema = json.loads((ROOT / "kensa" / "schemas" / f"{name}.schema.json").read_text())
        validator = jsonschema.Draft202012Validator(schema)
        for document in documents:
            validator.validate(json.loads(document, parse_constant=pytest.fail))

    check("run", [next(faulty.path.glob(".kensa/results/*.json")).read_text()])
    for log in faulty.path.glob(".kensa/traces/runs/*/*.jsonl"):
        lines = log.read_text().split("\n")[:-1]
        check("events", lines[:5] + lines[-1:])
