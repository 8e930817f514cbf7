"""`kensa init --agent` on each framework's agent object writes a harness that works."""

import pytest

from projects import statuses
from scripted_model import Call, Reply, ScriptedModel

TOOL = '''
def lookup(order: int) -> dict:
    """Find an order."""
    return {"total": 29}
'''
GRAPH = """
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

model = ChatOpenAI(model="gpt-4o-mini").bind_tools([lookup])
graph = StateGraph(MessagesState)
ask = lambda state: {"messages": [model.invoke([("system", "Be brief."), *state["messages"]])]}
graph.add_node("model", ask)
graph.add_node("tools", ToolNode([lookup]))
graph.add_edge(START, "model")
graph.add_conditional_edges("model", tools_condition)
graph.add_edge("tools", "model")
"""
AGENTS = {
    "openai_agents": """
from agents import Agent, function_tool
tools = [function_tool(lookup)]
support = Agent("Support", instructions="Be brief.", model="gpt-4o-mini", tools=tools)
""",
    "pydantic_ai": """
from pydantic_ai import Agent
support = Agent("openai-chat:gpt-4o-mini", system_prompt="Be brief.", tools=[lookup])
""",
    "langgraph": GRAPH + "support = graph.compile(InMemorySaver())",
    "langgraph_uncompiled": GRAPH + "support = graph",
    "strands": """
from strands import Agent, tool
from strands.models.openai import OpenAIModel
model = OpenAIModel(model_id="gpt-4o-mini")
support = Agent(model, system_prompt="Be brief.", tools=[tool(lookup)], callback_handler=None)
""",
    "adk": """
from google.adk.agents import Agent
support = Agent(name="support", model="gemini-2.5-flash", instruction="Be brief.", tools=[lookup])
""",
}
EVALS = """
    import pytest
    from kensa.pytest import kensa_case

    SAID = ["My order is 7.", "Noted.", "And its total?"]
    CASES = [
        kensa_case(
            id="history",
            messages=[{"role": ("user", "assistant")[n % 2], "content": SAID[n]} for n in range(3)],
        ),
        kensa_case(id="text", input="Total of order 7?"),
    ]

    @pytest.mark.parametrize("case", CASES)
    def test_total(case, kensa_run, kensa_trace):
        assert case.run(kensa_run) == f"29, for {case.last_user_text}"
        assert kensa_trace.tools.executed.called("lookup", arguments={"order": 7})
        assert kensa_trace.tools.exclude("refund")
        assert kensa_trace.llm_turns == 2
        assert kensa_trace.cost_usd > 0
"""
OFFLINE = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "GEMINI_API_KEY": "made-up-KEY-of-a-client-0123",
}


def script(request):
    if request.tool_results:
        return f"29, for {request.user_text}"
    return Reply(calls=[Call("lookup", {"order": 7})])


@pytest.mark.parametrize("framework", AGENTS)
def test_the_harness_passes_on_text_and_history_and_keeps_cases_apart(project, framework):
    project.write("shop.py", TOOL + AGENTS[framework])
    path = project.write("tests/evals/test_total.py", EVALS)
    with ScriptedModel(script) as server:
        project.env |= server.env | OFFLINE | {"GOOGLE_GEMINI_BASE_URL": server.url}
        done = project.kensa("init", "--agent", "shop:support")
        assert (done.code, "could not" in done.out) == (0, False), done.text
        run = project.evaluate(path, "--isolation", "reuse", "-j", "1")
    assert [statuses(case) for case in run.cases.values()] == [["pass"]] * 2, run.cases
    for request in (entry.request for entry in server.log):
        assert "Be brief." in str(request.body)
        assert ("Noted." in str(request.body)) == (request.user_text == "And its total?")
