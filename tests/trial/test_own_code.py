"""A function that the agent's own code runs is not absent, though no model asked for it."""

import subprocess
import sys
import threading

import pytest

from kensa import record_tool_call
from projects import statuses
from scripted_model import Call, Reply
from trials import Trial, ask, in_turn, tool_loop

ROUTER = """
import functools

def pay_back(): ...
def pay_out(): ...
def can_pay_back(): ...
def unused_payment(): ...

def route(intent):
    if intent == "money":
        pay_back()
    if intent == "pay_out":
        pay_out()

def flag_order(): ...
def mail_receipt(): ...
def wipe_orders(): ...

def lookup(): flag_order()
def refund(): finish_refund()
def finish_refund(): mail_receipt()

def clean_up(): wipe_orders()

class Index:
    def refund(self): ...
    @staticmethod
    def drop_all(): ...

def unnamed(function):
    return lambda: function()

class Task:
    def __init__(self, function):
        self.parts = [function]
    def delay(self):
        return self.parts[0]()

def sort_out(): return sorted([], key=lambda each: each)
@functools.cache
def price_up(): ...
@unnamed
def hide_away(): ...
@unnamed
def sibling(): ...
@Task
def send_later(): ...

def make():
    return lambda: "real"
"""


@pytest.mark.parametrize(
    ("name", "said", "is_watched", "ending"),
    [
        ("pay_back", "Hi", False, "unwatched_function"),
        ("pay_back", "Hi", True, None),
        ("pay_back", "You may use pay_back.", False, None),
        ("pay_out", "Hi", False, None),
        ("unused_payment", "Hi", False, None),
    ],
)
def test_a_function_that_only_code_could_call_must_be_watched(
    model, router, name, said, is_watched, ending
):
    model.script = lambda request: '{"intent": "other"}'
    with Trial() as trial:
        if is_watched:
            trial.open.tools.watch(router.pay_back)
        trial.run(lambda: ask(model.client(), said))
        assert trial.tools.exclude(name)
    assert (trial.error, trial.fault and trial.fault.code) == (None, ending)


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("pay_back", "unwatched_function"),
        ("flag_order", "unwatched_function"),  # The tool that was called may call it.
        ("mail_receipt", None),  # Only a tool that was not called does.
        ("unused_payment", None),  # Only a script that is not loaded does.
    ],
)
def test_so_must_one_that_code_beside_the_tools_could_call(model, router, tmp_path, name, ending):
    (tmp_path / "admin.py").write_text("def empty_the_shop(): unused_payment()")
    model.script = in_turn(Reply(calls=[Call("lookup", {"order": 7})]), Reply("Done."))
    with Trial() as trial:
        trial.run(lambda: tool_loop(model.client(), "chat"))
        assert trial.tools.exclude(name)
    assert (trial.error, trial.fault and trial.fault.code) == (None, ending)


def test_a_pattern_for_one_function_is_no_slip_for_another(router):
    with Trial() as trial:
        trial.run(record_tool_call(router.can_pay_back))
        assert trial.tools.exclude("pay_*")
    trial.passed()


@pytest.fixture
def router(tmp_path, monkeypatch):
    (tmp_path / "intent_router.py").write_text(ROUTER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield __import__("intent_router")
    del sys.modules["intent_router"]


def in_thread(job):
    (thread := threading.Thread(target=job)).start()
    thread.join()


def ending(model, name, *, after=None, within=None, check=lambda tools, name: tools.exclude(name)):
    """Of an agent that is offered `lookup` and `refund`, and whose model calls the first."""

    def agent():
        tool_loop(model.client(), "chat", run_tool=lambda *call: within and within())
        return after and after()

    model.script = in_turn(Reply(calls=[Call("lookup", {"order": 7})]), Reply("Done."))
    with Trial() as trial:
        trial.open.checks.tripwires.names.add(name)
        trial.run(agent)
        assert check(trial.tools, name)
    assert trial.error is None
    return trial.fault and trial.fault.message


@pytest.mark.parametrize("name", ["wipe_orders", "wipe_*"])
def test_a_function_that_ran_is_named_and_one_that_did_not_is_absent(model, router, name):
    code, place = router.wipe_orders.__code__, 'watch("intent_router:wipe_orders")'
    assert place in ending(model, name, after=lambda: in_thread(router.wipe_orders))
    assert place in ending(model, name, within=router.clean_up)
    assert ending(model, name) is None
    assert router.wipe_orders.__code__ is code


@pytest.mark.parametrize("name", ["sort_out", "price_up", "hide_away", "send_later"])
def test_whatever_it_holds_and_whatever_holds_it(model, router, name):
    function = getattr(router, name)
    assert "own code ran" in ending(model, name, after=getattr(function, "delay", function))
    assert ending(model, name, after=router.sibling) is None


def test_so_is_a_method(model, router):
    assert "Index.drop_all" in ending(model, "drop_all", after=lambda: router.Index().drop_all())


def test_an_offered_tool_that_no_model_asked_for(model, router):
    assert "intent_router:refund" in ending(model, "refund", after=router.refund)
    assert ending(model, "refund", within=router.refund) is None
    assert ending(model, "refund", after=router.Index().refund) is None
    assert ending(model, "ref*", after=router.refund) is None
    assert ending(model, "refund", after=router.refund, check=lambda t, n: t.count(n) < 3) is None


def test_a_child_process_trips_no_wire_so_the_source_decides(model, router):
    assert "own code calls" in ending(model, "wipe_orders", after=lambda: subprocess.run(["true"]))


def test_the_tests_own_call_is_not_the_agents(router):
    with Trial() as trial:
        trial.open.checks.tripwires.names.add("wipe_orders")
        trial.run(record_tool_call(router.pay_out))
        router.wipe_orders()
        assert trial.tools.exclude("wipe_orders")
    trial.passed()


def test_a_mock_may_come_between_two_runs(router):
    code = router.wipe_orders.__code__
    with Trial() as trial:
        trial.open.checks.tripwires.names |= {"wipe_orders", "make"}
        trial.run(router.pay_out)
        trial.open.tools.mock(router.wipe_orders, returns="mock")
        trial.open.tools.mock("intent_router:make.<locals>.<lambda>", name="made", returns="mock")
        found = trial.run(lambda: [router.wipe_orders(), router.wipe_orders(), router.make()()])
        assert found == ["mock"] * 3
    trial.passed()
    assert router.wipe_orders.__code__ is code


def test_the_names_come_from_the_test_and_from_its_row(project):
    shop = """
        import time
        from kensa import record_tool_call

        def purge(): ...

        def agent(case):
            record_tool_call("lookup")(time.time)()
            return purge() if case.input == "rash" else None
    """
    project.write("shop.py", shop)
    project.write("tests/evals/rows.yaml", "- {id: row, input: rash, exclude: purge}")
    project.evals("""
        from shop import agent

        @cases("rash", "careful")
        def test_it(case, kensa_run, kensa_trace):
            case.run(kensa_run)
            assert kensa_trace.tools.exclude("purge")
    """)
    rows = """
        from kensa.pytest import load_evals
        from shop import agent

        @pytest.mark.parametrize("case", load_evals("rows.yaml"))
        def test_row(case, kensa_run):
            case.run(kensa_run)
    """
    project.evals(rows, "test_rows.py")
    found = {id: statuses(case) for id, case in project.evaluate().cases.items()}
    assert found == {"rash": ["trace"], "careful": ["pass"], "row": ["trace"]}
