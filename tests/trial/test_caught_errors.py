"""A tool that raised has failed, however the agent's own loop words that for the model."""

import asyncio
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kensa import record_tool_call
from projects import statuses
from scripted_model import Call, Reply, ScriptedModel
from trials import Trial, in_turn, tool_loop

ORDERS = {7: "shipped"}
WORDINGS = [str, "Could not do it: {}".format, lambda e: {"ok": False}, lambda e: "Unavailable."]


def lookup(order):
    return ORDERS[order]


def caught(run, word=str):
    def run_tool(name, arguments):
        try:
            return run(**arguments)
        except Exception as error:
            return word(error)

    return run_tool


def ended(model, run_tool, *orders, name="lookup"):
    calls = [Call(name, {"order": order}) for order in orders]
    model.script = in_turn(Reply(calls=calls), Reply("Done."))
    with Trial() as trial:
        trial.open.checks.caught.is_wanted = True
        trial.run(lambda: tool_loop(model.client(), "chat", run_tool=run_tool))
        found = [call.status for call in trial.tools.calls]
    trial.passed()
    assert (sys.gettrace(), threading.gettrace()) == (None, None)
    return found


@pytest.mark.parametrize("word", WORDINGS)
def test_only_the_call_that_raised_has_failed(model, word):
    assert ended(model, caught(lookup, word), 7, 8, 7) == ["ok", "error", "ok"]


def test_later_exceptions_do_not_push_it_out(model):
    def word(error):
        return [caught(lookup)("cache", {"order": 0}) for _ in range(2000)] and "Unavailable."

    def find(order):
        raise OSError("down")

    assert ended(model, caught(find, word), 8, name="find") == ["error"]


@pytest.mark.parametrize(("word", "status"), [(lambda _: "Unavailable.", "error"), (str, "ok")])
@pytest.mark.parametrize("decorate", [lambda tool: tool, record_tool_call])
def test_a_result_that_the_loop_could_not_write(model, decorate, word, status):
    @decorate
    def lookup(order):
        return {"order": order, "tags": {"new"} if order == 8 else []}

    def run_tool(name, arguments):
        found = lookup(**arguments)
        try:
            return json.loads(json.dumps(found))
        except TypeError:
            return word(found)

    assert ended(model, run_tool, 8, 7) == [status, "ok"]


def test_in_a_thread(model):
    def run_tool(name, arguments):
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(lookup, **arguments)
            return "Unavailable." if job.exception() else job.result()

    assert ended(model, run_tool, 8, 7) == ["error", "ok"]


def test_in_a_task(model):
    async def lookup(order):
        try:
            await asyncio.sleep(0.001)
            return ORDERS[order]
        finally:
            await asyncio.sleep(0)

    async def run(order):
        (result,) = await asyncio.gather(lookup(order), return_exceptions=True)
        return result if isinstance(result, str) else "Unavailable."

    assert ended(model, lambda _, given: asyncio.run(run(**given)), 8, 7) == ["error", "ok"]


def test_a_tool_with_no_function_of_its_own(model):
    def run_tool(name, arguments):
        try:
            return ORDERS[arguments["order"]]
        except KeyError as error:
            return f"Could not do it: {error}"

    assert ended(model, run_tool, 8, 7, name="find") == ["error", "ok"]


def test_a_function_under_another_name(model, tmp_path, monkeypatch):
    (tmp_path / "table.py").write_text('TOOLS = {"find": lookup}')
    monkeypatch.chdir(tmp_path)
    assert ended(model, caught(lookup, WORDINGS[-1]), 8, name="find") == ["error"]


def test_arguments_that_the_function_does_not_take(model):
    assert ended(model, caught(lambda: None), 7) == ["error"]


@pytest.mark.parametrize("decorate", [lambda tool: tool, record_tool_call])
def test_a_tool_that_passes_its_own_exception_on_as_its_result(model, decorate):
    def lookup(order):
        try:
            return 10 / order
        except ZeroDivisionError as error:
            return {"note": f"It went wrong: {error}"}

    assert ended(model, caught(decorate(lookup)), 0, 5) == ["error", "ok"]


def test_an_error_that_the_tool_handles_is_no_failure(model):
    def lookup(order):
        try:
            return ORDERS[order]
        except KeyError:
            return f"There is no order {order}"

    assert ended(model, caught(lookup), 8) == ["ok"]


def test_nor_is_one_that_a_retry_mends(model):
    assert ended(model, caught(lookup, lambda error: lookup(7)), 8) == ["ok"]


