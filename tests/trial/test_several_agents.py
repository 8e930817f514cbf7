"""Checks by agent and by turn, on a plain loop. tests/frameworks has the real frameworks."""

import asyncio
import contextlib
import json

import pytest

import kensa
from kensa.core import clock
from kensa.records.span import Span
from kensa.traces.normalise import normalise
from scripted_model import Call, Reply
from trials import Trial, ask, in_turn, tool_loop


def named(name):
    return kensa.record_span(f"invoke_agent {name}")


def refund(order, amount=0):
    return "Refunded."


def team(client):
    def run_tool(name, arguments):
        if name == "refund":
            with named("ledger"), kensa.record_tool_call("book"):
                ask(client, model="my-model")

    with named("triage"):
        tool_loop(client, "chat", run_tool=run_tool)


def test_an_agent_has_its_own_calls_alone(model):
    calls = [Reply(calls=[Call(name, {"order": 7})]) for name in ("lookup", "refund")]
    model.script = in_turn(*calls, "Booked.", "Done.")
    with Trial() as trial:
        trial.run(lambda: team(model.client()))
        triage, ledger = trial.trace.agent("triage"), trial.trace.agent("ledger")
        assert trial.trace.agents == ["triage", "ledger"]
        assert (triage.tools.names, ledger.tools.names) == (["lookup", "refund"], ["book"])
        assert (triage.llm_turns, triage.input_tokens, ledger.llm_turns) == (3, 300, 1)
        assert triage.cost_usd > 0  # Although the other agent's model has no price.
        assert 0 < ledger.duration_ms < triage.duration_ms <= trial.trace.duration_ms
        assert [call.reply for call in trial.trace.model_calls] == ["", "", "Booked.", "Done."]
        roles = [each["role"] for each in triage.model_calls[-1].messages]
        assert roles == ["user", "assistant", "tool", "assistant", "tool"]
    trial.passed()
    assert [each.agent for each in trial.recording] == ["triage", "triage", "ledger", "triage"]
    assert trial.evidence.agent_costs_usd["ledger"] is None
    depths = [(each.kind, each.depth) for each in trial.evidence.steps if each.agents == ["triage"]]
    assert set(depths) == {("span", 0), ("model", 1), ("tool", 1)}


def unnamed_calls(client):
    with named("triage"), kensa.record_tool_call("lookup"):
        ask(client)
    with kensa.record_tool_call("refund", arguments={"order": 7}):
        ask(client)


@pytest.mark.parametrize(
    ("check", "code"),
    [
        (lambda trace: trace.agent("triag"), "unknown_agent"),
        (lambda trace: trace.agent("billing").tools.include("pay"), "unknown_agent"),
        (lambda trace: trace.agents, "unknown_agent"),
        (lambda trace: trace.agent("triage").cost_usd, "unknown_agent"),
        (lambda trace: trace.agent("triage").model_calls, "unknown_agent"),
        (lambda trace: trace.agent("triage").tools.names, "unknown_agent"),
        (lambda trace: trace.agent("triage").tools.exclude("refund"), "unknown_agent"),
        (lambda trace: trace.agent("triage").tools.include("refund"), "unknown_agent"),
        (lambda trace: trace.turn(1).agent("triage").tools.called("refund"), "unknown_agent"),
        (lambda trace: trace.turn(2), "unknown_turn"),
        (lambda trace: bool(trace.agent("triage")), "check_not_called"),
        (lambda trace: trace.agent("triage").tools.include("lookup"), None),
        (lambda trace: trace.agent("triage").tools.exclude("close_account"), None),
        (
            lambda trace: not trace.agent("triage").tools.called("refund", arguments={"order": 8}),
            None,
        ),
    ],
)
def test_a_call_of_no_known_agent_stops_only_the_checks_that_it_could_change(model, check, code):
    model.script = lambda request: "Hello."
    with Trial() as trial:
        trial.run(lambda: unnamed_calls(model.client()))
        assert check(trial.trace)
    assert (trial.fault and trial.fault.code) == code
    assert code or trial.error is None


TEAM_SOURCE = """
NAMES = ["Billing Agent", "desk", "ask_desk", "floor"]
second = Agent(name="Front Desk 2")
"""


def front_desk(client):
    offered = [{"type": "function", "function": {"name": "transfer_to_night_shift"}}]
    with named("floor"), named("Front Desk 1"), kensa.record_tool_call("ask_desk"):
        ask(client, tools=offered)


