"""mock and watch, on generators and on functions that a decorator has hidden."""

import ast
import asyncio
import contextlib
import sys

import pytest

from kensa import record_tool_call
from kensa.core.errors import UsageError
from trials import Trial

SHOP = """
import asyncio, sys, click
from kensa import record_tool_call

ran = []

def logged(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

@logged
def refund(order, amount):
    ran.append("refund")

@logged
def lookup(order):
    ran.append("lookup")

class Desk:
    @logged
    def repay(self, order, amount): ...

renamed = logged(lambda order, amount: None)

@record_tool_call("stated")
@logged
def stated(order, amount): ...

@click.command()
@click.argument("table")
@click.pass_context
def wipe(context, table):
    ran.append("wipe")

@lambda function: setattr(click, "registered", function)
def purge():
    ran.append("purge")

if __name__ == "__main__":
    def erase(): ...

async def session():
    try:
        ran.append((yield 1))
        yield 2
    except KeyError:
        yield "rollback"
    finally:
        await asyncio.sleep(0)
        ran.append("closed")

def cursor():
    try:
        ran.append((yield 1))
        yield 2
    except KeyError:
        yield "rollback"
    finally:
        ran.append("closed")

async def other_session():
    yield
"""


@pytest.fixture
def shop(tmp_path, monkeypatch):
    (tmp_path / "wrapped_shop.py").write_text(SHOP)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("click.registered", None, raising=False)
    # What other tests have loaded is no part of this project.
    monkeypatch.setattr(
        "kensa.trial.tool_objects.is_own_file", lambda file: file.startswith(str(tmp_path))
    )
    yield __import__("wrapped_shop")
    del sys.modules["wrapped_shop"]


@pytest.mark.parametrize("how", ["watch", "record", "mock"])
def test_a_generator_gets_what_is_sent_and_thrown_and_is_closed(shop, how, caplog):
    session, cursor, left_open = shop.session, shop.cursor, []

    async def use():
        async with contextlib.aclosing(session()) as items:
            got = [await anext(items), await items.asend("sent"), await items.athrow(KeyError())]
        assert shop.ran == ["sent", "closed"]
        with contextlib.closing(cursor()) as rows:
            assert [next(rows), rows.send("sent"), rows.throw(KeyError())] == got
        left_open.append(session())
        await anext(left_open[0])
        return got

    with Trial() as trial:
        if how == "record":
            session, cursor = record_tool_call(session), record_tool_call(cursor)
        elif how == "mock":
            trial.open.tools.mock(session := shop.other_session, calls=shop.session)
        else:
            trial.open.tools.watch(session)
            trial.open.tools.watch(cursor)
        assert trial.run(lambda: asyncio.run(use())) == [1, 2, "rollback"]
    trial.passed()
    assert shop.ran == ["sent", "closed", "sent", "closed", "closed"]
    assert not caplog.records


@pytest.mark.parametrize("by_path", [True, False])
def test_a_function_under_a_bare_wrapper_is_recorded_with_its_own_arguments(shop, by_path):
    with Trial() as trial:
        trial.open.tools.watch("wrapped_shop:refund" if by_path else shop.refund)
        trial.open.tools.watch("wrapped_shop:Desk.repay" if by_path else shop.Desk().repay)
        trial.run(lambda: [shop.lookup("A"), shop.refund("A", 999), shop.Desk().repay("B", 5)])
        assert [(call.name, call.arguments) for call in trial.tools.calls] == [
            ("refund", {"order": "A", "amount": 999}),
            ("repay", {"order": "B", "amount": 5}),
        ]
    trial.passed()


@pytest.mark.parametrize("name", ["renamed", "stated"])
def test_an_argument_whose_name_a_wrapper_hides_is_not_taken_for_absent(shop, name):
    with Trial() as trial:
        if name == "renamed":
            trial.open.tools.watch(shop.renamed, name=name)
        trial.run(lambda: getattr(shop, name)("A", 999))
        assert not trial.tools.called(name, arguments={"amount": lambda n: n > 100})
    trial.errored("trace", "arguments' names")


@pytest.mark.parametrize("given", ["wipe", "wrapped_shop:wipe", None])
def test_a_function_that_a_library_has_taken_is_mocked(shop, given):
    with Trial() as trial:
        trial.open.tools.mock(given or shop.wipe, returns="held")
        trial.open.tools.mock("purge", returns="held")
        purge = shop.click.registered
        results = trial.run(lambda: [shop.wipe(["users"], standalone_mode=False), purge()])
        assert (results, trial.tools.names) == (["held", "held"], ["wipe", "purge"])
    trial.passed()
    assert shop.ran == []


def test_a_function_that_cannot_be_reached_is_refused_at_once(shop, monkeypatch):
    monkeypatch.delitem(sys.modules, "mcp", raising=False)
    with Trial() as trial:
        with pytest.raises(UsageError, match="has a `def erase`"):
            trial.open.tools.mock("erase")
        trial.run(lambda: "Done.")
    trial.passed()


def test_a_link_that_another_tool_left_on_a_shared_syntax_node_is_not_followed(monkeypatch):
    def lookup(order):
        return order

    shared = ast.parse("x").body[0].value.ctx
    monkeypatch.setattr(shared, "parent", shared, raising=False)
    with Trial() as trial:
        trial.open.tools.watch(lookup)
        assert trial.run(lambda: lookup(7)) == 7
    trial.passed()
