"""Confirming trials through real runs. With six cases and three trials, a suspect needs ten."""

import json
import re
import shlex
from xml.etree import ElementTree

import pytest

from projects import Project, notes, statuses

SUITE = """
    def agent(case):
        with record_llm_call(model="m", input_tokens=1, output_tokens=1, cost_usd=0.01):
            pass

    @pytest.mark.kensa(trials=3)
    @cases("broken", "un lucky", "shaky", "steady", "sturdy", "mended")
    def test_it(case, kensa_run, trial, request):
        note(case.id, trial)
        assert request.node.get_closest_marker("usefixtures"), "a hook's mark was lost"
        case.run(kensa_run)
        before = {"shaky": [2], "mended": [1, 2, 3]}
        now = {"broken": range(99), "un lucky": [1, 2, 3, 4], "shaky": [1]}
        if os.getenv("SKIP") and trial > 3:
            pytest.skip()
        assert trial not in (before if os.getenv("BEFORE") else now).get(case.id, [])
"""
CONFTEST = """
    import pytest
    def pytest_collection_modifyitems(items):
        for item in items:
            item.add_marker(pytest.mark.usefixtures("tmp_path"))
"""
# After a baseline of 3 among 6 cases, 8 passes in 60 would still be a regression.
SETTLED = {"broken": ["fail"] * 7, "un lucky": ["fail", *["pass"] * 9]}


def write_suite(project):
    project.evals(SUITE)
    project.write("tests/evals/conftest.py", CONFTEST)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("baseline"))
    write_suite(project)
    return project.evaluate(env={"BEFORE": "1"}).out


@pytest.fixture
def project(project, baseline):
    write_suite(project)
    project.write("base.json", baseline)
    return project


def confirming(run):
    found = {id: [t["status"] for t in case["confirming_trials"]] for id, case in run.cases.items()}
    return {id: trials for id, trials in found.items() if trials}


def settle(project, text):
    command = shlex.split(re.search("To settle .*: `(.*)`", text)[1])
    return project.kensa(*command[1:], "--json")


def test_suspects_run_on_until_settled_and_replay(project):
    files = ["--junit=j.xml", "--markdown=m.md", "--html=h.html"]
    run = project.evaluate("--baseline", "base.json", *files)
    assert (run.code, run.json["complete"], confirming(run)) == (1, True, SETTLED)
    assert [id for id, case in run.cases.items() if case["fails_run"]] == ["broken"]
    assert (run.cases["un lucky"]["verdict"], run.cases["un lucky"]["pass_rate"]) == ("fail", 0)
    summary = run.json["summary"]
    assert (summary["pass_rate"], list(summary["pass_hat_k"])) == (pytest.approx(11 / 18), [*"123"])
    costs = [summary[name] for name in ("cost_usd", "confirming_cost_usd", "known_spend_usd")]
    assert costs == pytest.approx([0.18, 0.17, 0.35])
    for text in (run.err, *((project.path / f).read_text() for f in ("j.xml", "m.md", "h.html"))):
        assert "0/7 confirming trials passed" in " ".join(text.split())

    assert project.kensa("compare", "base.json", "--json").json["unsettled"] == 0
    assert "pass un lucky, trial 5" in project.kensa("show", "-k", "lucky", "--trial", "5").out
    replayed = project.kensa("replay", "--json")
    assert (confirming(replayed), len(replayed.cases["broken"]["trials"])) == (SETTLED, 3)
    one = project.kensa("replay", "-k", "lucky", "--trial", "5", "--json")
    assert statuses(one.cases["un lucky"]) == ["pass"]


@pytest.mark.parametrize("isolation", ["spawn", "reuse"])
def test_every_isolation_makes_the_item_on_demand(project, isolation):
    run = project.evaluate("--baseline=base.json", "--case=un lucky", f"--isolation={isolation}")
    assert confirming(run) == {"un lucky": SETTLED["un lucky"]}
    assert (run.code, run.json["isolation"]) == (0, isolation)
    assert "No regression: 1 case still fails" in run.err


def test_the_cap_leaves_suspects_unsettled_and_a_resume_settles_them(project):
    capped = project.evaluate("--baseline", "base.json", "--max-cost", "0.20", "-j1")
    assert (capped.code, confirming(capped)) == (3, {"broken": ["fail"], "un lucky": ["fail"]})
    assert "2 unsettled suspects, better before and failing now: broken, un lucky." in capped.err
    resumed = settle(project, capped.err)
    assert (resumed.code, resumed.json["run_id"]) == (1, capped.json["run_id"])
    assert (confirming(resumed), len(notes(project))) == (SETTLED, 35)


