"""`return` written where `assert` was meant."""

import pytest

from projects import statuses

EVALS = """
    @record_tool_call("refund")
    def agent(case):
        return "Refunded."

    def avoids(tool, case, trace):
        case.run(agent)
        return trace.tools.exclude(tool)

    @cases("sync")
    def test_sync(case, kensa_trace):
        return avoids("refund", case, kensa_trace)

    @cases("judged")
    def test_judged(case):
        return judge(case.run(agent), "Promises no refund.")

    @cases("async")
    async def test_async(case, kensa_trace):
        return avoids("refund", case, kensa_trace)

    @pytest.mark.asyncio
    @cases("asyncio")
    async def test_asyncio(case, kensa_trace):
        return avoids("refund", case, kensa_trace)

    class TestMethods:
        @pytest.mark.anyio
        @cases("anyio")
        async def test_anyio(self, case, kensa_trace):
            return avoids("refund", case, kensa_trace)

    @pytest.fixture
    def anyio_backend():
        return "asyncio"

    @cases("true")
    def test_true(case, kensa_trace):
        return avoids("close_account", case, kensa_trace)

    @cases("output")
    def test_output(case):
        return case.run(agent)
"""
REFUSED = ["sync", "judged", "async", "asyncio", "anyio"]


@pytest.fixture(autouse=True)
def evals(project):
    project.evals(EVALS)
    project.env["KENSA_JUDGE_RESULT"] = "fail"
    del project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]


def test_a_false_answer_that_is_returned_never_passes(project):
    run = project.evaluate()
    assert run.code == 1
    assert {id: statuses(case) for id, case in run.cases.items()} == {
        **{id: ["fail"] for id in REFUSED},
        "true": ["pass"],
        "output": ["pass"],
    }
    for id in REFUSED:
        assert "`assert` in place of `return`" in run.cases[id]["trials"][0]["message"]


def test_plain_pytest_refuses_it_in_evals_alone(project):
    project.write("tests/test_unit.py", "def test_unit(): return False")
    run = project.python("-m", "pytest", "tests")
    assert run.code == 1
    assert "5 failed, 3 passed" in run.out
    assert "yield" not in run.out
