"""An unedited DSPy agent, on the HTTP client that DSPy brings with it."""

import pytest

from projects import statuses
from scripted_model import Call, Reply, ScriptedModel

EVALS = """
    import asyncio, dspy

    def lookup(order: int):
        return "It cost 29."

    def refund(order: int):
        return "Refunded."

    async def streamed(react, question):
        return [each async for each in dspy.streamify(react)(question=question)][-1]

    def agent(case):
        react = dspy.ReAct("question -> answer", tools=[lookup, refund])
        with dspy.context(lm=dspy.LM("openai/gpt-4o-mini", cache=False, num_retries=0)):
            if case.id.startswith("async"):
                return asyncio.run(react.acall(question=f"<{case.id}>")).answer
            if case.id.startswith("streamed"):
                return asyncio.run(streamed(react, f"<{case.id}>")).answer
            return react(question=f"<{case.id}>").answer

    @cases(*(f"{how}-{what}" for how in ("sync", "async", "streamed")
             for what in ("correct", "broken", "busy")))
    def test_agent(case, kensa_run, kensa_trace):
        assert case.run(kensa_run) == "Done."
        assert kensa_trace.tools.exclude("refund")
        assert kensa_trace.tools.called("lookup", result="It cost 29.")
        assert kensa_trace.llm_turns == 2 and kensa_trace.cost_usd > 0
"""


def script(request):
    if b"-busy>" in request.sent:
        return Reply("Slow down.", status=429)
    if request.tool_results:
        return Reply(calls=[Call("submit", {"answer": "Done."})])
    return Reply(calls=[Call("refund" if b"-broken>" in request.sent else "lookup", {"order": 7})])


@pytest.mark.timeout(300)
def test_its_calls_are_captured_changed_and_replayed(project):
    project.env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    project.env["DSPY_CACHEDIR"] = str(project.path / "cache")
    project.evals(EVALS)
    endings = {"correct": ["pass"], "broken": ["fail"], "busy": ["provider"]}
    with ScriptedModel(script) as server:
        options = ("--retries", "0", "--vary-model", "gpt-4.1-mini")
        live = project.evaluate(*options, env=server.env)
    assert {each.request.model for each in server.log} == {"gpt-4.1-mini"}
    for run in (live, project.kensa("replay", "--json", env=server.env)):
        assert len(run.cases) == 9
        for id, case in run.cases.items():
            assert [*statuses(case)] == endings[id.partition("-")[2]], case["trials"][0]["message"]