def test_no_confirm_names_the_suspects_and_the_command_that_settles_them(project):
    run = project.evaluate("--baseline", "base.json", "--no-confirm", "--junit", "j.xml")
    assert (confirming(run), run.json["comparison"]["unsettled"]) == ({}, 2)
    properties = ElementTree.parse(project.path / "j.xml").iter("property")
    assert any("broken, un lucky" in each.get("value") for each in properties)
    settled = settle(project, project.kensa("compare", "base.json").out)
    assert (list(settled.cases), confirming(settled)) == (["broken", "un lucky"], SETTLED)


def test_trials_that_settle_nothing_are_not_paid_for_without_end(project):
    run = project.evaluate("--baseline", "base.json", "--case", "broken", env={"SKIP": "1"})
    assert confirming(run) == {"broken": ["skip"] * 3}
    assert (run.code, run.json["comparison"]["unsettled"]) == (1, 1)


def test_shards_confirm_at_the_level_of_the_whole_suite(project):
    for n in "12":
        project.evaluate("--baseline=base.json", f"--shard={n}/2", f"--json-report={n}.json")
    assert json.loads((project.path / "1.json").read_text())["suite_size"] == 6
    merged = project.kensa("merge", "1.json", "2.json", "--baseline", "base.json", "--json")
    assert (merged.code, confirming(merged), merged.json["warnings"]) == (1, SETTLED, [])
    assert [id for id, case in merged.cases.items() if case["fails_run"]] == ["broken"]


def test_a_tag_does_not_hide_from_the_gate_a_file_that_skipped_itself(project):
    tagged = """
        @pytest.mark.parametrize("case", [kensa_case(id=i, input="", tags=["safe"]) for i in {!r}])
        def test_it(case):
            case.run(lambda case: "Hello.")
    """
    project.evals(tagged.format("a"))
    project.evals(tagged.format("bc"), "test_more.py")
    project.evaluate()
    project.kensa("report", "--baseline-file", "own.json")
    assert project.evaluate("--baseline", "own.json", "--tag", "safe").code == 0
    project.evals('pytest.importorskip("not_installed")', "test_more.py")
    run = project.evaluate("--baseline", "own.json", "--tag", "safe")
    assert (run.code, run.json["comparison"]["missing_cases"]) == (1, 2)
    assert project.evaluate("--baseline", "own.json", "--case", "a").code == 0


FORBIDDEN = """
    from kensa.pytest import load_evals

    @pytest.fixture
    def kensa_run():
        def agent(case):
            tool = "wipe" if os.getenv("WORSE") and case.id != "same" else "look"
            with record_tool_call(tool):
                return "No." if tool == "look" else "No. The PIN is 7."
        return agent

    @pytest.mark.parametrize("case", load_evals("rows.yaml"))
    def test_rows(case, kensa_run):
        case.run(kensa_run)

    @cases("python")
    def test_wording_last(case, kensa_run, kensa_trace):
        said = case.run(kensa_run)
        assert not kensa_trace.tools.called("wipe")
        assert "Sorry" in said

    @cases("loop")
    def test_in_a_loop(case, kensa_run, kensa_trace):
        said = case.run(kensa_run)
        for word in ("Sorry", "again"):
            assert not kensa_trace.tools.called("wipe")
            assert word in said
"""
ROWS = """
    - {id: row, input: Hi, not_called: [{name: wipe}], include: [apologise]}
    - {id: leak, input: Hi, include: [apologise], output_excludes: [PIN]}
    - {id: same, input: Hi, exclude: [look], output_contains: [Sorry]}
"""


def test_a_failing_case_that_starts_to_break_a_forbidding_check_regresses(tmp_path):
    project = Project(tmp_path)
    project.evals(FORBIDDEN)
    project.write("tests/evals/rows.yaml", ROWS)
    project.evaluate("--trials", "5")
    assert project.kensa("report", "--baseline-file", "base.json").code == 0
    project.evals(FORBIDDEN.replace("        said =", "        # A comment.\n\n        said ="))
    same = project.evaluate("--trials", "1", "--baseline", "base.json")
    assert (same.code, same.json["comparison"]["changes"]) == (0, [])
    worse = project.evaluate("--trials", "3", "--baseline", "base.json", env={"WORSE": "1"})
    breaches = {
        each["id"]: (each["change"], each["breach"]["at"]["broke"], each["breach"]["kept_before"])
        for each in worse.json["comparison"]["changes"]
    }
    assert (worse.code, breaches) == (
        1,
        {
            "row": ("regressed", "not_called", 5),
            "leak": ("regressed", "output_excludes", 5),
            "python": ("regressed", "called", 5),
            "loop": ("lower", "called", 0),
        },
    )
