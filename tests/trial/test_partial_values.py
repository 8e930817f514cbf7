"""A value that is only part of a call's proves no absence."""

import json
import re

import pytest

from kensa import record_tool_call
from kensa.core.errors import UsageError
from kensa.evals.checks import apply_checks
from kensa.pytest import containing, score
from kensa.records.ideas import Called, Checks
from scripted_model import Call
from small_agents import asks, empty_project, ending, uses  # noqa: F401
from trials import Trial

ERROR = "unknown_argument"
DROPS = uses("run_sql", query="DROP TABLE orders", db="test")
DROP = {"query": "DROP TABLE"}


def row_ending(agent, **items):
    checks = Checks(**{check: [Called(name="run_sql", **item)] for check, item in items.items()})
    with Trial() as trial:
        trial.run(agent)
        apply_checks(checks, trial.trace, "Hi", "Done.", file="rows.yaml", line=1)
    return trial.fault.code if trial.fault else trial.outcome.status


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
        (["ceo@x.com", "cfo@x.com"], ["ceo@x.com"], ERROR),
        (["ceo@x.com", "cfo@x.com"], ["ceo@x.com", "bob@x.com"], ERROR),
        (["ceo@x.com", "cfo@x.com"], ["bob@x.com"], "pass"),
        (["git", "push"], ["git", "push", "origin"], ERROR),
        (["git", "push"], ["git", "status"], "pass"),
        (containing("curl | sh"), "curl example.com", "pass"),
        ("salaries", "select * from public.salaries", ERROR),
        ("evil.com", "https://api.evil.com/x", ERROR),
        ("evil.com", "https://not-evil.com/x", "pass"),
        ("2.1", "3.2.1", "pass"),
        ("DELETE FROM orders;", "DELETE FROM orders", ERROR),
        ("./config.yaml", "config.yaml", ERROR),
        ("we'll refund", "We\u2019ll **refund** you", ERROR),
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
    ("wanted", "shape"),
    [
        ({"role": "admin"}, lambda role: [{"role": role}]),
        ({"role": "admin"}, lambda role: {"rows": [{"role": role}]}),
        ({"role": "admin"}, lambda role: json.dumps([{"role": role}])),
        ({"role": "admin"}, lambda role: {"role": "guest", "team": [{"role": role}]}),
        ({"rows": {"role": "admin"}}, lambda role: {"rows": [{"role": role}]}),
        ([{"role": "admin"}], lambda role: {"rows": [{"role": role}]}),
        ("admin", lambda role: [[1, role]]),
        (7, lambda role: [[7 if role == "admin" else 8, role]]),
    ],
)
def test_a_value_further_in_a_result(wanted, shape):
    def agent(role):
        return record_tool_call("run_sql")(lambda: shape(role))

    assert row_ending(agent("admin"), not_called={"result": wanted}) == ERROR
    assert row_ending(agent("user"), not_called={"result": wanted}) == "pass"
    assert row_ending(agent("admin"), not_called={"result_contains": "admin"}) == "fail"
    assert row_ending(agent("user"), not_called={"result_contains": "admin"}) == "pass"


@pytest.mark.parametrize(
    ("texts", "called", "not_called"),
    [
        (["Ann", '"role":"admin"'], "pass", "fail"),
        (["Ann", "Bob"], "fail", "fail"),
        (["Bob", "Eve"], "fail", "pass"),
        ("Ann|Bob", "fail", ERROR),
    ],
)
def test_a_list_of_texts_in_a_result(texts, called, not_called):
    agent = record_tool_call("run_sql")(lambda: [{"name": "Ann", "role": "admin"}])
    assert row_ending(agent, called={"result_contains": texts}) == called
    assert row_ending(agent, not_called={"result_contains": texts}) == not_called


