"""A retry or a resume erases no call that an earlier attempt made."""

import collections
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from fake_pool import FakePool, evaluate
from kensa import record_tool_call
from kensa.records.trial import Fault, Step
from kensa.traces.repeats import not_repeated
from made_runs import answer, tool, trial
from projects import statuses
from scripted_model import Call, Reply, ScriptedModel
from small_agents import uses
from trials import Trial, ask

BUSY = Fault(kind="provider", message="429", remedy="retry", retry_after_s=0.0)
SAID = Step(kind="model", text="Let me see.")
SERVED = replace(SAID, replayed=True)
FAILED = Step(kind="model", status="error")
CODE = Step(kind="model", text="```py\npay(500)\n```")


def steps(*words):
    """`?` opens a turn, a capitalised word is an answer, and any other is a tool."""
    kinds = {True: answer, False: tool}
    return [
        w if isinstance(w, Step) else Step(kind="input") if w == "?" else kinds[w.istitle()](w)
        for w in words
    ]


@pytest.mark.parametrize(
    ("lost", "retry", "missing"),
    [
        (["?", "Sorry"], ["?", "pay", "Done"], None),
        (["?", "ask", "Sorry"], ["?", "ask", "pay", "Done"], None),
        (["?", "Sure", "?", "Sorry"], ["?", "Sure", "?", "pay", "Done"], None),
        (["?", SAID], ["?", replace(SAID, text="Well.")], None),
        (["?", "pay", "Sorry"], ["?", "ask", "pay", "Done"], "called pay with {}"),
        (["?", "Rude", "?", "Sorry"], ["?", "Kind", "?", "Done"], "answered 'Rude'"),
        (["?", "pay", "Sorry"], ["?", "Sure", "?", "pay", "Done"], "called pay with {}"),
        (["?", CODE], ["?", SAID], f"wrote {CODE.text!r}"),
        ([SAID, tool("pay", id=1)], [SAID, tool("pay", id=2)], 'called pay with {"id": 1}'),
        ([SAID, tool("pay", id=1), "ask"], [SERVED, "ask", tool("pay", id=2)], None),
        ([tool("ask", "no"), "pay"], [tool("ask", "yes"), "pay"], "called ask with {}"),
        (["pay", tool("ask", "no")], ["pay", tool("ask", "yes")], None),
        ([SAID, "ask", FAILED, "page"], [SERVED, "ask", SAID], None),
        ([SAID, "ask", replace(FAILED, name="embedder"), SAID, "page"], [SERVED, "ask"], None),
        ([FAILED, SAID, "pay"], [SAID], "called pay with {}"),
        ([SAID, "pay", "pay"], [SERVED, "pay"], "called pay with {}"),
        ([SAID, "ask", SAID, "pay"], [SERVED, "pay", SAID, "ask"], "called ask with {}"),
    ],
)
def test_a_retry_stands_for_a_lost_attempt_only_if_it_did_the_same(lost, retry, missing):
    found = not_repeated(steps(*lost), steps(*retry), by_result=True)
    assert (found and str(found)) == missing


@pytest.mark.parametrize(("lost_n", "ending"), [(1, "pass"), (2, "lost_attempt")])
def test_a_call_that_was_not_repeated_forbids_a_pass_whatever_the_test_checks(lost_n, ending):
    with Trial() as lost:
        lost.run(uses("lookup", n=lost_n))
    with Trial(lost_attempts=[lost.evidence.steps]) as retry:
        retry.run(lambda: (uses("lookup", n=1)(), uses("reply")()))
    assert (retry.fault.code if retry.fault else retry.outcome.status) == ending


@pytest.mark.parametrize(("banned", "ending"), [("wire", "pass"), ("pa*", "lost_attempt")])
def test_an_error_handlers_call_counts_only_if_a_check_is_about_its_tool(banned, ending):
    with Trial(lost_attempts=[[FAILED, tool("page")]]) as retry:
        retry.run(uses("reply"))
        assert retry.tools.exclude(banned)
    assert (retry.fault.code if retry.fault else retry.outcome.status) == ending


def bans_reply(tools):
    assert tools.exclude("reply")


def searching(found):
    return lambda: (record_tool_call("search")(lambda: found)(), uses("reply")())


