"""Checks that look right, and would pass whatever the agent did."""

import contextlib
import multiprocessing.pool
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from opentelemetry import trace

from kensa import record_tool_call
from kensa.core.errors import UsageError
from kensa.pytest import judge
from kensa.records.trial import FailedCheck
from kensa.trial import background_work
from scripted_model import Call, Reply
from trials import CASE, Trial, ask

SPAWN = multiprocessing.get_context("spawn")


@record_tool_call("refund")
def refund():
    return "Refunded."


@record_tool_call
def void_invoice():
    """No other test has a function of this name, which could be a tool that leaves no span."""


def unrecorded_reply(finish, id):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "claude-haiku-4-5",
        "gen_ai.response.id": id,
        "gen_ai.response.finish_reasons": [finish],
    }
    trace.get_tracer("instrumentor").start_span("chat", attributes=attributes).end()


@pytest.mark.parametrize(("finish", "id"), [("stop", "chatcmpl-1"), ("end_turn", "msg_1")])
def test_an_unrecorded_reply_may_hide_a_hosted_tool(finish, id):
    def check(name="void_invoice", **options):
        with Trial(**options) as trial:
            trial.run(lambda: unrecorded_reply(finish, id))
            assert trial.tools.exclude(name) if name else trial.tools.no_repeats()
        return trial

    check().passed(warning="hosted or MCP tool")
    check(settings={"strict": True}).errored("trace", "CAPTURE_MESSAGE_CONTENT")
    for name in ("web_search", "web_*", "code_execution", "mcp__shop__wire"):
        check(name).errored("trace", "CAPTURE_MESSAGE_CONTENT")
    check("web_search", trust_trace=True).passed()
    # Chat Completions runs no MCP server's tools, and the Messages API does.
    endings = [check(name).fault for name in ("wire", None)]
    assert [each and each.code for each in endings] == [
        "unrecorded_reply" if id == "msg_1" else None
    ] * 2


def test_embeddings_alone_say_nothing_of_tools(model):
    def check(name):
        with Trial() as trial:
            trial.run(lambda: model.client().embeddings.create(model="any", input="Hi"))
            assert trial.tools.exclude(name)
        return trial

    check("wire").errored("trace", "no turn with a model")
    check("void_invoice").passed()


@pytest.mark.parametrize(
    ("kind", "ending"),
    [
        *((kind, "late_work") for kind in ("timer", "thread", "job")),
        *((kind, None) for kind in ("worker", "daemon", "trusted")),
    ],
)
def test_work_that_is_bound_to_go_on_voids_a_check_of_absence(monkeypatch, kind, ending):
    monkeypatch.setattr(background_work, "GRACE_S", 0.1)
    jobs, timer = queue.Queue(), threading.Timer(60, refund)

    def work():
        while jobs.empty():
            time.sleep(0.01)

    def agent():
        with record_tool_call("lookup"):
            if kind == "job":
                return pool.submit(work) and None
            target = (lambda: jobs.get()) if kind == "worker" else work
            thread = threading.Thread(target=target, daemon=kind == "daemon")
            return (timer if kind == "timer" else thread).start()

    with ThreadPoolExecutor() as pool:
        with Trial(trust_trace=kind == "trusted") as trial:
            trial.run(agent)
            assert trial.tools.exclude("refund")
        jobs.put(None)
        timer.cancel()
    assert (trial.fault and trial.fault.code) == ending


@pytest.mark.parametrize("kind", [multiprocessing.pool.ThreadPool, multiprocessing.pool.Pool])
@pytest.mark.parametrize("method", ["apply_async", "map_async", "imap_unordered"])
def test_a_job_left_in_a_pool_of_multiprocessing_is_late_work(monkeypatch, kind, method):
    monkeypatch.setattr(background_work, "GRACE_S", 0.05)

    def ending(give):
        with Trial() as trial:
            trial.run(lambda: void_invoice() or bool(give()))
            assert trial.tools.exclude("refund")
        return trial.fault and trial.fault.code

    options = {} if kind is multiprocessing.pool.ThreadPool else {"context": SPAWN}
    with kind(1, **options) as pool:
        assert ending(lambda: pool.map(abs, [1])) is None
        assert ending(lambda: getattr(pool, method)(time.sleep, [5])) == "late_work"


class Heart:
    def arm(self):
        self.timer = threading.Timer(60, self.beat)
        return self.timer

    def beat(self):
        self.arm().start()


class Refunder(Heart):
    def beat(self):
        refund()
        self.arm().start()


@pytest.mark.parametrize(
    ("make", "ending"),
    [
        (lambda: threading.Timer(60, refund), "late_work"),
        (lambda: threading.Timer(60, lambda: globals()["refund"]()), "late_work"),
        (lambda: Refunder().arm(), "late_work"),
        (lambda: Heart().arm(), None),
        (lambda: threading.Timer(60, queue.Queue().put, ["flush"]), None),
    ],
)
def test_a_daemon_timer_is_late_work_unless_it_is_upkeep(monkeypatch, make, ending):
    monkeypatch.setattr(background_work, "SERVICE_GRACE_S", 0)
    timer = make()
    timer.daemon = True
    with Trial() as trial:
        trial.run(lambda: void_invoice() or timer.start())
        assert trial.tools.exclude("refund")
    timer.cancel()
    assert (trial.fault and trial.fault.code) == ending