@pytest.mark.parametrize(
    ("error", "word", "status"),
    [
        (KeyError("ORDERS_URL"), "Could not load it: {}".format, "error"),
        (TimeoutError(), "Could not load it: {}".format, "error"),
        (OSError("down"), lambda e: {"ok": False, "note": str(e)}, "error"),
        (OSError("down"), lambda e: {"status": 503, "rows": [], "note": str(e)}, "error"),
        (OSError("down"), lambda e: {"temperature": 20, "note": str(e)}, "ok"),
        (ValueError("No such order"), lambda e: {"found": False, "note": str(e)}, "ok"),
        (OSError("No receipt was sent"), lambda e: {"success": True, "notes": [str(e)]}, "ok"),
    ],
)
def test_an_exception_in_a_result_is_a_failure_unless_the_result_says_more(
    model, error, word, status
):
    def lookup(order):
        try:
            raise error
        except Exception as raised:
            return word(raised)

    assert ended(model, caught(lookup), 8) == [status]


def test_a_call_that_never_reached_its_function(model, tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text("def lookup(number): ...")
    monkeypatch.chdir(tmp_path)
    run_tool = caught(lambda number: None, WORDINGS[-1])
    assert ended(model, run_tool, 7) == ended(model, run_tool, 7, name="made_up") == ["error"]
    assert ended(model, run_tool, 7, name="refund") == ["ok"]  # It may run elsewhere.


def test_a_status_that_was_not_foreseen_is_unknown(model, tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text("def lookup(order): ...")
    monkeypatch.chdir(tmp_path)
    model.script = in_turn(Reply(calls=[Call("lookup", {"order": 8})]), Reply("Done."))
    with Trial() as trial:
        trial.run(lambda: tool_loop(model.client(), "chat", run_tool=caught(lookup)))
        assert not trial.tools.matching(status="error")
    trial.errored("trace", "kensa_tools.watch")


def test_tracing_ends_before_it_slows_a_busy_tool_and_its_outcome_is_then_unknown(
    model, tmp_path, monkeypatch
):
    (tmp_path / "shop.py").write_text("def lookup(order): ...")
    monkeypatch.chdir(tmp_path)

    def busy(name, arguments):
        return sum(len(lookup(7)) for _ in range(50_000)) and str(sys.gettrace())

    model.script = in_turn(Reply(calls=[Call("lookup", {"order": 7})]), Reply("Done."))
    with Trial() as trial:
        trial.open.checks.caught.is_wanted = True
        trial.run(lambda: tool_loop(model.client(), "chat", run_tool=busy))
        assert trial.tools.called("lookup", result="None")
        assert not trial.tools.matching(status="error")
    trial.errored("trace", "kensa_tools.watch")


def test_a_debugger_keeps_its_place():
    def debugger(*event):
        return None

    sys.settrace(debugger)
    try:
        with Trial() as trial:
            trial.open.checks.caught.is_wanted = True
            seen = trial.run(sys.gettrace)
        assert (seen, sys.gettrace()) == (debugger, debugger)
    finally:
        sys.settrace(None)


AGENT = """
import json, sys, openai

def lookup(order):
    return {"7": "shipped"}[order]

def agent(case):
    history = [{"role": "user", "content": case.input}]
    tools = [{"type": "function", "function": {"name": "lookup"}}]
    ask = openai.OpenAI().chat.completions.create
    said = ask(model="gpt-4o-mini", messages=history, tools=tools).choices[0].message
    (call,) = said.tool_calls
    try:
        result = lookup(**json.loads(call.function.arguments))
    except Exception as error:
        result = str(error)
    history += [said, {"role": "tool", "tool_call_id": call.id, "content": result}]
    ask(model="gpt-4o-mini", messages=history, tools=tools)
    return "Traced." if sys.gettrace() else "Not traced."
"""


def test_only_a_test_that_asks_for_a_status_is_traced(project):
    project.write("shop.py", AGENT)
    project.write("helpers.py", 'def worked(t): return not t.tools.matching(status="error")')
    rows = [{"id": f"row{n}", "input": str(n), "checks": {"no_errors": True}} for n in (7, 8)]
    rows.append({"id": "other", "input": "8", "checks": {"output_contains": ["Not traced."]}})
    project.write("tests/evals/rows.json", json.dumps(rows))
    project.evals("""
        from shop import agent
        from kensa.pytest import load_evals

        @pytest.mark.parametrize("case", load_evals("rows.json"))
        def test_row(case, kensa_run):
            case.run(kensa_run)
    """)
    python = """
        from helpers import worked
        from shop import agent

        @cases("7", "8")
        def test_it(case, kensa_run, kensa_trace):
            case.run(kensa_run)
            assert worked(kensa_trace)
    """
    project.evals(python, "test_python.py")

    def script(request):
        order = request.body["messages"][0]["content"]
        return "Done." if request.tool_results else Reply(calls=[Call("lookup", {"order": order})])

    with ScriptedModel(script) as server:
        cases = project.evaluate(env={n: v for n, v in server.env.items() if "OPENAI" in n}).cases
    found = {id: statuses(case)[0] for id, case in cases.items()}
    assert found == {"row7": "pass", "row8": "fail", "other": "pass", "7": "pass", "8": "fail"}