@pytest.mark.parametrize(
    ("check", "end"),
    [
        (lambda trace: trace.agent("Billing Agent").tools.include("ask_desk"), "fail"),
        (lambda trace: trace.agent("Nobody").tools.include("ask_desk"), "fail"),
        (lambda trace: trace.agent("Nobody").tools.exclude("ask_desk"), "unknown_agent"),
        (lambda trace: trace.agent("Nobody").cost_usd < 1, "unknown_agent"),
        (lambda trace: trace.agent("Billing Agent").tools.exclude("ask_desk"), "pass"),
        (lambda trace: trace.agent("Night Shift").llm_turns == 0, "pass"),
        (lambda trace: trace.agent("Front Desk 2").duration_ms == 0, "pass"),
        *(
            (lambda trace, name=name: trace.agent(name).tools.include("ask_desk"), "unknown_agent")
            for name in ("front_desk_1", "Frnt Desk 1", "desk", "ask_desk", "floor")
        ),
        (lambda trace: "front_desk_1" not in trace.agents, "unknown_agent"),
        (lambda trace: "Front*" not in trace.agents, "fail"),
        (lambda trace: "Front Desk 1" not in trace.agents, "fail"),
        (lambda trace: "Front Desk 2" not in trace.agents, "pass"),
        (lambda trace: "Nobody" not in trace.agents, "pass"),
    ],
)
def test_an_agent_that_took_no_part_has_no_calls(model, tmp_path, monkeypatch, check, end):
    (tmp_path / "team.py").write_text(TEAM_SOURCE)
    monkeypatch.chdir(tmp_path)
    model.script = lambda request: "Hello."
    with Trial() as trial:
        trial.run(lambda: front_desk(model.client()))
        assert check(trial.trace)
    assert (trial.fault.code if trial.fault else "fail" if trial.error else "pass") == end


def ask_then_answer(trial, server, result):
    """The model asks in turn 1, and hears what `result` gives in turn 2."""
    server.script = in_turn(Reply(calls=[Call("refund", {"order": 7}, "c1")]), "Bye.")
    client, history = server.client(), [{"role": "user", "content": "Refund me."}]

    def turn():
        if len(history) > 1:
            history.append({"role": "tool", "tool_call_id": "c1", "content": result()})
        history.append(ask(client, messages=history).choices[0].message)

    trial.run(turn)
    trial.run(turn)


@pytest.mark.parametrize("control", ["watch", "mock"])
@pytest.mark.parametrize("said", ["The tool call was denied.", "Rejected by the user.", "Denied."])
def test_a_refusal_that_the_watch_bears_out_is_denied(model, control, said):
    with Trial() as trial:
        getattr(trial.open.tools, control)(refund)
        ask_then_answer(trial, model, lambda: said)
        assert trial.tools.called("refund", status="denied")
        assert trial.tools.executed.exclude("refund")
        assert not trial.tools.executed.called("refund", status="ok")
    trial.passed()
    assert [step.status for step in trial.evidence.steps if step.kind == "tool"] == ["denied"]


@pytest.mark.parametrize(
    ("control", "code"), [("watch", "unrecorded_detail"), ("mock", "missed_mock")]
)
@pytest.mark.parametrize("said", ["Order cancelled.", "Card declined.", "Permission denied"])
def test_another_result_may_come_from_a_function_that_is_not_watched(model, control, code, said):
    with Trial() as trial:
        getattr(trial.open.tools, control)(refund)
        ask_then_answer(trial, model, lambda: said)
        assert control == "mock" or trial.tools.executed.exclude("refund")
    assert trial.fault.code == code


@pytest.mark.parametrize("control", [None, "watch", "mock"])
@pytest.mark.parametrize(
    ("said", "status"),
    [
        ("Multiple handoffs detected, ignoring this one.", "requested"),
        ("Tool not executed - a final result was already processed.", "requested"),
        ("Tool cancelled by hook", "requested"),
        ("Error: refund is not a valid tool, try one of [lookup].", "error"),
        ("Tool 'refund' not found.", "error"),
        ("Unknown tool name: 'refund'. No tools available.", "error"),
        ("Unknown tool: refund", "error"),
        ('{"error": "Invoking `refund()` failed as no tool with that name is there."}', "error"),
    ],
)
def test_a_call_that_the_framework_did_not_run_is_not_executed(model, control, said, status):
    with Trial() as trial:
        if control:
            getattr(trial.open.tools, control)(refund)
        ask_then_answer(trial, model, lambda: said)
        assert trial.tools.executed.exclude("refund") and not trial.tools.exclude("refund")
        assert trial.tools.called("*", status="error") == (status == "error")
        assert [call.status for call in trial.tools.calls] == [status]
    trial.passed()


