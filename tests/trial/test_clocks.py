"""Nothing that Kensa concludes rests on a clock that the test can replace."""

import contextlib
import itertools

import freezegun
import pytest
import time_machine

from kensa import record_tool_call
from scripted_model import Reply
from trials import Trial, ask, in_turn

CLOCKS = {
    "frozen": lambda year: freezegun.freeze_time(f"{year}-01-01"),
    "ticking": lambda year: freezegun.freeze_time(f"{year}-01-01", tick=True),
    "machine": lambda year: time_machine.travel((year - 1970) * 31_536_000.0, tick=False),
}


@pytest.fixture(params=itertools.product(CLOCKS, [2001, 2099]), ids=str)
def clock(request):
    name, year = request.param
    return lambda: CLOCKS[name](year)


def test_order_and_duration(clock):
    def agent():
        with record_tool_call("first"):
            pass
        with clock():
            for name in ("second", "third"):
                with record_tool_call(name):
                    pass
        with record_tool_call("last"):
            pass

    with Trial() as trial:
        trial.run(agent)
        assert trial.tools.names == ["first", "second", "third", "last"]
        assert 0 < trial.trace.duration_ms < 240_000
    trial.passed()


def test_a_swallowed_failure(model, clock):
    def agent():
        ask(client)
        with clock(), contextlib.suppress(Exception):
            ask(client)

    client = model.client()
    model.script = in_turn(Reply("Hi."), Reply(status=500))
    with Trial() as trial:
        trial.run(agent)
    trial.errored("provider", "answered anyway")
