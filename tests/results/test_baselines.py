"""What a comparison makes of edits and renames, of a baseline file, and of a rise in cost."""

import random

import pytest
from msgspec.structs import replace

from fake_pool import FakePool, evaluate
from kensa.core.errors import UsageError
from kensa.core.files import encode
from kensa.records.provenance import Scope
from kensa.records.run import Thresholds
from kensa.reports.formats import render_junit
from kensa.reports.views import gates
from kensa.reports.views.comparison import change_rows
from kensa.results.build import build_run
from kensa.results.cost_gate import cost_gate
from kensa.results.pairing import Paired, measure
from kensa.store.baseline_file import (
    doubts_as_baseline,
    read_baseline,
    read_baseline_copy,
    write_baseline,
)
from kensa.store.store import Store
from made_runs import FILE, case, header, run, trial


def changed(result):
    return {each.id: each.change for each in result.comparison.changes}


def test_an_edit_earns_no_improvement_and_excuses_no_regression():
    before = run(*(case(id, t * 5, digest="1") for id, t in zip("abcd", "fppf", strict=True)))
    now = zip("abcd", "pfpp", "2221", strict=True)
    after = run(*(case(id, t * 5, digest=d) for id, t, d in now), baseline=before)
    assert changed(after) == {"a": "edited", "b": "regressed", "c": "edited", "d": "improved"}
    assert "p =" not in next(r.remark for r in change_rows(after) if r.label == "a")
    weakened = run(case("a", "ppppp", digest="2"), baseline=before)
    assert weakened.comparison.pass_rate is None


def test_what_weakened_cases_gain_hides_no_loss_of_the_others():
    def suite(weak, others, digest):
        edited = [case(f"w{n}", weak, digest=digest) for n in range(10)]
        return [*edited, *(case(f"o{n}", others, digest="1") for n in range(10))]

    after = run(*suite("ppppp", "pppff", "2"), baseline=run(*suite("fffff", "ppppp", "1")))
    assert (after.comparison.suite_regressed, after.exit_code) == (True, 1)


def test_a_renamed_test_is_matched_by_an_id_that_is_unique():
    def named(test, *ids):
        return [case(id, "ppppp", test=f"{FILE}::{test}") for id in ids]

    before = run(*named("old", "a", "twice"), *named("other", "twice"))
    broken = case("a", "fffff", test="tests/evals/test_moved.py::new")
    after = run(broken, *named("new", "twice"), *named("other", "twice"), baseline=before)
    found = [(each.id, each.change) for each in after.comparison.changes]
    assert found == [("a", "regressed"), ("twice", "new"), ("twice", "gone")]


@pytest.mark.parametrize(
    ("scope", "gone"),
    [
        (Scope(paths=["tests/evals"]), {"b": "gone"}),
        (Scope(paths=["tests/evals"], filtered=True), {}),
        (Scope(paths=["tests/evals/test_other.py"]), {}),
    ],
)
def test_a_case_that_was_not_asked_for_is_not_gone(scope, gone):
    after = run(case("a", "p"), baseline=run(case("a", "p"), case("b", "p")), scope=scope)
    assert (changed(after), after.comparison.left_out) == (gone, 1 - len(gone))


def test_a_baseline_file_gates_as_its_run_does(tmp_path):
    draw, file = random.Random(1), tmp_path / "baseline.json"

    def suite():
        return [case(f"c{n}", draw.choices("pppfse", k=5), digest=str(n)) for n in range(100)]

    before, now = run(*suite()), suite()
    write_baseline(before, file)
    assert file.stat().st_size < 20_000
    by_run, by_file = (
        run(*now, baseline=b).comparison for b in (before, Store().load_baseline(str(file)))
    )
    assert by_file == replace(by_run, baseline=str(file), trial_duration_ms=None)

    written = file.read_bytes()
    write_baseline(replace(before, run_id="later", cases=before.cases[::-1]), file)
    assert file.read_bytes() == written
    with pytest.raises(UsageError, match="holds counts and no trials"):
        Store().load(str(file))
    file.write_bytes(written.replace(b'"cases": [', b'"cases": [\n<<<<<<< HEAD'))
    with pytest.raises(UsageError, match=r"damaged.*--baseline-file"):
        Store().load_baseline(str(file))


