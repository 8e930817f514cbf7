"""Nothing that Kensa concludes rests on a clock that the test can replace."""

import contextlib
import itertools

import freezegun
import pytest
import time_machine

from kensa import record_tool_call
from projects import statuses
from scripted_model import Reply
from trials import Trial, ask, in_turn

# freezegun reads each attribute of every loaded module, and these import more when it does.
freezegun.configure(extend_ignore_list=["langfuse", "openai", "anthropic"])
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


def test_a_clock_frozen_from_the_first_import(project):
    project.write("conftest.py", "import freezegun\nfreezegun.freeze_time('2001-01-01').start()")
    project.evals("""
        import subprocess, sys, threading

        def agent(case):
            if case.id == "hangs":
                threading.Event().wait()
            threading.Thread(target=threading.Event().wait, daemon=True).start()
            with record_tool_call("first"):
                pass
            child = "import kensa\\nwith kensa.record_tool_call('child'): pass"
            subprocess.run([sys.executable, "-c", child], check=True)
            with record_tool_call("last"):
                pass

        @cases("ordered")
        def test_order(case, kensa_run, kensa_trace):
            case.run(kensa_run)
            assert kensa_trace.tools.names == ["first", "child", "last"]

        @cases("hangs")
        @pytest.mark.kensa(timeout_s=0.2)
        def test_hang(case, kensa_run):
            case.run(kensa_run)
    """)
    cases = project.evaluate().cases
    assert [statuses(case) for case in cases.values()] == [["pass"], ["timeout"]]
    assert cases["ordered"]["trials"][0]["wall_ms"] > 0
