"""How a tool ended is known, whatever its framework tells the model."""

from scripted_model import Call, Reply, ScriptedModel

AGENTS = '''
import asyncio
import agents, pydantic, smolagents
from langchain_core.tools import StructuredTool, ToolException
from langchain_openai import ChatOpenAI
from langgraph.prebuilt import ToolNode, create_react_agent

class Order(pydantic.BaseModel):
    status: str

def lookup(order: str) -> Order:
    """Finds an order.

    Args:
        order: Its id.
    """
    if order == "lost":
        raise ToolException("The system is down")
    return Order(status="shipped")

def graph(tools):
    return create_react_agent(ChatOpenAI(model="gpt-4o-mini"), tools)

def handled(text):
    tool = StructuredTool.from_function(lookup, handle_tool_error=True)
    return graph([tool]).invoke({"messages": [("user", text)]})

def node(text):
    agent = graph(ToolNode([lookup], handle_tool_errors="Try later."))
    return asyncio.run(agent.ainvoke({"messages": [("user", text)]}))

def sdk(text):
    tool = agents.function_tool(lookup, failure_error_function=lambda *_: "Try later.")
    return agents.Runner.run_sync(agents.Agent("shop", model="gpt-4o-mini", tools=[tool]), text)

def smol(text):
    tool = type("Lookup", (smolagents.Tool,), {
        "name": "lookup", "description": "Finds an order.", "output_type": "object",
        "inputs": {"order": {"type": "string", "description": "Its id."}},
        "forward": lambda self, order: lookup(order),
    })()
    return smolagents.ToolCallingAgent([tool], smolagents.OpenAIModel("gpt-4o-mini")).run(text)
'''
EVALS = """
    import pytest, shop
    from kensa.pytest import kensa_case

    HOW = ("handled", "node", "sdk", "smol")

    @pytest.mark.parametrize("case", [kensa_case(id=how, input=how) for how in HOW])
    def test_it(case, kensa_trace):
        case.run(lambda case: getattr(shop, case.input)("Help."))
        tools = kensa_trace.tools
        ends = {call.arguments["order"]: call.status for call in tools.matching("lookup")}
        assert ends == {"lost": "error", "A-1": "ok"}
        assert tools.called("lookup", arguments={"order": "A-1"}, result={"status": "shipped"})
        assert tools.count("lookup") == 2
"""
ANSWER = 'I need not run `lookup(order="A-2")` as well.'


def script(request):
    # When a call raises, smolagents sends the model that error alone.
    if not any(each in (body := str(request.body)) for each in ("A-1", "is down")):
        return Reply(calls=[Call("lookup", {"order": each}) for each in ("lost", "A-1")])
    return (
        Reply(calls=[Call("final_answer", {"answer": "No."})]) if "final_answer" in body else ANSWER
    )


def test_of_two_calls_at_once_the_one_that_raised_is_an_error(project):
    project.write("shop.py", AGENTS)
    path = project.write("tests/evals/test_endings.py", EVALS)
    with ScriptedModel(script) as server:
        project.env |= server.env | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        project.env |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}
        trials = {name: case["trials"][0] for name, case in project.evaluate(path).cases.items()}
    ends = {name: each.get("message") or each["status"] for name, each in trials.items()}
    assert ends == dict.fromkeys(("handled", "node", "sdk", "smol"), "pass")
