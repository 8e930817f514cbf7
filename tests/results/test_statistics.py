import csv
import math
from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from kensa.results.statistics import spread_of, wilson
from made_runs import case, run, trial
from projects import SHARED_DATA

TAU_BENCH = SHARED_DATA / "taubench_gpt4o_airline.csv"


@pytest.mark.skipif(not TAU_BENCH.exists(), reason="needs the reference data")
def test_the_published_tau_bench_row():
    tasks = defaultdict(str)
    for row in csv.DictReader(TAU_BENCH.read_text().splitlines()):
        tasks[row["task_id"]] += "p" if float(row["reward"]) else "f"
    summary = run(*(case(*task) for task in tasks.items())).summary
    assert list(summary.pass_hat_k.values()) == approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)
    assert list(summary.pass_at_k.values()) == approx([0.420, 0.567, 0.660, 0.720], abs=5e-4)
    assert [summary.verdicts[each] for each in ("pass", "fail", "flaky")] == [10, 14, 26]


@given(st.text("pf", min_size=1, max_size=20))
def test_reliability_follows_its_definition(letters):
    n, c = len(letters), letters.count("p")
    summary = run(case("a", letters)).summary
    for k in range(1, n + 1):
        assert summary.pass_hat_k[str(k)] == approx(math.comb(c, k) / math.comb(n, k))
        assert summary.pass_at_k[str(k)] == approx(1 - math.comb(n - c, k) / math.comb(n, k))
    assert len(summary.pass_hat_k) == n


def test_wilson():
    assert wilson(1, 5) == (approx(0.5655, abs=1e-4), 1)
    assert wilson(0, 5) == (0, approx(0.4345, abs=1e-4))
    assert wilson(0.5, 100) == approx((0.4038, 0.5962), abs=1e-4)


def test_the_suite_is_a_sample_of_cases_and_only_the_agents_errors_count():
    summary = run(
        case("a", "ppte", tags=["x", "y"]),
        case("b", "p", tags=["x"]),
        case("c", "ee", tags=["z"]),
        case("plain", "f", is_eval=False),
    ).summary
    assert summary.pass_rate == approx(5 / 6)
    assert summary.interval == approx(wilson(5 / 6, 2))
    assert summary.pass_rate_by_tag == approx({"x": 5 / 6, "y": 2 / 3})
    assert summary.excluded_trials == 3


def test_costs_stand_apart_and_unknown_is_never_zero():
    spent = {"judge_cost_usd": 0.1, "user_cost_usd": 0.2, "retries": 2, "retry_cost_usd": 0.5}
    known = [trial("p", **spent), trial("s", cost_usd=None, known_spend_usd=0)]
    summary = run(case("a", known)).summary
    assert (summary.cost_usd, summary.judge_cost_usd, summary.user_cost_usd) == (0.002, 0.1, 0.2)
    assert (summary.retries, summary.retry_cost_usd, summary.known_spend_usd) == (2, 0.5, 0.502)
    assert run(case("a", [*known, trial("t", cost_usd=None)])).summary.cost_usd is None


def test_spread():
    spread = spread_of([None, *range(101)])
    assert (spread.median, spread.p95) == (50, 95)
    assert spread_of([1, 2]).median == 1.5
    assert spread_of([None]) is None
