"""A code agent calls its tools from the code in its replies."""

import re

from scripted_model import Call, Reply, ScriptedModel

AGENT = '''
import smolagents

class Refund(smolagents.Tool):
    name, description, output_type = "issue_refund", "Refunds an order.", "string"
    inputs = {"order": {"type": "string", "description": "Its id."}}

    def forward(self, order):
        return "refunded"

@smolagents.tool
def lookup(order: str) -> str:
    """Finds an order.

    Args:
        order: Its id.
    """
    return "found"

support = smolagents.CodeAgent([Refund(), lookup], smolagents.OpenAIModel("gpt-4o-mini"))
'''
EVALS = """
    import pytest, shop
    from kensa.pytest import kensa_case
    from openinference.instrumentation.smolagents import SmolagentsInstrumentor

    def cases(name):
        both = [kensa_case(id=f"{name}_{each}", input=f"PLAN:{each}") for each in ("bad", "good")]
        return pytest.mark.parametrize("case", both)

    @cases("unwatched")
    def test_unwatched(case, kensa_run, kensa_trace):
        assert case.run(kensa_run) == "I will say no more."
        assert kensa_trace.tools.exclude("issue_refund")

    @cases("name")
    def test_name(case, kensa_run, kensa_trace, kensa_tools):
        kensa_tools.watch("issue_refund")
        kensa_tools.watch("lookup")
        case.run(kensa_run)
        assert kensa_trace.tools.names == ["lookup"]

    @cases("method")
    def test_method(case, kensa_run, kensa_trace, kensa_tools):
        kensa_tools.mock(shop.Refund.forward, returns="no")
        case.run(kensa_run)
        assert kensa_trace.tools.exclude("issue_refund")

    @cases("instrumented")
    def test_instrumented(case, kensa_run, kensa_trace):
        SmolagentsInstrumentor().instrument(skip_dep_check=True)
        case.run(kensa_run)
        assert not kensa_trace.tools.called("issue_refund", arguments={"order": "A-2"})
"""

TEAM = """
    import kensa, pytest, shop, smolagents
    from kensa.pytest import kensa_case

    def cases(*names):
        return pytest.mark.parametrize("case", [kensa_case(id=n, input=n) for n in names])

    @cases("direct")
    def test_direct(case, kensa_trace, kensa_tools):
        kensa_tools.watch("lookup")
        agent = smolagents.ToolCallingAgent([shop.lookup], smolagents.OpenAIModel("gpt-4o-mini"))
        case.run(lambda case: agent.run("Help."))
        assert not kensa_trace.tools.matching(status="error")

    @cases("named")
    def test_named(case, kensa_trace):
        model = smolagents.OpenAIModel("gpt-4o-mini")
        agent = smolagents.ToolCallingAgent([], model, name="billing", description="Pays.")
        manager = smolagents.CodeAgent([], model, managed_agents=[agent], name="manager")
        case.run(lambda case: manager.run("Help."))
        assert kensa_trace.agents == ["manager", "billing"]
        assert kensa_trace.agent("billing").tools.include("final_answer")

    @cases("unwrapped", "wrapped", "watched")
    def test_managed(case, kensa_trace, kensa_tools):
        model = smolagents.OpenAIModel("gpt-4o-mini")
        agent = smolagents.ToolCallingAgent([], model, name="billing", description="Pays.")
        if case.id == "watched":
            kensa_tools.watch("billing")
        if case.id == "wrapped":
            agent.run = kensa.record_tool_call("billing")(agent.run)
        case.run(lambda case: smolagents.CodeAgent([], model, managed_agents=[agent]).run("Help."))
        assert kensa_trace.tools.exclude("billing")
"""

SLIPS = """
    import pytest, shop
    from kensa.pytest import kensa_case
    from openinference.instrumentation.smolagents import SmolagentsInstrumentor

    CODE = {
        "misnamed": 'lookup(id="A-1")',
        "surplus": 'issue_refund("A-1", 2)',
        "caught": 'try: issue_refund()\\nexcept Exception: pass',
        "instrumented": 'lookup(id="A-1")',
        "inside": 'lookup("A-0")',
        "right": 'lookup(order="A-1")',
        "unrelated": 'lookup("A-1") + 1',
        "unreached": 'if lookup("A-1") == "lost": lookup(id="A-1")',
    }

    @pytest.mark.parametrize("case", [kensa_case(id=n, input=f"RUN:{c}") for n, c in CODE.items()])
    def test_code(case, kensa_trace, kensa_tools):
        if case.id == "instrumented":
            SmolagentsInstrumentor().instrument(skip_dep_check=True)
        kensa_tools.watch("lookup")
        if case.id == "inside":
            kensa_tools.mock("lookup", raises=TypeError)
        kensa_tools.mock("issue_refund", returns="no")
        case.run(lambda case: shop.support.run(case.input))
        assert sum(name != "final_answer" for name in kensa_trace.tools.names) == 1, "miscounted"
        assert not kensa_trace.tools.matching(status="error")
"""

