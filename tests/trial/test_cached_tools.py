"""A cache in front of a watched or mocked tool answers calls that its function never sees."""

import functools

import pytest

from scripted_model import Call, Reply
from trials import Trial, in_turn, tool_loop

ASK = Call("table_columns", {"table": "orders"})
APART = [Reply(calls=[ASK]), Reply(calls=[ASK])]
TOGETHER = [Reply(calls=[ASK, ASK])]


def table_columns(table):
    return "id, total"


def memoised(function):
    """As cachetools made it before it used classes."""
    kept = {}

    @functools.wraps(function)
    def wrapper(table):
        return kept[table] if table in kept else kept.setdefault(table, function(table))

    wrapper.cache, wrapper.cache_clear = kept, kept.clear
    return wrapper


@pytest.fixture(params=[functools.lru_cache, memoised])
def cached(request, monkeypatch):
    monkeypatch.setitem(globals(), "table_columns", request.param(table_columns))


def run(trial, model, replies, run_tool=lambda name, given: table_columns(**given)):
    model.script = in_turn(*replies, Reply("Done."))
    trial.run(lambda: tool_loop(model.client(), "chat", run_tool=run_tool))


@pytest.mark.parametrize("replies", [APART, TOGETHER])
@pytest.mark.parametrize("is_mocked", [False, True])
def test_a_cache_hit_is_a_call_that_went_well(model, cached, replies, is_mocked):
    with Trial() as trial:
        trial.open.tools.watch("table_columns")
        if is_mocked:
            trial.open.tools.mock("table_columns", returns="id")
        run(trial, model, replies)
        assert not trial.tools.matching(status="error")
        assert [(c.status, c.mocked) for c in trial.tools.calls] == [("ok", is_mocked)] * 2
        # A watch leaves the cache at work, so a stale answer is still given.
        assert is_mocked or sum(bool(c.span_ids) for c in trial.tools.calls) == 1
    trial.passed()


def test_a_cache_does_not_outlast_a_mocks_times(model, cached):
    with Trial() as trial:
        trial.open.tools.mock("table_columns", returns="id", times=1)
        run(trial, model, APART)
        assert [call.result for call in trial.tools.calls] == ["id", "id, total"]
    trial.passed()


@pytest.mark.parametrize(("table", "result"), [("orders", "id, total"), ("users", "id")])
def test_another_result_or_argument_is_no_cache_hit(model, cached, table, result):
    ways = iter([lambda: table_columns("orders"), lambda: result])
    with Trial() as trial:
        trial.open.tools.mock("table_columns", returns="id")
        second = Reply(calls=[Call("table_columns", {"table": table})])
        run(trial, model, [APART[0], second], lambda *_: next(ways)())
    trial.errored("trace", "table_columns is mocked", "the real tool may have run")
