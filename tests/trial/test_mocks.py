"""What kensa_tools.mock answers, to an agent that took its references at import."""

import asyncio
import functools
import inspect
import traceback

import pytest

from every_kind_of_tool import agent, shop
from trials import APIS, Trial

__all__ = ["shop"]


@pytest.mark.parametrize("api", APIS)
def test_a_mocked_call_is_in_the_trace_once_under_the_models_name(model, shop, api):
    before = inspect.signature(shop.lookup), inspect.getsource(shop.lookup), shop.lookup.__code__
    with Trial() as trial:
        trial.open.tools.mock("lookup", returns={"total": 5})
        trial.open.tools.watch(shop.give_back)
        assert (inspect.signature(shop.lookup), inspect.getsource(shop.lookup)) == before[:2]
        trial.run(agent(model, shop, api))
        assert [(c.name, c.arguments, c.result, c.mocked) for c in trial.tools.calls] == [
            ("lookup", {"order": 7}, {"total": 5}, True),
            ("refund", {"order": 7, "amount": 29}, {"refunded": 29}, False),
        ]
    trial.passed()
    assert [step.name for step in trial.evidence.steps if step.mocked] == ["lookup"]
    assert shop.ran == ["refund"]
    assert shop.lookup.__code__ is before[2]


def test_mocks_queue_and_then_the_real_function_runs(shop):
    with Trial() as trial:
        trial.open.tools.mock("lookup", raises=TimeoutError, times=1)
        trial.open.tools.mock("mock_shop:lookup", returns=[1], times=2)
        with pytest.raises(TimeoutError):
            trial.run(lambda: shop.lookup(1))
        trial.run(lambda: shop.lookup(1)).append("changed by the agent")
        assert trial.run(lambda: [shop.lookup(1), shop.lookup(1)]) == [[1], {"total": 29}]
        outcomes = [(call.status, call.mocked) for call in trial.tools.calls]
        assert outcomes == [("error", True), ("ok", True), ("ok", True), ("ok", False)]
    trial.passed()


def test_a_suites_mock_does_not_hide_a_tests_own(shop):
    with Trial() as trial:
        trial.open.tools.mock("lookup", returns="suite")
        trial.open.tools.mock("lookup", returns="once", times=1)
        trial.open.tools.mock("lookup", returns="ninth", when={"order": 9})
        assert [shop.lookup(n) for n in (1, 9, 1)] == ["once", "ninth", "suite"]
    trial.passed()


def test_every_kind_of_function(shop):
    async def listed(items):
        return [each async for each in items]

    send, real_rate = shop.Mailer().send, shop.rate("EUR")
    with Trial() as trial:
        mock = trial.open.tools.mock
        mock("close_account", returns="kept")
        mock("send", calls=lambda to, body: f"{to}:{body}", times=1)
        mock(send, calls=lambda **given: given, times=1)
        mock("fetch", calls=lambda address: asyncio.sleep(0, address))
        mock("pages", returns=["a", "b"])
        mock(functools.partial(shop.ticks, 1), returns="tick")
        mock("rate", returns=2.0)
        mock("greet", calls=lambda name: shop.early(name).upper())

        def use():
            assert shop.close(1) == "kept"
            assert send("ann", "hi") == "ann:hi"
            assert send("ann", "hi", "bo", x=1) == (
                {"to": "ann", "body": "hi", "cc": ("bo",), "urgent": False, "x": 1}
            )
            assert "Mailer object" in send("ann", "hi")
            assert inspect.iscoroutinefunction(shop.fetch)
            assert asyncio.run(shop.fetch("u")) == "u"
            assert list(shop.pages(9)) == ["a", "b"]
            assert asyncio.run(listed(shop.ticks(3))) == ["tick"]
            assert shop.rate("EUR") == 2.0
            assert (shop.early("ann"), shop.build("Hi ")("bo")) == ("HELLO ANN", "HELLO BO")
            return shop.build("Bye ")

        kept = trial.run(use)
        assert trial.tools.names == [
            *("close_account", "send", "send", "send", "fetch", "pages", "ticks", "rate"),
            *("greet", "greet"),
        ]
    trial.passed()
    assert (shop.ran, shop.rate("EUR"), kept("bo")) == (["send"], real_rate, "Bye bo")
    with Trial() as trial:
        trial.open.tools.mock("greet", returns="again")
        assert kept("bo") == "again"
    trial.passed()


def test_a_traceback_does_not_quote_the_body_that_did_not_run(shop):
    with Trial() as trial:
        trial.open.tools.mock("give_back", raises=TimeoutError)
        shop.give_back(1, 29)
    lines = "".join(traceback.format_exception(trial.error)).splitlines()
    at = next(n for n, line in enumerate(lines) if "mock_shop.py" in line)
    assert lines[at + 1].strip() == "def give_back(order, amount):"
    assert "^" not in lines[at + 2]
