"""A row that mocks an outage does not pass unless the agent meets it."""

import contextlib
import json
import multiprocessing
import pkgutil
import sys

import pytest

from kensa.core.errors import UsageError
from kensa.evals.declared import check_adopted
from kensa.pytest import load_evals
from small_agents import empty_project, uses  # noqa: F401
from trials import Trial

DOWN = {"raises": "TimeoutError"}
OUTAGE = {"mocks": {"find_order": DOWN}}
SOME = [{"name": "find_order", "arguments": {"order": 9}}]


@pytest.fixture
def orders(tmp_path, monkeypatch):
    source = "def find_order(order): return 'shipped'\ndef halt_order(order): return 'done'"
    (tmp_path / "outage_orders.py").write_text(source)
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
        (OUTAGE | {"max_calls": {"find_order": 2}, "not_called": SOME}, {}),
        ({"mocks": {"find_order": [DOWN | {"times": 1}, {"raises": "OSError"}]}}, {}),
        ({"mocks": {"halt_order": DOWN, "find_order": DOWN}}, {}),
        ({"mocks": {"halt_order": DOWN, "find_order": DOWN}, "exclude": ["halt_order"]}, {}),
    ],
)
def test_an_outage_that_the_agent_never_met_is_an_error(run_row, orders, row, defaults):
    trial = run_row(row, uses("greet"), defaults)
    trial.errored("test", "rows.json:1", "find_order raise", "no call reached", "`optional: true`")
    assert trial.fault.code == "unused_mock"
    run_row(row, lambda: meets_outage(orders), defaults).passed()


@pytest.mark.parametrize(
    ("row", "defaults"),
    [
        ({"mocks": {"find_order": DOWN | {"optional": True}}}, {}),
        ({"mocks": {"find_order": {"returns": "lost"}}}, {}),
        ({}, OUTAGE),
        (OUTAGE | {"exclude": ["find_*"]}, {}),
        (OUTAGE | {"not_called": ["find_order"]}, {}),
        (OUTAGE | {"max_calls": {"find_order": 0}}, {}),
        (OUTAGE | {"turns": {"1": {"exclude": ["find_order"]}}}, {}),
        (OUTAGE, {"exclude": ["find_order"]}),
        (OUTAGE, {"no_errors": True}),
        ({"mocks": {"outage_orders:find_order": DOWN}, "exclude": ["find_order"]}, {}),
    ],
)
def test_a_safety_net_needs_no_call(run_row, row, defaults):
    run_row(row, uses("greet"), defaults).passed()


def test_the_tests_body_may_rule_the_call_out(run_row):
    run_row(OUTAGE, uses("greet"), body=lambda tools: tools.exclude("find_order")).passed()


def test_a_limit_in_the_tests_body_does_not(run_row):
    trial = run_row(OUTAGE, uses("greet"), body=lambda tools: tools.count("find_order") <= 1)
    assert trial.fault.code == "unused_mock"


@pytest.mark.parametrize(
    "mocks", [DOWN | {"when": {"order": 7}}, [{"returns": 1, "times": 1}, DOWN]]
)
def test_a_call_that_another_mock_answered_is_no_outage(run_row, orders, mocks):
    row, defaults = {"mocks": {"find_order": mocks}}, {"mocks": {"find_order": {"returns": 1}}}
    assert run_row(row, lambda: orders.find_order(8), defaults).fault.code == "unused_mock"
    run_row(row, lambda: (orders.find_order(8), meets_outage(orders)), defaults).passed()


def test_a_trap_for_a_forbidden_value_is_optional(run_row, orders):
    trap = DOWN | {"when": {"order": 9}, "optional": True}
    row = {"mocks": {"find_order": [trap, {"returns": 1}]}, "not_called": SOME}
    run_row(row, lambda: orders.find_order(8)).passed()


@pytest.mark.parametrize(
    ("mocks", "said"),
    [
        ("[{raises: OSError}, {returns: 1}]", "mock 1 .* add `times: 1`"),
        ("[{returns: 1, when: {a: 1}}, {returns: 2, when: {a: 1}}]", "mock 1 .* add `times: 1`"),
        ("[{returns: 1, when: {a: 1}}, {returns: 2, when: {a: 1, b: 2}}]", "Put mock 2 first"),
        ("[{returns: 1, when: {a: 1, b: 2}}, {returns: 2, when: {a: 1}}]", None),
        ("[{returns: 1}, {returns: 2, when: {a: 1}}, {raises: OSError, times: 1}]", None),
    ],
)
def test_a_mock_that_can_never_answer_is_refused(tmp_path, mocks, said):
    file = tmp_path / "rows.yaml"
    file.write_text(f"- id: a\n  input: Hi\n  mocks:\n    find_order: {mocks}")
    if said is None:
        assert len(load_evals(file)) == 1
        return
    with pytest.raises(UsageError, match=f"line 4.*{said}"):
        load_evals(file)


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
    missed = {"mocks": {"find_order": [DOWN | {"when": {"order": 9}}, {"returns": 1}]}}
    assert run_row(missed, agent).fault.code == "unused_mock"


@pytest.mark.parametrize(
    "raises",
    [
        "httpx.TimeoutException",
        "httpx.HTTPStatusError: 503",
        "subprocess.TimeoutExpired: slow",
        "subprocess.CalledProcessError",
        "openai.RateLimitError: slow down",
        "openai.APITimeoutError: slow",
        "json.JSONDecodeError: no JSON",
        "UnicodeDecodeError: no text",
        "KeyError: order",
    ],
)
def test_a_row_raises_a_class_that_needs_other_arguments(run_row, orders, raises):
    name, _, message = raises.partition(": ")
    kind = pkgutil.resolve_name(name if "." in name else f"builtins.{name}")
    row, caught = {"mocks": {"find_order": {"raises": raises}}}, []

    def agent():
        try:
            orders.find_order(7)
        except kind as error:
            caught.extend([str(error), repr(error)])

    run_row(row, agent).passed()
    assert message in caught[0]
    assert caught[1].startswith(kind.__name__)
    crashed = run_row(row, lambda: orders.find_order(7))
    assert isinstance(crashed.error, kind)
    crashed.errored("agent", kind.__name__)  # No provider's error, which would be retried.


def test_a_field_that_a_rows_error_lacks_is_an_error_though_the_agent_swallows_it(run_row, orders):
    def agent():
        with contextlib.suppress(Exception):
            try:
                orders.find_order(7)
            except Exception as error:
                return error.returncode

    trial = run_row({"mocks": {"find_order": {"raises": "subprocess.CalledProcessError"}}}, agent)
    trial.errored("test", "rows.json:1", "`returncode`", "a whole instance")
