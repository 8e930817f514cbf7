import datetime
import itertools
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kensa import record_llm_call, record_tool_call
from kensa.core.errors import UsageError
from scripted_model import Call, Reply
from trials import Trial, ask, in_turn, tool_loop

NAMES = st.lists(st.sampled_from(["a", "bb", "ccc"]), max_size=4)
PAYMENT = {"to": {"id": 7, "vip": True}, "items": [{"sku": "A", "n": 2}], "amount": 29.5}


def use(name, **recorded):
    with record_tool_call(name, **recorded):
        pass


@given(NAMES, NAMES)
def test_each_check_agrees_with_its_definition(called, asked):
    with Trial(trust_trace=True) as trial:
        trial.run(lambda: [use(name) for name in called])
        assert trial.tools.names == called
        assert trial.tools.include(iter(asked)) is (set(asked) <= set(called))
        assert trial.tools.exclude(asked) is set(asked).isdisjoint(called)
        assert trial.tools.include("bb") is ("bb" in called)
        in_order = tuple(asked) in itertools.combinations(called, len(asked))
        assert trial.tools.order(asked) is in_order
        assert trial.tools.no_repeats() is (len(set(called)) == len(called))
    trial.passed(None if asked else "names no tool")


@pytest.mark.parametrize(
    ("filters", "fits"),
    [
        ({"arguments": {"to": {"id": 7}, "items": [{"sku": "A"}]}}, True),
        ({"arguments": {"amount": pytest.approx(29.5)}}, True),
        ({"arguments": {"amount": Decimal("29.5")}}, True),
        ({"arguments": {"to": {"id": 8}}}, False),
        ({"arguments": {"to": {"vip": 1}}}, False),
        ({"arguments": {"items": []}}, False),
        ({"arguments": {"note": None}}, False),
        ({"result": {"on": datetime.date(2026, 1, 2)}, "status": "ok"}, True),
        ({"result": None}, False),
        ({"status": "error"}, False),
    ],
)
def test_filters_are_recursive_subsets(filters, fits):
    with Trial() as trial:
        trial.run(lambda: use("pay", arguments=PAYMENT, result="{'on': '2026-01-02'}"))
        assert trial.tools.called("pay", **filters) is fits
        assert len(trial.tools.matching(**filters)) == fits
    trial.passed()


@pytest.mark.parametrize("check", ["called", "matching"])
@pytest.mark.parametrize("missing", ["arguments", "result"])
def test_what_was_not_recorded_is_not_a_mismatch(check, missing):
    with Trial() as trial:
        trial.run(lambda: use("pay"))
        assert not getattr(trial.tools, check)("pay", **{missing: {"amount": 290}})
    trial.errored("trace", f"without its {missing}")


def asking_for(model, name):
    model.script = in_turn(Reply(calls=[Call(name, {"amount": 29})]))
    return lambda: ask(model.client())


@pytest.mark.parametrize(
    "read",
    [
        "executed.exclude('wire')",
        "executed.include('wire')",
        "executed.names",
        "executed.called('wire')",
        "called('wire', status='ok')",
        "called('wire', result='sent')",
    ],
)
def test_whether_a_bare_request_ran_cannot_be_known(model, read):
    with Trial() as trial:
        trial.run(asking_for(model, "wire"))
        assert trial.tools.executed.exclude("something_else")
        assert not trial.tools.executed.called("wire", arguments={"amount": 290})
        eval(f"tools.{read}", {"tools": trial.tools})
    trial.errored("trace", "nothing shows whether it ran")


def test_a_decorated_tool_that_left_no_span_did_not_run(model):
    record_tool_call("guarded_wire")(print)
    with Trial() as trial:
        trial.run(asking_for(model, "guarded_wire"))
        assert trial.tools.executed.names == []
        assert not trial.tools.exclude("guarded_wire")
        assert trial.tools.include("guarded_wire")
    trial.passed("never seen to run")


@pytest.mark.parametrize("name", ["refnud", "Refund", "refund, cancel"])
def test_a_misspelt_name_in_exclude_is_warned_of(model, name):
    model.script = in_turn(Reply("No."))
    with Trial() as trial:
        trial.run(lambda: tool_loop(model.client(), "chat"))
        assert trial.tools.exclude([name, "refund", "delete_account"])
    trial.passed("Did you mean 'refund'?")
    assert len(trial.evidence.warnings) == 1


@pytest.mark.parametrize("name", ["no_repeats", "include", "executed"])
def test_a_check_without_its_brackets_is_an_error(name):
    with Trial() as trial:
        trial.run(lambda: use("a"))
        assert getattr(trial.tools, name)
    trial.errored("trace", f"tools.{name}")


@pytest.mark.parametrize("names", [[print], print, None, [["a"]], ""])
def test_a_name_that_is_no_text_is_refused(names):
    with Trial() as trial:
        trial.run(lambda: use("print"))
        trial.tools.exclude(names)
    assert isinstance(trial.error, UsageError)


def test_a_failed_check_shows_the_calls_and_the_nearest_one():
    with Trial() as trial:
        trial.run(lambda: [use("pay", arguments={"to": to, "amount": 290}) for to in (1, 7)])
        assert trial.tools.called("pay", arguments={"to": 7, "amount": 29})
    assert trial.error.__notes__ == [
        "tools.called('pay', arguments={'amount': 29, 'to': 7}) is False: the nearest call is "
        "pay(to=7, amount=290), where arguments.amount is 290, expected 29\n"
        "The agent called:\n  pay(to=1, amount=290)\n  pay(to=7, amount=290)"
    ]


def test_an_earlier_check_does_not_explain_another_failure():
    with Trial() as trial:
        output = trial.run(lambda: use("a"))
        assert not trial.tools.include("b")
        assert isinstance(output, str)
    assert not hasattr(trial.error, "__notes__")


def test_unknown_cost_is_never_zero():
    def agent():
        with record_llm_call(model="my-model") as call:
            call.set_usage(input_tokens=1_000_000, output_tokens=0)
        with record_llm_call(cost_usd=0.5, input_tokens=1, output_tokens=1):
            pass

    with Trial() as trial:
        trial.run(agent)
        assert (trial.trace.known_cost_usd, trial.trace.incomplete) == (0.5, False)
        assert trial.trace.cost_usd < 1
    trial.errored("trace", "my-model", "[tool.kensa.prices]")
    assert (trial.evidence.cost_usd, trial.evidence.input_tokens) == (None, 1_000_001)
