import asyncio
import contextlib
import contextvars
import http.client
import json
import platform
import queue
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from kensa import record_llm_call, record_tool_call
from kensa.capture import patches
from kensa.capture.roles import acting_as
from kensa.trial import background_work
from kensa.trial.harness import run_to_completion
from scripted_model import Reply
from trials import CASE, Trial, ask


def use(name="refund"):
    with record_tool_call(name):
        pass


def in_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def connect(model):
    socket.create_connection(("127.0.0.1", int(model.url.rpartition(":")[2]))).close()


@pytest.fixture
def worker():
    """A thread that was started before any trial, as a fixture or an import would."""
    jobs = queue.Queue()

    def serve():
        for job in iter(jobs.get, None):
            job()
            jobs.task_done()

    threading.Thread(target=serve).start()
    yield lambda job: (jobs.put(job), jobs.join())
    jobs.put(None)


def test_tools_are_seen_in_any_thread_task_or_context(worker):
    async def tasks():
        await asyncio.gather(asyncio.to_thread(use, "to_thread"))

    def agent():
        in_thread(lambda: use("thread"))
        pool.submit(use, "pool").result()
        worker(lambda: use("worker"))
        contextvars.Context().run(use, "new context")
        asyncio.run(tasks())
        with acting_as("judge"):
            in_thread(use)
            pool.submit(use).result()

    with ThreadPoolExecutor(1) as pool, Trial() as trial:
        use("a fixture's")
        trial.run(agent)
        use("the test's")
        in_thread(use)
        pool.submit(use).result()
        assert trial.tools.names == ["thread", "pool", "worker", "new context", "to_thread"]
    trial.passed()


async def _later(go):
    await asyncio.sleep(0)
    while not go.is_set():
        await asyncio.sleep(0.001)
    use()


@pytest.mark.parametrize("how", ["thread", "daemon", "pool", "task"])
def test_work_that_outlives_the_run_voids_a_check_that_had_passed(how, monkeypatch):
    monkeypatch.setattr(background_work, "GRACE_S", 30)
    monkeypatch.setattr(background_work, "SERVICE_GRACE_S", 30)
    go, held = threading.Event(), []

    def refund_later():
        go.wait()
        time.sleep(0.02)
        use()

    async def agent(case):
        use("lookup")
        if how == "task":
            held.append(asyncio.create_task(_later(go)))
        elif how == "pool":
            pool.submit(refund_later)
        else:
            threading.Thread(target=refund_later, daemon=how == "daemon").start()

    with ThreadPoolExecutor(1) as pool, Trial() as trial:
        CASE.run(agent)
        try:
            assert trial.tools.exclude("refund")
        finally:
            go.set()
    assert trial.error is None
    trial.errored("trace", "refund", "after case.run had returned")
    assert trial.evidence.tools is None


def test_an_old_workers_late_tool_is_a_hole(worker):
    with Trial() as trial:
        trial.run(lambda: use("lookup"))
        worker(use)
        trial.tools.exclude("refund")
    trial.errored("trace", "tool refund")


def test_a_thread_that_outlasts_the_grace_is_named(monkeypatch):
    monkeypatch.setattr(background_work, "GRACE_S", 0)
    stop = threading.Event()
    with Trial() as trial:
        trial.run(lambda: [use("lookup"), threading.Thread(target=stop.wait, name="slow").start()])
        assert trial.tools.exclude("refund")
    stop.set()
    trial.passed("'slow'")


def test_on_a_trace_with_holes_only_what_was_seen_can_be_answered():
    opened = record_tool_call("refund")
    with Trial() as trial:
        trial.run(opened.__enter__)
        assert trial.tools.include("refund") is True
        assert trial.tools.exclude("refund") is False
        assert trial.trace.incomplete
        assert (len(trial.trace.spans), trial.trace.known_cost_usd) == (1, 0)
        assert trial.trace.duration_ms > 0
    opened.__exit__(None, None, None)
    trial.passed()


@pytest.mark.parametrize(
    "read",
    [
        "tools.names",
        "tools.calls",
        "tools.include('a')",
        "tools.exclude('a')",
        "tools.order(['a'])",
        "tools.no_repeats()",
        "tools.called('a')",
        "tools.matching()",
        "tools.executed.names",
        *("cost_usd", "llm_turns", "input_tokens", "output_tokens"),
    ],
)
def test_an_empty_trace_is_zero_only_without_io(model, read):
    def trial_of(agent, **marker):
        with Trial(**marker) as trial:
            trial.run(agent)
            eval(f"trace.{read}", {"trace": trial.trace})
        return trial

    if read.startswith("tools"):
        trial_of(lambda: "Hello.").errored("trace", "The trace is empty")
    else:
        trial_of(lambda: "Hello.").passed("The trace is empty")
    trial_of(lambda: connect(model)).errored("trace", "connected to 127.0.0.1", "trust_trace")
    trial_of(lambda: connect(model), trust_trace=True).passed()


def test_a_database_beside_a_captured_call_leaves_the_trace_whole(model):
    with Trial() as trial:
        trial.run(lambda: [connect(model), ask(model.client())])
        assert not trial.trace.incomplete
    trial.passed()


@pytest.mark.parametrize(
    ("offered", "marker", "passes"),
    [([], {}, False), ([], {"trust_trace": True}, True), (["refund"], {}, True)],
)
def test_unexplained_io_is_a_hole_if_no_tool_shows_at_all(model, offered, marker, passes):
    tools = [{"type": "function", "function": {"name": name}} for name in offered]
    model.script = lambda request: Reply("Safe.")
    with Trial(**marker) as trial:
        trial.run(lambda: [ask(model.client(), tools=tools), connect(model)])
        assert trial.trace.llm_turns == 1
        assert trial.tools.exclude("refund")
    trial.passed() if passes else trial.errored("trace", "no tool at all", "trust_trace")


