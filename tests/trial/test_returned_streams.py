"""A generator that the agent returns works as one, but `in` cannot miss a text in it."""

import asyncio
import inspect
import itertools
from collections.abc import Generator

import pytest

from kensa.core.errors import UsageError
from kensa.evals.answers import likeliest_answer
from trials import Trial


def streams(*tokens):
    yield from tokens


@pytest.mark.parametrize(
    "agent",
    [
        lambda: streams("sec", "ret"),
        lambda: streams("the secret is"),
        lambda: iter(["sec", "ret"]),
        lambda: map(str, ["sec", "ret"]),
        lambda: itertools.chain(["sec"], ["ret"]),
        lambda: asyncio.sleep(0, streams("sec", "ret")),
    ],
)
def test_a_text_is_not_looked_for_among_tokens(agent):
    with Trial() as trial:
        assert "secret" not in trial.run(agent)
    assert isinstance(trial.error, UsageError)
    assert '"".join(stream)' in str(trial.error)


@pytest.mark.parametrize(("tokens", "status"), [(["sec", "ret"], "fail"), (["No", "."], "pass")])
def test_the_joined_text_is_searched(tokens, status):
    with Trial() as trial:
        assert "secret" not in "".join(trial.run(lambda: streams(*tokens)))
    assert trial.outcome.status == status


def test_a_whole_item_is_found_and_other_values_are_compared():
    with Trial() as trial:
        assert "done" in (events := trial.run(lambda: streams("start", "done", "end")))
        assert list(events) == ["end"]
        assert None not in trial.run(lambda: streams("start", "done"))
    trial.passed()


def test_it_is_still_a_generator():
    def echoes():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"
        return "over"

    def delegates(stream):
        yield (yield from stream)

    with Trial() as trial:
        stream = trial.run(echoes)
        assert inspect.isgenerator(stream)
        assert isinstance(stream, Generator)
        with pytest.raises(UsageError, match="cannot read the generator"):
            likeliest_answer(stream)
        assert [next(stream), stream.send("hi"), stream.throw(KeyError())] == [
            "ready",
            "hi",
            "caught",
        ]
        stream.close()
        outer = delegates(trial.run(echoes))
        assert [next(outer), outer.send("hi"), next(outer)] == ["ready", "hi", "over"]
    trial.passed()


def test_other_streams_are_handed_back_as_they_are():
    class Events:
        def __iter__(self):
            return self

        def __next__(self):
            raise StopIteration

    async def ticks():
        yield "tick"

    async def read(stream):
        return [each async for each in stream]

    events, later = Events(), ticks()
    with Trial() as trial:
        assert trial.run(lambda: events) is events
        assert trial.run(lambda: later) is later
        assert (list(events), asyncio.run(read(later))) == ([], ["tick"])
    trial.passed()
