"""A row that mocks an outage does not pass unless the agent meets it."""

import contextlib
import json
import multiprocessing
import sys

import pytest

from kensa.evals.declared import check_adopted
from kensa.pytest import load_evals
from small_agents import empty_project, uses  # noqa: F401
from trials import Trial

DOWN = {"raises": "TimeoutError"}
OUTAGE = {"mocks": {"find_order": DOWN}}
SOME = [{"name": "find_order", "arguments": {"order": 9}}]


@pytest.fixture
def orders(tmp_path, monkeypatch):
    (tmp_path / "outage_orders.py").write_text("def find_order(order): return 'shipped'")
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("outage_orders")
    del sys.modules["outage_orders"]


@pytest.fixture
def run_row(tmp_path, orders):
    def run(row, agent, defaults=None, body=lambda tools: True):
        file = {"defaults": defaults or {}, "cases": [{"id": "a", "input": "Hi", **row}]}
        (tmp_path / "rows.json").write_text(json.dumps(file))
        (case,) = load_evals(tmp_path / "rows.json")
        with Trial() as trial:
            case.run(lambda case: agent())
            assert body(trial.tools)
            check_adopted(trial.open)
        return trial

    return run


def meets_outage(orders):
    with contextlib.suppress(TimeoutError):
        orders.find_order(7)
    return "Try again later."


@pytest.mark.parametrize(
    ("row", "defaults"),
    [
        (OUTAGE, {}),
        (OUTAGE | {"exclude": ["pay_back"]}, {}),
        ({"mocks": {"outage_orders:find_order": DOWN}}, {}),
        ({"mocks": {"find_order": [DOWN | {"times": 1}, {"returns": 1}]}}, {}),
        ({"mocks": {"find_order": DOWN | {"times": 1}}}, {"mocks": {"find_order": {"returns": 1}}}),
        (OUTAGE, {"max_calls": {"*": 5}, "not_called": SOME}),
    ],
)
def test_an_outage_that_the_agent_never_met_is_an_error(run_row, orders, row, defaults):
    trial = run_row(row, uses("greet"), defaults)
    trial.errored("test", "rows.json:1", "find_order raise", "never called", "`optional: true`")
    assert trial.fault.code == "unused_mock"
    run_row(row, lambda: meets_outage(orders), defaults).passed()


@pytest.mark.parametrize(
    ("row", "defaults"),
    [
        ({"mocks": {"find_order": DOWN | {"optional": True}}}, {}),
        ({"mocks": {"find_order": {"returns": "lost"}}}, {}),
        ({}, OUTAGE),
        (OUTAGE | {"exclude": ["find_*"]}, {}),
        (OUTAGE | {"not_called": SOME}, {}),
        (OUTAGE | {"max_calls": {"find_order": 2}}, {}),
        (OUTAGE | {"turns": {"1": {"exclude": ["find_order"]}}}, {}),
        (OUTAGE | {"turns": {"1": {"max_calls": {"find_order": 2}}}}, {}),
        (OUTAGE, {"exclude": ["find_order"]}),
        (OUTAGE, {"no_errors": True}),
        ({"mocks": {"outage_orders:find_order": DOWN}, "exclude": ["find_order"]}, {}),
    ],
)
def test_a_safety_net_needs_no_call(run_row, row, defaults):
    run_row(row, uses("greet"), defaults).passed()


def test_the_tests_body_may_rule_the_call_out(run_row):
    run_row(OUTAGE, uses("greet"), body=lambda tools: tools.exclude("find_order")).passed()


def test_a_name_that_no_server_listed_keeps_its_own_error(run_row):
    assert run_row({"mocks": {"crm.find": DOWN}}, uses("greet")).fault.code == "unknown_mock"


def test_a_row_that_fails_stays_failed(run_row):
    trial = run_row(OUTAGE | {"include": ["find_order"]}, uses("greet"))
    assert (trial.outcome.status, trial.fault) == ("fail", None)


@pytest.mark.skipif(sys.platform == "win32", reason="Needs fork.")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_may_meet_the_outage(run_row, orders):
    def agent():
        child = multiprocessing.get_context("fork").Process(target=meets_outage, args=[orders])
        child.start()
        child.join()

    run_row(OUTAGE, agent).passed()