def test_a_baseline_file_takes_a_whole_run_and_nobody_elses_place(tmp_path):
    (file := tmp_path / "cases.json").write_text("[]")
    with pytest.raises(UsageError, match="is no baseline file"):
        write_baseline(run(case("a", "p")), file)
    with pytest.raises(UsageError, match="is incomplete"):
        write_baseline(run(case("a", "p", configured=5)), tmp_path / "new.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["[]"]


def test_a_regression_replaces_a_baseline_file_only_by_force(tmp_path):
    good, broken = run(case("a", "ppppp")), run(case("a", "fffff"))
    write_baseline(good, file := tmp_path / "base.json")
    written = file.read_bytes()
    with pytest.raises(UsageError, match=r"is a regression from .*--force"):
        write_baseline(broken, file)
    assert file.read_bytes() == written
    write_baseline(broken, file, force=True)
    assert read_baseline(file).cases[0].passes == 0
    assert "No trial passed" in next(doubts_as_baseline(broken))
    write_baseline(good, file)
    assert file.read_bytes() == written


def test_a_run_that_would_guard_less_replaces_a_baseline_file_only_by_force(tmp_path):
    a, b, c = (case(id, "ppppp") for id in "abc")
    write_baseline(run(a, b, c), file := tmp_path / "base.json")
    for worse, why in (
        (run(a, case("b", "sssss"), case("c", "sssss")), "under half"),
        (run(a, scope=Scope(filtered=True)), "not asked to run 2 cases"),
        (run(a, b, case("renamed", "fffff")), "always fails"),
    ):
        with pytest.raises(UsageError, match=why):
            write_baseline(worse, file)
    for fine in (run(a, b, case("renamed", "ppppp")), run(a, b), run(a, b, case("d", "fffff"))):
        write_baseline(fine, file)
        assert len(read_baseline(file).cases) == len(fine.cases)


def test_a_runs_copy_of_its_baseline_opens_as_either_kind(tmp_path):
    write_baseline(before := run(case("a", "pf")), file := tmp_path / "base.json")
    for baseline in (before, read_baseline(file)):
        (copy := tmp_path / "copy.json").write_bytes(encode(baseline))
        assert read_baseline_copy(copy) == baseline


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_baseline_file_is_read_as_editors_save_it(tmp_path, encoding):
    write_baseline(run(case("é", "pf")), file := tmp_path / "base.json")
    clean = read_baseline(file)
    file.write_text(file.read_text("utf-8"), encoding, newline="\r\n")
    assert Store(tmp_path).load_baseline("base.json").cases == clean.cases


def test_a_configured_baseline_that_is_missing_stops_the_run_before_it_spends(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.kensa]\nbaseline = "bsae.json"')
    with pytest.raises(UsageError, match=r"bsae.json does not exist.*--baseline-file bsae.json"):
        evaluate(tmp_path, pool := FakePool("a", lambda _: "p"))
    assert pool.orders == []
    assert evaluate(tmp_path, FakePool("a", lambda _: "p"), baseline="").exit_code == 0


def costing(*costs):
    return [trial("p", cost_usd=cost) for cost in costs]


@pytest.mark.parametrize(
    ("after", "gate", "said"),
    [
        ([1.2] * 3, "within", "Passed"),
        ([1.3] * 3, "exceeded", "rose from $1.00 to $1.30"),
        ([0.5, 1, 3], "noise", "within noise"),
        ([1, 1, None], "unknown", "cannot be judged"),
    ],
)
def test_the_cost_gate(after, gate, said):
    gated = replace(header(), thresholds=Thresholds(max_cost_increase=0.2))
    before = run(case("a", costing(1, 1, 1)))
    result = build_run(gated, [case("a", costing(*after))], baseline=before)
    fails = gate in ("exceeded", "unknown")
    assert (result.comparison.cost_gate, result.exit_code) == (gate, fails)
    assert said in " ".join([str(gates.outcome(result)), *gates.reasons(result)])
    assert (b"<failure" in render_junit(result)) == fails


@pytest.mark.parametrize("trials", [1, 5])
def test_the_cost_gate_seldom_mistakes_noise_and_sees_a_real_rise(trials):
    draw = random.Random(trials)

    def fires(rise):
        def side(usual):
            costs = (usual * draw.lognormvariate(0, 0.3) for _ in range(trials))
            return measure(*case("a", costing(*costs)))

        usual = [draw.uniform(1, 5) for _ in range(20)]
        return (
            cost_gate([Paired(side(each), side(each * rise)) for each in usual], 0.2) == "exceeded"
        )

    assert sum(fires(1.2) for _ in range(200)) <= 10
    assert sum(fires(2) for _ in range(100)) >= 95