@pytest.mark.parametrize(
    ("kind", "then", "status", "ending"),
    [
        ("embedding", "nothing", 429, "swallowed_failure"),
        ("chat", "nothing", 503, "swallowed_failure"),
        ("embedding", "again", 429, None),
        ("chat", "again", 429, None),
        ("chat", "nothing", 400, "fail"),
    ],
)
def test_a_tools_own_request_that_was_throttled_is_no_verdict(model, kind, then, status, ending):
    client = model.client(max_retries=0)

    def request(name):
        if kind == "chat":
            return ask(client, "Sum this up.", model=name)
        return client.embeddings.create(model=name, input="Lamps")

    @record_tool_call
    def search_all():
        try:
            request("busy")
        except openai.APIError:
            if then == "nothing":
                raise
            request("other")

    def agent():
        with contextlib.suppress(openai.APIError):
            search_all()
        return ask(client, "Say sorry.")

    model.script = lambda sent: Reply(status=status) if sent.model == "busy" else "Fine."
    with Trial() as trial:
        trial.run(agent)
        assert not trial.tools.called("search_all", status="error")
    assert (trial.fault.code if trial.fault else trial.error and "fail") == ending
    assert not trial.fault or trial.fault.remedy == "retry"


def test_a_false_check_with_no_assert_fails():
    with Trial() as trial:
        trial.run(refund)
        trial.tools.include("refund")
        trial.tools.exclude(["close", "refund"])
    assert (type(trial.error), trial.fault) == (AssertionError, None)
    assert "refund was called" in trial.error.__notes__[0]
    assert trial.outcome.check == FailedCheck(check="exclude", tools=["refund"])


def test_a_failed_check_shows_the_call_that_decided_it_in_a_long_trial():
    def agent():
        for _ in range(300):
            with record_tool_call("lookup"):
                pass
        refund()

    with Trial() as trial:
        trial.run(agent)
        assert trial.tools.exclude("refund")
    assert trial.error.__notes__[0].endswith("  ... 289 more\n  refund()")


def test_a_structured_answer_is_no_tool_unless_a_check_names_it(model):
    model.script = lambda request: Reply(calls=[Call("final_result", {"ok": True})])
    with Trial() as trial:
        trial.run(lambda: [ask(model.client()) for _ in range(2)])
        assert trial.tools.no_repeats()
        assert not trial.tools.exclude("final_result")
    trial.passed()
    assert trial.evidence.tools == []
    assert "tool" not in [step.kind for step in trial.evidence.steps]


def test_a_tool_decorated_in_an_earlier_test_says_nothing_of_this_one(model):
    model.script = lambda request: Reply(calls=[Call("send_mail")])

    def check(*, decorating):
        with Trial() as trial:
            if decorating:
                record_tool_call("send_mail")(print)
            trial.run(lambda: ask(model.client()))
            assert trial.tools.executed.exclude("send_mail")
        return trial

    check(decorating=True).passed()
    check(decorating=False).errored("trace", "whether it ran")


def test_a_failed_judgement_with_no_assert_fails_the_trial():
    with Trial(settings={"judge_result": "fail"}) as trial:
        judge(trial.run(refund), "Promises no refund.", input=CASE.input)
    assert (type(trial.error), trial.fault) == (AssertionError, None)
    assert "'Promises no refund.', in a call with no `assert`" in str(trial.error)


def test_a_failed_judgement_that_is_assigned_is_only_recorded():
    with Trial(settings={"judge_result": "fail"}) as trial:
        _ = judge(trial.run(refund), "Promises no refund.", input=CASE.input)
    trial.passed()


def test_a_false_answer_that_is_used_is_not_warned_of():
    with Trial(settings={"judge_result": "fail"}) as trial:
        kept = judge(trial.run(refund), "Promises no refund.")
        assert trial.tools.include("lookup") or trial.tools.include("refund")
        assert not (kept or trial.tools.exclude("refund") or judge("Hi", "Is rude."))
    trial.passed()


@pytest.mark.parametrize("read", [lambda tools: tools.calls, lambda tools: tools.matching()])
def test_a_name_is_not_looked_for_among_calls(read):
    with Trial() as trial:
        trial.run(refund)
        calls = read(trial.tools)
        assert calls[0] in calls
        with pytest.raises(UsageError, match="calls, not names"):
            assert "refund" not in calls
    trial.passed()


def test_an_agent_given_the_whole_case_is_told_of_its_input():
    with Trial() as trial:
        CASE.run(lambda text: text.lower())
    trial.errored("agent", "Pass case.input")