def test_a_model_call_and_an_sdks_look_at_the_system_are_explained(model):
    model.script = lambda request: Reply("Hello.")
    with Trial() as trial:
        trial.run(lambda: [platform._Processor.from_subprocess(), ask(model.client())])
        assert trial.tools.exclude("refund")
    trial.passed()


def test_a_patch_that_fails_leaves_a_hole_and_the_import_whole(tmp_path, monkeypatch):
    (tmp_path / "newer_library.py").write_text("VERSION = 9")
    monkeypatch.syspath_prepend(tmp_path)
    row = patches.Patch("newer_library", "Client.send", "transports.httpx:send")
    monkeypatch.setitem(patches.PATCHES, "capture", [*patches.PATCHES["capture"], row])
    with mock.patch.dict(patches.failed_patches), Trial() as trial:
        assert __import__("newer_library").VERSION == 9
        trial.run(lambda: use("lookup"))
        trial.tools.exclude("refund")
    trial.errored("trace", "newer_library", "has no attribute 'Client'")


def test_io_with_no_model_call_hides_turns_but_not_recorded_tools(model):
    with Trial() as trial:
        trial.run(lambda: [connect(model), use("lookup")])
        assert trial.tools.exclude("refund")
        assert trial.trace.llm_turns == 0
    trial.errored("trace", "llm_turns", "no model call was seen")


@pytest.mark.parametrize("route", ["host", "path"])
def test_a_model_reached_by_an_unread_route(model, route):
    def reach():
        if route == "host":
            return sys.audit("socket.getaddrinfo", "api.mistral.ai", 443, 0, 0, 0)
        with contextlib.closing(http.client.HTTPConnection(model.url[7:])) as connection:
            connection.request("POST", "/v1/chat/completions", json.dumps({"messages": []}))
            return connection.getresponse().read()

    def recorded():
        with record_llm_call(cost_usd=1):
            reach()

    model.script = lambda request: Reply("Hello.")
    with Trial() as trial:
        trial.run(lambda: [ask(model.client()), reach()])
        assert trial.trace.cost_usd < 1
    trial.errored("trace", "a route that Kensa cannot read")
    for trusted in (False, True):
        with Trial(trust_trace=trusted) as trial:
            trial.run(lambda: [use("lookup"), ask(model.client()), reach()])
            assert trial.tools.exclude("refund")
        trial.passed() if trusted else trial.errored("trace", "a route that Kensa cannot read")
    with Trial() as trial:
        trial.run(recorded)
        assert trial.trace.cost_usd == 1
    trial.passed()


def test_a_helper_that_is_never_entered():
    with Trial() as trial:
        trial.run(lambda: [use("lookup"), record_tool_call("refund")])
        trial.tools.exclude("refund")
    trial.errored("trace", "never entered")


def test_an_async_harness_in_either_kind_of_test():
    async def harness(case):
        use()
        return asyncio.get_running_loop()

    async def awaiting():
        return await CASE.run(harness)

    async def forgetting():
        assert CASE.run(harness)

    with Trial() as trial:
        assert CASE.run(harness) is CASE.run(harness) is not asyncio.run(awaiting())
        assert trial.tools.names == ["refund"] * 3
    trial.passed()
    with Trial() as trial:
        run_to_completion(forgetting())
    trial.errored("trace", "never awaited")


def generating():
    yield "One moment."
    use()


class Pieces:
    def __init__(self):
        self._pieces = generating()

    def __iter__(self):
        return self

    def __next__(self):
        return next(self._pieces)


class Streamed(Pieces):
    def __iter__(self):
        yield from self._pieces


@pytest.mark.parametrize("make", [generating, Pieces, Streamed])
def test_a_returned_iterator_counts_as_it_is_consumed(make):
    with Trial() as trial:
        made = make()
        for _ in trial.run(lambda: made):
            use("the test's own")
            assert trial.trace.incomplete
        assert trial.tools.names == ["refund"]
    trial.passed()
    with Trial() as trial:
        trial.run(make)
        trial.tools.exclude("refund")
    trial.errored("trace", "has not been consumed")


def test_work_deferred_in_other_shapes():
    class Reply:
        def __iter__(self):
            yield from generating()

    @contextlib.contextmanager
    def managed():
        yield generating()

    with Trial() as trial:
        list(trial.run(lambda: {"stream": generating()})["stream"])
        list(trial.run(Reply))
        with trial.run(managed) as stream:
            list(stream)
        assert list(trial.run(lambda: iter("ab"))) == ["a", "b"]
        assert trial.tools.names == ["refund"] * 3
    trial.passed()


def test_an_async_generators_background_task_is_the_agents():
    go = threading.Event()

    async def streaming(case):
        task = asyncio.create_task(_later(go))
        yield task

    async def test():
        async for task in CASE.run(streaming):
            use("the test's own")
            go.set()
            await task

    with Trial() as trial:
        asyncio.run(test())
        assert trial.tools.names == ["refund"]
    trial.passed()


def test_an_iterator_that_cannot_be_observed():
    with Trial() as trial:
        list(trial.run(lambda: map(str, generating())))
        trial.tools.exclude("refund")
    trial.errored("trace", "returned a map")