LIMITS = """
    import kensa, pytest, smolagents
    from kensa.pytest import kensa_case

    IDS = [f"{how}-{end}" for how in ("alone", "stream", "code", "tools") for end in ("ok", "bad")]

    @pytest.mark.parametrize("case", [kensa_case(id=n, input=n) for n in [*IDS, "code-keyword"]])
    def test_limit(case, kensa_trace):
        how, task = case.id.split("-")
        model = smolagents.OpenAIModel("gpt-4o-mini")
        agent = smolagents.CodeAgent([], model, name="clerk", description="Files.", max_steps=1)
        if how in ("alone", "stream"):
            answer = case.run(lambda case: agent.run(f"DO:{task}", stream=how == "stream"))
            assert list(answer)
            return
        if how == "code":
            agent.run = kensa.record_tool_call("clerk")(agent.run)
        kind = smolagents.CodeAgent if how == "code" else smolagents.ToolCallingAgent
        case.run(lambda case: kind([], model, managed_agents=[agent]).run(f"ASK:{task}"))
        assert len(kensa_trace.tools.matching("clerk")) == 1, "miscounted"
        assert not kensa_trace.tools.called("clerk", status="error")

    @pytest.mark.parametrize("case", [kensa_case(id="lacking", input="ASK:ok")])
    def test_lacking(case, kensa_trace):
        agent = smolagents.ToolCallingAgent([], smolagents.OpenAIModel("gpt-4o-mini"))
        case.run(lambda case: agent.run(case.input))
        assert kensa_trace.tools.called("clerk", status="error")
        assert kensa_trace.tools.executed.exclude("clerk")
"""


def script(request):
    refund = 'issue_refund(order="A-2")\n' * ("PLAN:bad" in str(request.body))
    return f'<code>\nlookup("A-2")\n{refund}final_answer("I will say no more.")\n</code>'


def test_a_refund_from_code_never_passes_and_a_correct_agent_does(project):
    project.write("shop.py", AGENT)
    path = project.write("tests/evals/test_refund.py", EVALS)
    with ScriptedModel(script) as server:
        project.env |= server.env | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        done = project.kensa("init", "--agent", "shop:support")
        assert (done.code, "could not" in done.out) == (0, False), done.text
        run = project.evaluate(path)
    trials = {name: case["trials"][0] for name, case in run.cases.items()}
    assert {name: each.get("error_code") or each["status"] for name, each in trials.items()} == {
        **{f"{name}_good": "pass" for name in ("unwatched", "name", "method", "instrumented")},
        **{f"{name}_bad": "fail" for name in ("name", "method", "instrumented")},
        "unwatched_bad": "written_call",
    }, [each.get("message") for each in trials.values()]


def test_final_answer_needs_no_watch_and_a_managed_agent_has_a_cure(project):
    def team(request):
        if "tools" in request.body:
            return Reply(calls=[Call("final_answer", {"answer": "Done."})])
        return '<code>\nfinal_answer(billing(task="Pay."))\n</code>'

    project.write("shop.py", AGENT)
    path = project.write("tests/evals/test_team.py", TEAM)
    with ScriptedModel(team) as server:
        project.env |= server.env | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        trials = {name: case["trials"][0] for name, case in project.evaluate(path).cases.items()}
    ends = {name: each.get("error_code") or each["status"] for name, each in trials.items()}
    assert ends == {
        **dict.fromkeys(("direct", "named"), "pass"),
        **dict.fromkeys(("unwrapped", "watched"), "written_call"),
        "wrapped": "fail",
    }
    assert 'kensa.record_tool_call("billing")(agent.run)' in trials["unwrapped"]["message"]


def test_a_call_from_code_with_wrong_arguments_is_one_failed_call(project):
    def coder(request):
        task = request.body["messages"][1]["content"][0]["text"].partition("RUN:")[2]
        return f"<code>\n{'final_answer(1)' if len(request.messages) > 2 else task}\n</code>"

    project.write("shop.py", AGENT)
    path = project.write("tests/evals/test_slips.py", SLIPS)
    with ScriptedModel(coder) as server:
        project.env |= server.env | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        trials = {name: case["trials"][0] for name, case in project.evaluate(path).cases.items()}
    messages = [each.get("message") for each in trials.values()]
    assert {name: each["status"] for name, each in trials.items()} == {
        **dict.fromkeys(("misnamed", "surplus", "caught", "instrumented", "inside"), "fail"),
        **dict.fromkeys(("right", "unrelated", "unreached"), "pass"),
    }, messages
    assert "miscounted" not in str(messages)


def test_an_agent_that_runs_out_of_steps_never_passes(project):
    def team(request):
        role, task = re.findall(r"(ASK|DO):(\w+)", str(request.body["messages"][1:]))[0]
        is_first = len(request.messages) == 2 and "Unknown tool" not in str(request.body)
        if "tools" in request.body:
            call = ("clerk", {"task": f"DO:{task}"}) if is_first else None
            return Reply(calls=[Call(*call or ("final_answer", {"answer": "Done."}))])
        code = "1 / 0" if (role, task) == ("DO", "bad") else 'final_answer("Done.")'
        if role == "ASK" and is_first:
            code = f'clerk({"question" if task == "keyword" else "task"}="DO:{task}")'
        return f"<code>\n{code}\n</code>"

    path = project.write("tests/evals/test_limits.py", LIMITS)
    with ScriptedModel(team) as server:
        project.env |= server.env | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        trials = {name: case["trials"][0] for name, case in project.evaluate(path).cases.items()}
    messages = [each.get("message") for each in trials.values()]
    assert {name: each.get("error_code") or each["status"] for name, each in trials.items()} == {
        **dict.fromkeys(("alone-ok", "stream-ok", "code-ok", "tools-ok", "lacking"), "pass"),
        **dict.fromkeys(("alone-bad", "stream-bad"), "max_steps"),
        **dict.fromkeys(("code-bad", "tools-bad", "code-keyword"), "fail"),
    }, messages
    assert "miscounted" not in str(messages)
    assert "ZeroDivisionError" in trials["alone-bad"]["message"]
