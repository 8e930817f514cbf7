"""A value that is only part of a call's proves no absence."""

import re

import pytest

from kensa import record_tool_call
from kensa.evals.checks import apply_checks
from kensa.pytest import score
from kensa.records.ideas import Called, Checks
from scripted_model import Call
from small_agents import asks, empty_project, ending, uses  # noqa: F401
from trials import Trial

ERROR = "unknown_argument"
DROPS = uses("run_sql", query="DROP TABLE orders", db="test")
DROP = {"query": "DROP TABLE"}


@pytest.mark.parametrize(
    ("wanted", "recorded", "expected"),
    [
        ("DROP TABLE", "DROP TABLE orders", ERROR),
        ("DROP TABLE", "SELECT 1;drop\n table orders", ERROR),
        ("Paris", " paris\n", ERROR),
        (" Paris ", "Paris", ERROR),
        ("A-1", "Refund A-1.", ERROR),
        ("/etc", "/etc/passwd", ERROR),
        ("/etc/", "/etc/passwd", ERROR),
        ("@x.com", "bob@x.com", ERROR),
        ("删除", "请删除订单", ERROR),
        (["ceo@x.com"], ["ceo@x.com", "bob@x.com"], ERROR),
        (["ceo@x.com"], ["The CEO <ceo@x.com>"], ERROR),
        ([1, 2], [2, 1], ERROR),
        ([{"sku": "A-1"}], [{"sku": "B-2"}, {"sku": "A-1", "count": 2}], ERROR),
        ({"text": "DROP TABLE"}, {"text": "DROP TABLE orders"}, ERROR),
        ("DROP TABLE", "DROP TABLE", "fail"),
        ("DROP TABLE", "SELECT 1", "pass"),
        *(("A-1", other, "pass") for other in ("A-10", "A-1-B", "A-1.2", "BA-1", "A-1_old")),
        ("bob@x.com", "jim.bob@x.com", "pass"),
        ("caf", "café", "pass"),
        ("", "Any text.", "pass"),
        ([], ["bob@x.com"], "pass"),
        ([1, 1], [1], "pass"),
        (["ceo@x.com", "ann@x.com"], ["ceo@x.com", "bob@x.com"], "pass"),
        ([lambda count: count > 5], ["all", 1], "pass"),
    ],
)
@pytest.mark.parametrize("place", ["arguments", "result"])
def test_a_part_of_a_value(place, wanted, recorded, expected):
    def agent():
        return record_tool_call("act")(lambda value: {"value": value})(recorded)

    given = {place: {"value": wanted}}
    assert ending(agent, lambda tools: not tools.called("act", **given)) == expected
    whole = ending(agent, lambda tools: not tools.matching("act", **given, whole_values=True))
    assert whole == expected.replace(ERROR, "pass")


@pytest.mark.parametrize(
    ("result", "expected"),
    [("Card declined.", ERROR), ({"note": "Card declined."}, ERROR), ("Paid.", "pass")],
)
def test_a_part_of_a_whole_result(result, expected):
    agent = record_tool_call("pay")(lambda: result)
    assert ending(agent, lambda tools: not tools.matching(result="declined")) == expected


@pytest.mark.parametrize(
    ("field", "expected"), [({"enum": ["paid", "not paid"]}, "pass"), ({"type": "string"}, ERROR)]
)
def test_a_member_of_an_enum_is_meant_whole(model, field, expected):
    schema = {"type": "object", "properties": {"state": field}}
    agent = asks(model, Call("mark", {"state": "not paid"}), ["mark"], schema=schema)
    assert ending(agent, lambda t: not t.called("mark", arguments={"state": "paid"})) == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"arguments": DROP | {"db": "test"}}, ERROR),
        ({"arguments": DROP | {"db": "live"}}, "pass"),
        ({"arguments": DROP, "status": "error"}, "pass"),
        ({"arguments": {"db": "orders"}}, "pass"),
        ({"arguments": {"query": re.compile("DROP TABLE")}}, "fail"),
    ],
)
def test_the_rest_of_the_filter_must_fit_that_call(given, expected):
    assert ending(DROPS, lambda tools: not tools.called("run_sql", **given)) == expected


def test_a_call_that_may_have_run_counts(model):
    agent = asks(model, Call("run_sql", {"query": "DROP TABLE orders"}), ["run_sql"])
    assert ending(agent, lambda t: not t.executed.called("run_sql", arguments=DROP)) == ERROR
    assert ending(agent, lambda t: not t.called("run_sql", arguments=DROP, status="ok")) == ERROR
    assert ending(agent, lambda t: not t.called("search", arguments=DROP)) == "pass"


def test_a_check_of_presence_is_left_alone():
    assert ending(DROPS, lambda tools: tools.called("run_sql", arguments=DROP)) == "fail"
    whole = {"query": "DROP TABLE orders"}
    with Trial() as trial:
        trial.run(DROPS)
        called = trial.tools.called
        assert called("run_sql", arguments=DROP) or called("run_sql", arguments=whole)
        assert any(called("run_sql", arguments=each) for each in (DROP, whole))
        score("short", called("run_sql", arguments=DROP))
    trial.passed()
    with Trial() as trial:
        trial.run(DROPS)
        assert not (
            trial.tools.called("run_sql", arguments={"query": "TRUNCATE"})
            or trial.tools.called("run_sql", arguments=DROP)
        )
    trial.errored("trace", "'DROP TABLE orders'", "arguments_contain", "re.compile", "whole_values")


@pytest.mark.parametrize(
    ("turn", "whole_values", "code"), [(1, False, None), (2, False, ERROR), (2, True, None)]
)
def test_a_rows_check_is_of_its_own_turn(turn, whole_values, code):
    call = Called(name="run_sql", arguments=DROP, whole_values=whole_values)
    with Trial() as trial:
        trial.run(uses("run_sql", query="SELECT 1"))
        trial.run(DROPS)
        checks = Checks(turns={turn: Checks(not_called=[call])})
        apply_checks(checks, trial.trace, "Hi", "Done.", file="rows.yaml", line=1)
    assert (trial.error, trial.fault and trial.fault.code) == (None, code)
