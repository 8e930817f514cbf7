"""A suite with a case for each row of the verdict table, and each kind of error."""

SUITE = """
    def agent(case):
        if case.id == "agent_raises":
            raise KeyError("no such order")
        with record_tool_call("lookup"):
            return case.input

    @pytest.mark.kensa(trials=3)
    @cases("passes", "fails", "flaky", "skipped", "part_skipped", "test_raises", "agent_raises")
    def test_rows(case, kensa_run, kensa_trace, trial):
        case.run(kensa_run)
        if case.id == "skipped" or (case.id == "part_skipped" and trial == 1):
            pytest.skip("not today")
        if case.id == "test_raises" and trial == 2:
            {}["missing"]
        assert kensa_trace.tools.include("lookup")
        assert case.id != "fails" and (case.id, trial) != ("flaky", 2)

    @pytest.mark.kensa(trials=3, min_pass_rate=0.6)
    def test_tolerated(trial):
        assert trial != 2

    @pytest.mark.kensa(trials=2)
    @pytest.mark.xfail(reason="known")
    def test_xfail():
        assert False

    @pytest.fixture
    def bad_setup():
        raise OSError("no database")

    @pytest.fixture
    def bad_teardown():
        yield
        raise OSError("no database")

    @cases("setup")
    def test_setup(case, bad_setup): pass

    @cases("teardown")
    def test_teardown(case, bad_teardown): pass

    @cases("no_evidence")
    def test_trace(case, kensa_trace):
        try:
            kensa_trace.tools.exclude("refund")
        except Exception:
            pass

    @cases("async_eval")
    async def test_async(case):
        async def harness(case):
            return "awaited"
        assert await case.run(harness) == "awaited"

    @pytest.mark.kensa(trials=2)
    @pytest.mark.parametrize("case", [kensa_case(id="mutates", input=[])])
    def test_mutation(case):
        case.input.append(1)
        assert case.input == [1]

    @pytest.mark.kensa(timeout_s=0.3)
    def test_hangs():
        time.sleep(600)
"""

EXPECTED = {
    "passes": ("pass", False, ["pass"] * 3),
    "fails": ("fail", True, ["fail"] * 3),
    "flaky": ("flaky", True, ["pass", "fail", "pass"]),
    "skipped": ("skipped", False, ["skip"] * 3),
    "part_skipped": ("partial", False, ["skip", "pass", "pass"]),
    "test_raises": ("error", True, ["pass", "test", "pass"]),
    "agent_raises": ("error", True, ["agent"] * 3),
    "test_tolerated": ("flaky", False, ["pass", "fail", "pass"]),
    "test_xfail": ("skipped", False, ["skip"] * 2),
    "setup": ("error", True, ["setup"]),
    "teardown": ("error", True, ["teardown"]),
    "no_evidence": ("error", True, ["trace"]),
    "async_eval": ("pass", False, ["pass"]),
    "mutates": ("pass", False, ["pass"] * 2),
    "test_hangs": ("error", True, ["timeout"]),
}
