"""Scores over a run: their means, intervals, gate and changes."""

import math
import random

import pytest

from kensa.results.paired import mean_interval, p_value_of_mean
from projects import Project

EVALS = """
    from kensa.pytest import score

    @cases("a", "b", "c")
    def test_it(case, trial):
        case.run(lambda case: "Hi")
        if (case.id, trial) != ("a", 2):
            score("tone", {"a": 0.2, "b": 0.5, "c": 0.8}[case.id] + float(os.getenv("MORE", 0)))
        score("<b>short</b>", case.id == "a")
"""


# From a printed table of Student's t.
@pytest.mark.parametrize(
    "degrees, t", [(1, 12.706), (2, 4.303), (3, 3.182), (4, 2.776), (9, 2.262), (120, 1.980)]
)
def test_the_interval_has_students_width(degrees, t):
    values = [random.Random(n).random() for n in range(degrees + 1)]
    centre = sum(values) / len(values)
    error = math.sqrt(sum((each - centre) ** 2 for each in values) / degrees / len(values))
    low, high = mean_interval(values)
    assert ((low + high) / 2, (high - low) / 2 / error) == pytest.approx((centre, t), abs=1e-3)
    assert p_value_of_mean([each - low for each in values]) == pytest.approx(0.05)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("scores"))
    project.evals(EVALS)
    project.write("pyproject.toml", "[tool.kensa]\ntrials = 2\nmin_score = { tone = 0.5 }")
    return project


@pytest.fixture(scope="module")
def base(project):
    return project.evaluate("--json-report", "base.json").json


def test_a_mean_is_over_cases(base):
    tone, short = (base["summary"]["scores"][name] for name in ("tone", "<b>short</b>"))
    assert (base["exit_code"], tone["mean"], tone["missing"]) == (0, pytest.approx(0.5), 1)
    assert tone["interval"] == pytest.approx([-0.2452, 1.2452], abs=1e-4)
    assert short["interval"] == pytest.approx([0.0615, 0.7923], abs=1e-4)
    assert base["cases"][0]["trials"][0]["scores"] == {"tone": 0.2, "<b>short</b>": True}


def test_every_report_gives_the_gate_and_the_change(project, base):
    reports = ("--junit", "r.xml", "--markdown", "r.md", "--html", "r.html")
    gates = ("--min-score", "tone=0.5", "--min-score", "tnoe=0", "--baseline", "base.json")
    run = project.kensa("eval", *reports, *gates, env={"MORE": "-0.1", "COLUMNS": "200"})
    assert run.code == 1
    texts = [(project.path / name).read_text() for name in reports[1::2]]
    for text in (run.out, *(each.replace("\\", "") for each in texts)):
        assert "1 of 6 trials lacks it" in text
        assert "The mean score, 0.4, is below --min-score tone=0.5." in text
        assert "Nothing recorded the score of --min-score tnoe=0." in text
    assert "<failure" in texts[0]
    assert "<b>short" not in "".join(texts).replace("`<b>short", "")  # Markdown's code span.
    project.kensa("report", "base.json", "--baseline-file", "small.json")
    for text in (run.out, project.kensa("compare", "small.json").out):
        assert "tone 0.5 → 0.4 (-0.1, 95% interval -0.1 to -0.1)" in text
    assert "tone 0.4" in project.kensa("show", "-k", "b", "--trial", "1").out


def test_a_score_outlives_a_crash_and_counts_in_a_plain_test(tmp_path):
    project = Project(tmp_path)
    project.evals("""
        from kensa.pytest import score

        @cases("crash")
        def test_it(case):
            score("tone", 0.2)
            os._exit(1)

        def test_plain():
            score("tone", 0.6)
    """)
    tone = project.evaluate().json["summary"]["scores"]["tone"]
    assert (tone["mean"], tone["cases"], tone["missing"]) == (pytest.approx(0.4), 2, 0)


def test_shards_leave_the_gate_to_the_merge(project):
    for n in "12":
        shard = project.evaluate(
            "--shard", f"{n}/2", "--json-report", f"{n}.json", env={"MORE": "-1"}
        )
        assert (shard.code, "left to `kensa merge`" in str(shard.json["warnings"])) == (0, True)
    assert project.kensa("merge", "1.json", "2.json").code == 1


def test_plain_pytest_obeys_it(project):
    run = project.pytest("tests/evals", env={"KENSA_MIN_SCORE": "tone=0.6"})
    assert (run.code, "is below --min-score tone=0.6" in run.out) == (1, True)


@pytest.mark.parametrize("given", ["tone", "=1", "tone=high", "tone=nan"])
def test_a_bad_minimum_is_named(given):
    from kensa.core.errors import UsageError
    from kensa.core.settings import load_settings

    with pytest.raises(UsageError, match="--min-score must be a name and a number"):
        load_settings({"min_score": [given]})
