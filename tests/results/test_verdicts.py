from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kensa.records.plan import Shard
from kensa.records.run import Stop, StopReason
from kensa.results.verdicts import cannot_pass
from made_runs import case, header, run


@pytest.mark.parametrize(
    ("letters", "verdict", "fails", "exit_code"),
    [
        ("ppp", "pass", False, 0),
        ("fff", "fail", True, 1),
        ("pfp", "flaky", True, 1),
        ("pf", "flaky", True, 1),
        ("sss", "skipped", False, 5),
        ("ss", "partial", False, 5),
        ("pps", "partial", False, 0),
        ("pp", "partial", False, 0),
        ("fs", "partial", True, 1),
        ("", "partial", False, 5),
        ("ppa", "error", True, 1),
        ("pfe", "error", True, 1),
    ],
)
def test_verdict_table(letters, verdict, fails, exit_code):
    result = run(case("a", letters, configured=3))
    assert (result.cases[0].verdict, result.cases[0].fails_run) == (verdict, fails)
    assert (result.exit_code, result.complete) == (exit_code, len(letters) == 3)


@pytest.mark.parametrize(
    ("letters", "marked", "flag", "fails"),
    [
        ("ppppf", 0.8, None, False),
        ("pppff", 0.8, None, True),
        ("ppppf", None, 0.8, False),
        ("ppppf", 1, 0.5, True),
        ("pppff", 0.6, 1, False),
        ("ppatc", 0.4, None, False),
        ("ppppe", 0.1, None, True),
        ("fffff", 0, None, True),
        ("pppfs", 0.7, None, True),
    ],
)
def test_min_pass_rate(letters, marked, flag, fails):
    assert run(case("a", letters, marked=marked), min_pass_rate=flag).cases[0].fails_run is fails


@pytest.mark.parametrize(("gate", "failing"), [(0.7, []), (0.71, ["bad", "flaky"])])
def test_the_suite_gate_decides_for_unmarked_evals(gate, failing):
    cases = [case("bad", "fffff"), case("flaky", "pppaf"), case("marked", "ppppp" * 2, marked=1)]
    result = run(
        *cases, case("b", "ppppp"), case("c", "p" * 9 + "f", marked=0.9), min_suite_pass_rate=gate
    )
    assert [each.id for each in result.cases if each.fails_run] == failing
    assert result.exit_code == bool(failing)


@pytest.mark.parametrize(
    "spoiler", [case("a", "pppf", marked=1), case("a", "pppe"), case("a", "f", is_eval=False)]
)
def test_no_gate_excuses_a_safety_case_a_foreign_error_or_a_plain_test(spoiler):
    assert run(spoiler, min_suite_pass_rate=0, min_pass_rate=0).exit_code == 1
    assert run(spoiler, baseline=run(spoiler)).exit_code == 1


def test_each_stop_has_its_exit_code():
    stops = [Stop(reason=reason, message="") for reason in get_args(StopReason)]
    runs = [run(case("a", "p"), stop=stop) for stop in stops]
    assert not any(each.complete for each in runs)
    assert {each.stop.reason: each.exit_code for each in runs} == {
        **dict.fromkeys(["budget", "unpriced", "storage", "internal"], 3),
        "fail_fast": 1,
        "incurable": 1,
        "sigint": 130,
        "sigterm": 143,
    }


def test_only_a_shard_may_be_empty():
    assert run().exit_code == 5
    assert run(shard=Shard(index=1, count=2)).exit_code == 0


def test_a_shard_leaves_the_suite_gate_to_the_merge():
    shard = run(case("a", "ff"), shard=Shard(index=1, count=2), min_suite_pass_rate=0.9)
    assert shard.exit_code == 0
    assert "left to `kensa merge`" in shard.warnings[0]


_RATES = st.none() | st.sampled_from([0, 0.5, 0.8, 1])


@given(st.text("pfsate", min_size=1, max_size=6), st.integers(0, 6), _RATES, _RATES, _RATES)
def test_cannot_pass_is_sure_and_as_early_as_possible(letters, seen, marked, flag, gate):
    gates = {"min_pass_rate": flag, "min_suite_pass_rate": gate}
    planned, trials = case("a", letters, marked=marked)
    doomed = cannot_pass(planned, trials[:seen], header(**gates).thresholds, has_baseline=False)
    at_best = run(case("a", letters[:seen].ljust(len(letters), "p"), marked=marked), **gates)
    if doomed:
        assert run((planned, trials), **gates).cases[0].fails_run
    if gate is None:
        assert doomed == at_best.cases[0].fails_run


def test_a_baseline_may_still_excuse_a_failure():
    assert not cannot_pass(*case("a", "ff"), header().thresholds, has_baseline=True)
