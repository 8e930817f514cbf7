"""A mock that is wrong, or that the agent got past, is an error that the agent cannot swallow."""

import asyncio
import contextlib
import inspect
import os
import sys

import pytest

from every_kind_of_tool import agent, shop
from kensa.core.errors import UsageError
from projects import statuses
from trials import Trial, tool_loop

__all__ = ["shop"]


def test_a_call_that_fits_no_when_is_an_error_though_the_agent_swallows_it(model, shop):
    with Trial() as trial:
        trial.open.tools.mock("lookup", returns={}, when={"order": 8})
        trial.run(agent(model, shop))
    trial.errored("test", "fits none of its mocks", "'order': 7", "'order': 8")
    assert "lookup" not in shop.ran


def test_a_result_that_got_past_the_mock_is_a_trace_error(model, shop):
    with Trial() as trial:
        trial.open.tools.mock("lookup", returns={})
        trial.run(lambda: tool_loop(model.client(), "chat"))
    trial.errored("trace", "lookup is mocked", "the real tool may have run")


@pytest.mark.parametrize(
    ("tool", "options", "said"),
    [
        ("lookpu", {}, "The nearest are: lookup"),
        ("twin", {}, "any of 2 functions: mock_shop:Other.twin, mock_shop:twin"),
        ("mock_shop:nothing", {}, "Cannot find the tool"),
        (":", {}, "Cannot find the tool"),
        (os.getcwd, {}, "has no Python function"),
        ("lookup", {"returns": 1, "raises": OSError}, "one of returns, raises and calls"),
        ("lookup", {"raises": "timeout"}, "raises must be an exception"),
        ("lookup", {"raises": UnicodeDecodeError}, "needs arguments, so give raises an instance"),
        ("lookup", {"times": 0}, "times must be"),
        ("lookup", {"when": {"ordre": 1}}, "It has: order, verbose"),
        ("lookup", {"calls": asyncio.sleep}, "is not async"),
    ],
)
def test_a_slip_is_refused_before_the_agent_runs(shop, tool, options, said, monkeypatch):
    monkeypatch.delitem(sys.modules, "mcp", raising=False)  # With it, an unknown name would wait.
    with Trial() as trial, pytest.raises(UsageError, match=said):
        trial.open.tools.mock(tool, **options)
    trial.passed()


def test_a_broken_calls_function_is_not_taken_for_the_tools_failure(model, shop):
    with Trial() as trial:
        trial.open.tools.mock("lookup", calls=lambda a, b, c: None)
        trial.run(agent(model, shop))
    trial.errored("test", "does not take its arguments", "lookup(order, verbose)")


async def _asserts_async(value):
    assert value == 0


def _asserts_as_it_yields(value):
    assert value == 0
    yield


async def _asserts_as_it_yields_async(value):
    assert value == 0
    yield


@pytest.mark.parametrize(
    ("tool", "calls", "code"),
    [
        ("fetch", _asserts_async, "assertion_in_mock"),
        ("pages", _asserts_as_it_yields, "assertion_in_mock"),
        ("ticks", _asserts_as_it_yields_async, "assertion_in_mock"),
        ("lookup", lambda order: pytest.fail("never"), "assertion_in_mock"),
        ("lookup", lambda order: misspelt, "unfit_mock"),  # noqa: F821
        ("lookup", lambda order: {}[order], None),
    ],
)
def test_a_slip_in_calls_is_an_error_though_the_agent_swallows_it(shop, tool, calls, code):
    async def use():
        with contextlib.suppress(BaseException):
            result = getattr(shop, tool)(1)
            if inspect.isasyncgen(result):
                return [each async for each in result]
            return await result if inspect.isawaitable(result) else list(result)

    with Trial() as trial:
        trial.open.tools.mock(tool, calls=calls)
        trial.run(lambda: asyncio.run(use()))
    assert (trial.error, trial.fault and trial.fault.code) == (None, code)


def test_a_call_that_fits_no_mock_is_an_error_in_teardown_too(project):
    project.evals("""
        import contextlib

        def send(to): ...

        @pytest.fixture
        def outbox(kensa_tools):
            kensa_tools.mock(send, when={"to": "ann"})
            yield
            with contextlib.suppress(Exception):
                send("everyone")

        @cases("a")
        def test_it(case, outbox):
            case.run(lambda case: "queued")
    """)
    assert [statuses(case) for case in project.evaluate().cases.values()] == [["test"]]
    assert project.pytest().code == 1