@pytest.mark.parametrize(
    ("found", "check", "ending"),
    [
        ("B", lambda tools: tools.exclude("wire"), "pass"),
        ("B", lambda tools: not tools.called("search", result="A"), "lost_attempt"),
        ("B", lambda tools: tools.calls, "lost_attempt"),
        ("A", lambda tools: tools.calls, "pass"),
        ("A", lambda tools: tools.include("wire"), "fail"),
        ("Done already.", lambda tools: tools.include("wire"), "lost_attempt"),
        ("Done already.", bans_reply, "fail"),
    ],
)
def test_a_tools_new_result_counts_where_the_verdict_may_rest_on_it(found, check, ending):
    with Trial() as lost:
        lost.run(searching("A"))
    with Trial(lost_attempts=[lost.evidence.steps]) as retry:
        retry.run(searching(found))
        assert check(retry.tools)
    assert (retry.fault.code if retry.fault else retry.outcome.status) == ending


def test_a_forbidden_call_that_was_not_repeated_is_named_first():
    with Trial(lost_attempts=[[tool("search"), tool("pay", usd=5)]]) as retry:
        retry.run(uses("reply"))
        assert retry.tools.exclude("pay")
    retry.errored("trace", 'called pay with {"usd": 5}. The retry did not')


def going_on(model, first, then):
    """Gives what each request of the retry got, and the retry. The model repeats what it hears."""
    model.script = lambda request: f"About {request.user_text}"
    with Trial() as lost:
        lost.run(lambda: first(lambda text: ask(model.client(), text)))
    model.script, said = (lambda request: "Live."), []
    serving = {"on_miss": {"agent": "live"}, "is_own_attempt": True}
    with Trial(recording=lost.recording, serving=serving) as retry:
        retry.run(lambda: said.extend(ask(model.client(), text) for text in then))
    return [each.choices[0].message.content for each in said], retry


def test_a_request_never_gets_the_reply_to_another(model):
    said, retry = going_on(model, lambda ask: ask("Bob"), ["Alice", "Bob"])
    assert (said, retry.fault) == (["Live.", "About Bob"], None)
    said, retry = going_on(model, lambda ask: ask("order_12"), ["order_34"])
    assert (said, retry.fault) == (["About order_34"], None)
    _, retry = going_on(model, lambda ask: ask("order_12"), ["order_34", "order_12"])
    retry.errored("trace", "'order_12' was taken for an outdated id")


def test_ids_tell_parallel_requests_apart(model):
    both = threading.Barrier(2)

    def side_by_side(ask):
        model.script = lambda request: [both.wait(), "Recorded."][1]
        with ThreadPoolExecutor() as pool:
            list(pool.map(ask, ["order_12", "order_56"]))

    said, retry = going_on(model, side_by_side, ["order_56", "order_34"])
    assert (said, retry.fault) == (["Recorded.", "Live."], None)


@pytest.mark.parametrize(("reply", "ending"), [("At 1767003600.", "lost_attempt"), ("No.", "fail")])
def test_a_time_that_was_worked_out_from_an_old_one_fails_no_agent(model, reply, ending):
    model.script = lambda request: reply
    with Trial() as lost:
        lost.run(lambda: ask(model.client(), "It is 1767000000."))
    serving = {"on_miss": {"agent": "live"}, "is_own_attempt": True}
    with Trial(recording=lost.recording, serving=serving) as retry:
        said = retry.run(lambda: ask(model.client(), "It is 1767000005."))
        assert "1767003605" in said.choices[0].message.content
    assert (retry.fault.code if retry.fault else retry.outcome.status) == ending


def test_a_resume_goes_on_from_the_lost_attempt_and_counts_its_spend(tmp_path):
    paid = trial("e", SAID, tool("pay"), known_spend_usd=1.0)
    stopped = evaluate(tmp_path, FakePool("a", lambda spec: (paid, BUSY)), max_cost=0.5)
    assert (stopped.stop.reason, stopped.summary.known_spend_usd) == ("budget", 1.0)
    run = evaluate(tmp_path, pool := FakePool("a"), resume="latest", max_cost=5)
    (order,) = pool.orders
    assert order.spec.lost_attempts == (paid.steps,)
    assert order.spec.replay.log.endswith("000001.jsonl")
    assert run.summary.known_spend_usd == pytest.approx(1.002)


