"""--recorded-tools for plain functions. tests/runner/test_mcp_runs.py has whole runs."""

import dataclasses
import functools
import json
import subprocess
import sys
from collections.abc import Iterator

import pydantic
import pytest

from kensa import outside_agent, record_tool_call
from kensa.core.errors import ReplayError
from kensa.records.events import TrialStarted
from kensa.records.replay import ALL_LIVE
from kensa.records.trial import TrialId
from kensa.replay.recording import LogEncoder
from scripted_model import Call, Reply
from trials import APIS, Trial, ask, tool_loop

RAN = []


@dataclasses.dataclass
class Order:
    total: int


class OutOfStock(Exception):
    def __init__(self, item, left):
        super().__init__(f"{left} of {item} left")


def fetch_order(order, verbose=False) -> Order:
    RAN.append("fetch_order")
    return Order(total=29)


def repay(order: int, amount: float):
    RAN.append("repay")
    return {"repaid": amount}


@record_tool_call
def reserve(item):
    RAN.append("reserve")
    raise OutOfStock(item, 0)


def consult(client):
    return ask(client, "Be brief.").choices[0].message.content


def run_tool(name, arguments):
    result = getattr(sys.modules[__name__], name, lambda **_: "unknown")(**arguments)
    return dataclasses.asdict(result) if name == "fetch_order" else result


def asking(*calls):
    def script(request):
        done = len(request.tool_results)
        is_over = done == len(calls) or not request.offered_tools
        return Reply("Done.") if is_over else Reply(calls=[calls[done]])

    return script


@pytest.fixture
def again(tmp_path):
    """Records an agent, and gives a trial that is served from that."""

    def record(agent, watched=None, **policy):
        with Trial() as first:
            first.open.checks.caught.is_wanted = True
            if watched:
                first.open.tools.watch(watched)
            first.run(agent)
        first.passed()
        RAN.clear()
        started = TrialStarted(id=TrialId(test="t", case="c", index=1), log="log")
        (log := tmp_path / "log").write_text(LogEncoder().lines(started).decode() + first.stored)
        policy |= {"log": str(log), "answers_tools": True}
        return Trial(recording=first.recording, serving=policy)

    return record


@pytest.mark.parametrize("api", APIS)
def test_a_function_that_was_never_watched_gives_what_the_model_was_shown(model, again, api):
    model.script = asking(
        Call("fetch_order", {"order": 7}), Call("repay", {"order": 7, "amount": 9})
    )
    client = model.client(api)
    with again(agent := lambda: tool_loop(client, api, run_tool=run_tool)) as trial:
        assert trial.run(agent) == "Done."
        assert [call.result for call in trial.tools.calls] == [{"total": 29}, {"repaid": 9}]
        assert RAN == []
        repay(1, 1)  # The test's own call is its own business.
    trial.passed()
    assert RAN == ["repay"]


def find_parcel(order):
    raise ConnectionError("the courier does not answer")


def test_a_failure_that_the_loop_worded_as_a_result_is_still_one(model, again):
    def run_tool(name, arguments):
        try:
            return find_parcel(**arguments)
        except ConnectionError:
            return "Try again later."

    model.script = asking(Call("find_parcel", {"order": 7}))
    client = model.client()
    with again(agent := lambda: tool_loop(client, "chat", run_tool=run_tool)) as trial:
        trial.run(agent)
        assert [call.status for call in trial.tools.calls] == ["error"]
    trial.passed()


def look_up(key):
    RAN.append("look_up")
    return RETURNED[key]


RETURNED = ["29.90", "42\n", '{"id":7}', '{\n  "a": 1\n}\n', "Hi", 29.9, {"é": [None]}, "42"]


def looking_up(client, keys, written):
    """An agent that shows the model each result as `written` gives it."""
    messages = [{"role": "user", "content": "Go."}]
    tools = [{"type": "function", "function": {"name": "look_up"}}]
    create = functools.partial(client.chat.completions.create, model="gpt-4o-mini", tools=tools)
    for _ in keys:
        said = create(messages=messages)
        call = said.choices[0].message.tool_calls[0]
        result = written(look_up(**json.loads(call.function.arguments)))
        messages.append(said.choices[0].message.model_dump(exclude_none=True))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return create(messages=messages)


@pytest.mark.parametrize("dumps", [json.dumps, str, functools.partial(json.dumps, indent=2)])
def test_text_that_spells_json_is_served_as_text(model, again, dumps):
    keys, client = range(len(RETURNED)), model.client()
    model.script = asking(*(Call("look_up", {"key": key}) for key in keys))

    def agent():
        return looking_up(client, keys, lambda each: each if type(each) is str else dumps(each))

    with again(agent) as trial:
        trial.run(agent)
    trial.passed()
    assert RAN == []


