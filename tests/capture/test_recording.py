import asyncio
import inspect

import pytest

from kensa import record_span, record_tool_call
from trials import Trial


class RunContext:
    pass


class Shop:
    @record_tool_call("plain")
    def plain(self, context, order, **options):
        return order


@record_tool_call
async def coroutine(order):
    return order


@record_tool_call("generator")
def generator(order):
    try:
        yield (yield order)
    except KeyError:
        yield "caught"
    return "end"


@record_tool_call("async_generator")
async def async_generator(order):
    yield (yield order)


def agent():
    async def in_loop():
        pieces = async_generator(4)
        sent = [await anext(pieces), await pieces.asend("b"), await anext(pieces, None)]
        return await coroutine(2), sent

    pieces = generator(3)
    said = [
        Shop().plain(RunContext(), 1, fast=True),
        next(pieces),
        pieces.send("a"),
        pieces.throw(KeyError()),
    ]
    with record_span("the consumer's"), pytest.raises(StopIteration, match="end"):
        next(pieces)
    return said, asyncio.run(in_loop())


def test_each_kind_of_function_behaves_the_same_in_and_out_of_a_trial():
    expected = ([1, 3, "a", "caught"], (2, [4, "b", None]))
    assert agent() == expected
    with Trial() as trial:
        assert trial.run(agent) == expected
        assert [(call.name, call.arguments, call.result) for call in trial.tools.calls] == [
            ("plain", {"order": 1, "fast": True}, 1),
            ("generator", {"order": 3}, [3, "a", "caught"]),
            ("async_generator", {"order": 4}, [4, "b"]),
            ("coroutine", {"order": 2}, 2),
        ]
        assert {span.parent_id for span in trial.trace.spans} == {None}
    trial.passed()
    assert inspect.iscoroutinefunction(coroutine)
    assert list(inspect.signature(generator).parameters) == ["order"]


def test_helpers_take_any_value_and_let_errors_through():
    class Hostile:
        def __str__(self):
            raise RuntimeError

    def agent():
        cart = ["shoes"]
        with record_tool_call("odd", arguments={"cart": cart, "x": Hostile()}) as call:
            cart.append(cart)
            call.set_result(None)
        with pytest.raises(KeyError), record_tool_call("failing"):
            raise KeyError

    with Trial() as trial:
        trial.run(agent)
        assert trial.tools.called("odd", arguments={"cart": ["shoes"]}, result=None)
        assert trial.tools.called("failing", status="error")
    trial.passed()