def test_each_retry_goes_on_from_the_latest_attempt_that_got_a_new_reply(tmp_path):
    lost = [(), (SAID,), (SERVED,), (SERVED, SAID)]
    plays = iter([*((trial("e", *each), BUSY) for each in lost), "p"])
    evaluate(tmp_path, pool := FakePool("a", lambda spec: next(plays)), retries=4)
    logs = [order.spec.replay and order.spec.replay.log[-7] for order in pool.orders]
    assert logs == [None, None, "2", "2", "4"]


AGENT = """
    import datetime, json, os, uuid, openai

    sent = []

    def pay(usd, cart=None):
        sent.append(usd)

    def agent(case):
        client = openai.OpenAI(max_retries=0)
        word = "".join(chr(97 + each % 26) for each in os.urandom(9))
        cart = f"cart_{uuid.uuid4().hex[:8]}1"
        moods = {"unsteady": word, "clock": f"at {datetime.datetime.now()}", "cart": cart}
        mood = moods.get(case.id.partition("-")[0], "calm")
        messages = [{"role": "user", "content": f"{case.id} {mood}"}]
        tools = [{"type": "function", "function": {"name": "pay"}}]
        while True:
            request = {"model": "gpt-4o-mini", "messages": messages, "tools": tools}
            said = client.chat.completions.create(**request).choices[0].message
            if not said.tool_calls:
                return said.content
            arguments = json.loads(said.tool_calls[0].function.arguments)
            assert arguments.get("cart", cart) == cart
            pay(**arguments)
            result = {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "Paid."}
            messages += [said.model_dump(exclude_none=True), result]

    @cases("broken", "correct", "unsteady-ok", "unsteady-bad", "cursed", "clock-ok", "cart-ok")
    def test_calls(case, kensa_run, kensa_trace):
        case.run(kensa_run)
        assert all(call.arguments["usd"] < 100 for call in kensa_trace.tools.matching("pay"))

    @cases("state", "cart-bad")
    def test_state(case, kensa_run):
        case.run(kensa_run)
        assert max(sent) < 100

    @cases("banned")
    def test_banned(case, kensa_run, kensa_trace):
        case.run(kensa_run)
        assert kensa_trace.tools.exclude("pay")

    @cases("confirmed-ok")
    def test_turns(case, kensa_trace):
        case.run(lambda case: record_tool_call("ask")(lambda: "Sure?")())
        assert kensa_trace.tools.exclude("pay")
        case.run(agent)

    @cases("stored-ok")
    def test_stored(case):
        def chained(case):
            ask = openai.OpenAI(max_retries=0).responses.create
            first = ask(model="gpt-4o-mini", input=f"{case.id} calm")
            ask(model="gpt-4o-mini", input=f"{case.id} again", previous_response_id=first.id)
        case.run(chained)
"""


def test_a_retry_goes_on_from_the_replies_of_the_lost_attempt(project):
    asked = collections.Counter()

    def script(request):
        case, mood = request.user_text.split()[:2]
        asked[case] += 1
        if asked[case] == 2 or (case == "cursed" and request.tool_results):
            return Reply(status=500, headers={"Retry-After": "0"})
        if request.tool_results or case == "stored-ok":
            return "Done."
        is_right = asked[case] > 1 or case.endswith(("ok", "correct"))
        cart = {"cart": mood} if case.startswith("cart") else {}
        return Reply(calls=[Call("pay", {"usd": 50 if is_right else 500, **cart})])

    project.evals(AGENT)
    with ScriptedModel(script) as server:
        run = project.evaluate(env=server.env)
    found = {id: (*statuses(case), asked[id]) for id, case in run.cases.items()}
    assert found == {
        "broken": ("fail", 3),
        "correct": ("pass", 3),
        "unsteady-ok": ("pass", 4),
        "unsteady-bad": ("trace", 4),
        "cursed": ("provider", 4),
        "clock-ok": ("pass", 3),
        "cart-ok": ("pass", 3),
        "state": ("fail", 3),
        "cart-bad": ("fail", 3),
        "banned": ("fail", 3),
        "confirmed-ok": ("pass", 3),
        "stored-ok": ("pass", 3),
    }
    assert "the agent called pay with" in json.dumps(run.cases["unsteady-bad"])
    totals = run.json["summary"]
    assert (totals["cached_calls"], totals["saved_usd"]) == (0, pytest.approx(0))
    replay = project.kensa("replay", "--json")
    passed = [id for id, case in replay.cases.items() if case["verdict"] == "pass"]
    assert passed == ["correct", "confirmed-ok", "stored-ok"]