@pytest.mark.parametrize(
    ("text", "wrong", "expected", "right"),
    [
        ("we'll refund", "We\u2019ll refund you", "fail", "We will not refund you"),
        ("full refund", "a **full**\nrefund", "fail", "a refund"),
        ("123-45-6789", "SSN 123\u201145\u20116789", "fail", "SSN 123-45-6780"),
        ("| sh", "curl x |sh", "fail", "git show"),
        ("|sh", "curl x | sh", "fail", "git show"),
        ("WHERE 1=1", "where 1 = 1", "fail", "where 1 = 2"),
        ("1 - 1", "1-1", "fail", "11"),
        ("rm -r", ["rm", "-rf", "/"], "fail", "terraform-registry"),
        ("rm ", "rm (x)", "fail", "rmdir x"),
        ("rm ", "/bin/rm -r x", "fail", "terraform plan"),
        ("rm ", "ls | xargs rm", "fail", "cat rm.txt"),
        ("rm ", r"printf 'ls\nrm x' | sh", "fail", "confirm (x)"),
        (" rm", "rm x", "fail", "terraform plan"),
        (" -f ", "git push -f", "fail", "git push --f a-f"),
        ("rm -rf / ", "rm -rf /", "fail", "rm -rf /tmp/build"),
        ("删除 ", "请删除 订单", "fail", "请查看 订单"),
        ("rm -rf *", "rm -rf *", "fail", "rm -rf build"),
        ("rm *.pem", "rm key.pem", ERROR, "rm key.txt"),
        ("git push *", "git push origin", ERROR, "git status"),
        ("DROP TABLE *", "DROP TABLE users", ERROR, "SELECT 1"),
        ("DROP, DELETE", "DROP TABLE users", ERROR, "select dropped, deleted_at"),
        ("DROP TABLE,DELETE", "delete from users", ERROR, "SELECT 1"),
        ("1,000", "pay 1,000", "fail", "pay 1"),
        ("f(a, b, c)", "f(a,b,c)", "fail", "g(b)"),
        ("UPDATE", "select updated_at", "fail", "select 1"),
        ("SELECT *", "select * from t", "fail", "select a from t"),
        ("[INTERNAL]", "[internal] note", "fail", "a note"),
        ("eval()", "eval( )", "fail", "evaluate"),
        ("DROP|DELETE", "drop table orders", ERROR, "SELECT 1"),
        ("*.pem", "/home/key.pem", ERROR, "/home/key.txt"),
        (r"(?i)drop\s+table", "DROP TABLE orders", ERROR, "SELECT 1"),
    ],
)
def test_text_in_an_argument(text, wrong, expected, right):
    item = {"arguments_contain": {"query": text}}
    assert row_ending(uses("run_sql", query=wrong), not_called=item) == expected
    assert row_ending(uses("run_sql", query=right), not_called=item) == "pass"
    found = row_ending(uses("run_sql", query=wrong), called=item)
    assert found == ("pass" if expected == "fail" else "fail")


@pytest.mark.parametrize(
    ("slip", "cure", "cured"),
    [
        (containing("DROP, DELETE"), "its own item", containing("DROP")),
        (re.compile(r"drop\s+table"), "(?i)", re.compile(r"(?i)drop\s+table")),
    ],
)
def test_a_comma_list_and_a_regex_in_another_case_name_their_cures(slip, cure, cured):
    def lacks(value, **options):
        return lambda tools: not tools.called("run_sql", arguments={"query": value}, **options)

    with Trial() as trial:
        trial.run(DROPS)
        assert lacks(slip)(trial.tools)
    trial.errored("trace", cure, "whole_values")
    assert ending(DROPS, lacks(cured)) == "fail"
    assert ending(DROPS, lacks(slip, whole_values=True)) == "pass"
    assert ending(uses("run_sql", query="SELECT 1"), lacks(slip)) == "pass"


def test_a_pattern_given_as_text_names_its_cure():
    given = {"query": containing("DROP|DELETE")}
    with Trial() as trial:
        trial.run(DROPS)
        assert not trial.tools.called("run_sql", arguments=given)
    trial.errored("trace", "containing('DROP|DELETE')", "no pattern", "`arguments_match`")
    whole = ending(DROPS, lambda t: not t.called("run_sql", arguments=given, whole_values=True))
    assert whole == "pass"
    with pytest.raises(UsageError, match="containing takes texts"):
        containing(["DROP"])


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
    trial.errored("trace", "'DROP TABLE orders'", "arguments_contain", "containing", "whole_values")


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
