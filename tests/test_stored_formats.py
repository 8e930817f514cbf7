"""What a release stored must open in every later one. Never regenerate fixtures/stored/."""

import shutil

from projects import ROOT, statuses
from readme_project import readme_project

STORED = ROOT / "fixtures" / "stored"


def test_version_1_of_each_format_opens(project):
    shutil.copytree(STORED / "v1", project.path / ".kensa")
    assert statuses(project.kensa("show", "--json").cases["no_receipt"]) == ["pass", "pass"]
    assert project.kensa("inspect", "lint").code == 0
    assert project.kensa("import", "--source", ".kensa/instrumented/spans.jsonl").code == 0
    traces = project.kensa("traces", "list", "--json").json
    assert [trace["tools"] for trace in traces] == [["lookup_customer"]] * 3


def test_a_version_1_recording_replays(project):
    shutil.copytree(STORED / "v1", project.path / ".kensa")
    project.write("tests/evals/test_returns.py", (STORED / "v1_eval.py").read_text())
    with readme_project(project, pages=[]):
        assert statuses(project.kensa("replay", "--json").cases["no_receipt"]) == ["pass", "pass"]
