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


UNTOLD = '''
import agents, pydantic_ai
from agents.extensions.handoff_filters import remove_all_tools
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph.types import Command, Send

def pay(order: str) -> str:
    """Pays."""
    return "Error: declined" if order == "bad" else "Paid"

def sdk(text, **options):
    agent = agents.Agent("shop", model="gpt-4o-mini", tools=[agents.function_tool(pay)], **options)
    return agents.Runner.run_sync(agent, text)

def handed(text, **options):
    to = agents.handoff(agents.Agent("desk", model="gpt-4o-mini"), **options)
    return sdk(text, handoffs=[to])

def filtered(text):
    return handed(text, input_filter=remove_all_tools)

def nested(text):
    return handed(text, nest_handoff_history=True)

def stopped(text):
    return sdk(text, tool_use_behavior={"stop_at_tool_names": ["pay"]})

def output(text):
    kinds = [str, pydantic_ai.ToolOutput(pay, name="pay")]
    return pydantic_ai.Agent("openai-chat:gpt-4o-mini", output_type=kinds).run_sync(text)

def react(tools, name=None):
    return create_react_agent(ChatOpenAI(model="gpt-4o-mini"), tools, name=name)

def direct(text):
    return react([tool(pay, return_direct=True)]).invoke({"messages": [("user", text)]})

def sent(text):
    @tool
    def transfer_to_desk() -> Command:
        """Hands over."""
        return Command(goto=[Send("desk", {"messages": [("user", "Hi.")]})], graph=Command.PARENT)

    graph = StateGraph(MessagesState).add_node(react([transfer_to_desk], "shop"))
    graph.add_node(react([], "desk")).add_edge(START, "shop")
    return graph.compile().invoke({"messages": [("user", text)]})

def in_node(text):
    def till(state):
        return {"messages": [ChatOpenAI(model="gpt-4o-mini").invoke(text)]}

    graph = StateGraph(MessagesState).add_node("till", till).add_edge(START, "till")
    return graph.compile(name="shop").invoke({"messages": []})
'''
UNTOLD_EVALS = """
    import pytest, shop
    from kensa.pytest import kensa_case

    HOW = ("filtered", "nested", "stopped", "output", "direct")
    IDS = ["sent-good", *(f"{how}-{end}" for how in HOW for end in ("good", "bad"))]

    @pytest.mark.parametrize("case", [kensa_case(id=id, input=id) for id in IDS])
    def test_it(case, kensa_trace):
        case.run(lambda case: getattr(shop, case.id.split("-")[0])(case.input))
        assert kensa_trace.tools.executed.names
        assert not kensa_trace.tools.called("*", status="error")

    @pytest.mark.parametrize("case", [kensa_case(id="node", input="Hi.")])
    def test_a_named_graphs_node_is_no_absent_agent(case, kensa_trace):
        case.run(lambda case: shop.in_node(case.input))
        assert kensa_trace.agent("till").llm_turns == 0
"""


def test_a_call_whose_result_no_model_gets_is_known_to_have_run(project):
    def script(request):
        offered, body = str(request.body.get("tools")), str(request.body)
        calls = [Call("pay", {"order": "bad" if "-bad" in body else "A-1"})] * ("'pay'" in offered)
        twice = 1 + ("filtered" in body)  # OpenAI Agents ignores the second.
        calls += [Call("transfer_to_desk", {}) for _ in range(twice * ("to_desk" in offered))]
        return Reply(calls=calls) if calls else "Done."

    project.write("shop.py", UNTOLD)
    path = project.write("tests/evals/test_untold.py", UNTOLD_EVALS)
    with ScriptedModel(script) as server:
        project.env |= server.env
        project.env |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}
        trials = {name: case["trials"][0] for name, case in project.evaluate(path).cases.items()}
    ends = {name: each.get("error_code") or each["status"] for name, each in trials.items()}
    assert (ends.pop("node"), len(ends)) == ("unknown_agent", 11)
    assert ends == {name: "pass" if name.endswith("good") else "fail" for name in ends}, [
        each.get("message") for each in trials.values()
    ]