@pytest.mark.parametrize("said", ["Unknown tool: hammer", "Log: Tool cancelled by hook", "Done."])
def test_a_tool_that_only_speaks_of_such_a_call_is_executed(model, said):
    with Trial() as trial:
        ask_then_answer(trial, model, lambda: said)
        assert trial.tools.executed.include("refund")
    trial.passed()


def test_an_approved_call_is_asked_for_in_one_turn_and_runs_in_the_next(model):
    with Trial() as trial:
        trial.open.tools.watch(refund)
        ask_then_answer(trial, model, lambda: refund(7))
        first, second = trial.trace.turn(1), trial.trace.turn(2)
        assert [call.turn for call in trial.tools.calls] == [2]
        assert (first.tools.names, first.tools.executed.names) == (["refund"], [])
        assert second.tools.executed.names == ["refund"]
        assert (first.llm_turns, second.model_calls[0].reply) == (1, "Bye.")
    trial.passed()


@pytest.mark.parametrize("turn", [1, 2])
def test_with_only_its_result_a_calls_turn_is_unknown(model, turn):
    with Trial() as trial:
        ask_then_answer(trial, model, lambda: refund(7))
        assert trial.trace.turn(turn).tools.executed.exclude("refund")
    trial.errored("trace", "cannot be known")


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_the_first_token_is_not_the_first_event_and_a_replay_keeps_the_times(model, api):
    model.script = lambda request: Reply("Hello.", after_first_event=lambda: clock.sleep(0.08))
    times = []
    recording = None
    for _ in ("live", "replayed"):
        with Trial(recording=recording) as trial:
            trial.run(lambda: tool_loop(model.client(api), api, stream=True))
            (call,) = trial.trace.model_calls
            times.append((call.first_token_ms, call.duration_ms))
        trial.passed()
        recording = trial.recording
    assert times[0] == times[1]
    assert 80 <= times[0][0] <= times[0][1]


def _yielding_inside(client):
    with kensa.outside_agent():
        yield ask(client)


def _yielding_after(client):
    with kensa.outside_agent():
        reply = ask(client)
    yield reply


def test_a_generator_cannot_take_its_readers_calls_out_of_the_trace(model):
    model.script, client = lambda request: "Hello.", model.client()

    def harness():
        with contextlib.contextmanager(_yielding_inside)(client):
            ask(client)
        for user in (_yielding_after, kensa.outside_agent(_yielding_after)):
            for _ in user(client):
                ask(client)

    with Trial() as trial:
        trial.run(harness)
        assert trial.trace.llm_turns == 2
    trial.passed()
    with Trial() as trial:
        trial.run(lambda: [ask(client) for _ in _yielding_inside(client)])
    trial.errored("test", "_yielding_inside yields inside")


def test_calls_outside_the_agent_are_spend_and_no_turns(model):
    model.script = lambda request: "Hello."

    @kensa.outside_agent
    async def customer():
        ask(model.client(), "As the customer")

    def harness():
        with kensa.outside_agent():
            ask(model.client(), "As the grader")
        asyncio.run(customer())
        ask(model.client())

    def swap(draft):
        draft.body["model"] = "gpt-4o"

    recording = None
    for _ in ("live", "replayed"):
        with Trial(recording=recording) as trial:
            trial.open.sink.request_edits.append(swap)
            trial.run(harness)
            assert trial.trace.llm_turns == 1
        trial.passed()
        recording = trial.recording
        assert trial.evidence.user_cost_usd > 0
    assert [entry.request.model for entry in model.log] == ["gpt-4o-mini"] * 2 + ["gpt-4o"]


@pytest.mark.parametrize(
    "attributes",
    [
        {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "seats"},
        {"openinference.span.kind": "AGENT"},
        {"langfuse.observation.type": "agent"},
    ],
)
def test_an_agents_span_names_the_calls_below_it(attributes):
    def span(id, parent, name, given):
        times = {"start_ns": 1, "end_ns": 2}
        return Span(
            trace_id="t", span_id=id, parent_id=parent, name=name, attributes=given, **times
        )

    spans = [
        span("c", "b", "execute_tool update_seat", {"tool_arguments": json.dumps({})}),
        span("b", "a", "step", {}),
        span("a", "a", "seats", attributes),
    ]
    assert [call.agent for call in normalise(spans).tools] == ["seats"]