@pytest.mark.parametrize("watched", [None, look_up])
@pytest.mark.parametrize(
    ("key", "written"), [(6, lambda each: json.dumps(each, separators=(",", ":"))), (7, str.strip)]
)
def test_a_result_that_its_text_cannot_give_back_needs_watching(
    model, again, watched, key, written
):
    client = model.client()
    model.script = asking(Call("look_up", {"key": key}))

    def agent():
        return looking_up(client, [key], written)

    with again(agent, watched) as trial:
        trial.run(agent)
    if watched:
        trial.passed()
    else:
        trial.errored("replay" if key == 6 else "agent", "Give the tool to kensa_tools.watch")


def test_the_tools_of_a_benchmarks_own_user_are_answered_too(model, again):
    model.script = asking(Call("repay", {"order": 7, "amount": 9}))
    client = model.client()

    def harness():
        with outside_agent():
            tool_loop(client, "chat", run_tool=run_tool)
        return ask(client).choices[0].message.content

    with again(harness) as trial:
        trial.run(harness)
        assert trial.tools.names == []
    trial.passed()
    assert RAN == []


def test_a_recorded_failure_is_raised_again_as_its_own_class(again):
    def agent():
        try:
            reserve("lamp")
        except OutOfStock as error:
            return str(error)

    with again(agent) as trial:
        assert trial.run(agent) == "0 of lamp left"
    trial.passed()
    assert RAN == []


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_call_that_was_not_recorded_runs_only_outside_a_replay(model, again, is_cached):
    model.script = asking(Call("repay", {"order": 7, "amount": 9}))
    client = model.client()
    policy = {"on_miss": ALL_LIVE} if is_cached else {}
    with again(lambda: tool_loop(client, "chat", run_tool=run_tool), **policy) as trial:
        trial.run(lambda: tool_loop(client, "chat", run_tool=lambda *_: repay(7, 900)))
    if is_cached:
        trial.passed()
    else:
        assert isinstance(trial.error, ReplayError)
        trial.errored("replay", "repay was called with", "did not run")
    assert ["repay"] * is_cached == RAN


@pytest.mark.parametrize("name", ["launch_rocket", "transfer_to_savings"])
def test_a_tool_that_cannot_be_stopped_is_refused_before_the_agent_starts(model, again, name):
    model.script = asking(Call(name))
    client = model.client()
    with again(lambda: tool_loop(client, "chat", run_tool=run_tool)) as trial:
        trial.run(lambda: RAN.append("agent"))
    trial.errored("setup", f"cannot stop {name}")
    assert RAN == []


def test_a_tool_that_calls_a_model_is_not_passed_over_in_silence(model, again):
    model.script = asking(Call("consult"))
    client = model.client()
    with again(
        agent := lambda: tool_loop(client, "chat", run_tool=lambda *_: consult(client))
    ) as t:
        t.run(agent)
    t.errored("setup", "consult called a model")


class Invoice(pydantic.BaseModel):
    invoice_id: int = pydantic.Field(alias="invoiceId")


@record_tool_call
def aliased() -> Invoice:
    return Invoice(invoiceId=1)


@record_tool_call
def streamed() -> Iterator[Order]:
    yield Order(1)


@record_tool_call
def undeclared():
    return [Order(1)]


@record_tool_call
def misdeclared() -> Order:
    return {"error": "none found"}


@record_tool_call
def completed():
    return subprocess.CompletedProcess([], 0, "out")


@record_tool_call
def lazy() -> Iterator[str]:
    return iter(["a"])


@record_tool_call
def build():
    raise subprocess.CalledProcessError(3, "make")


def failure_of_build(read):
    try:
        build()
    except subprocess.CalledProcessError as error:
        return read(error)


@pytest.mark.parametrize(
    "agent",
    [
        lambda: aliased().invoice_id,
        lambda: [each.total for each in streamed()],
        lambda: undeclared()[0].total,
        lambda: misdeclared()["error"],
        lambda: failure_of_build(lambda error: [str(error), hasattr(error, "response")]),
    ],
)
def test_a_recorded_object_is_rebuilt(again, agent):
    expected = agent()
    with again(agent) as trial:
        assert trial.run(agent) == expected
    trial.passed()


@pytest.mark.parametrize(
    ("name", "agent"),
    [
        ("completed", lambda: completed().stdout),
        ("lazy", lambda: list(lazy())),
        ("build", lambda: failure_of_build(lambda error: error.returncode)),
    ],
)
def test_what_cannot_be_rebuilt_is_no_error_of_the_agents(again, name, agent):
    with again(agent) as trial:
        trial.run(agent)
    trial.errored("replay", "cannot rebuild", f"that {name} gave")


def test_a_watched_tool_that_ran_in_a_child_is_refused(again, tmp_path, monkeypatch):
    (tmp_path / "child_tools.py").write_text("def search(query): return query")
    monkeypatch.syspath_prepend(tmp_path)
    command = [sys.executable, "-c", "import child_tools; child_tools.search('a')"]

    def agent():
        RAN.append("agent")
        return subprocess.run(command, cwd=tmp_path, check=True).returncode

    with again(agent, watched="child_tools:search") as trial:
        trial.run(agent)
    del sys.modules["child_tools"]
    trial.errored("setup", "cannot answer search", "child process")
    assert RAN == []
