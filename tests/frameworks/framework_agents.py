"""One agent on each framework, written as its own docs would. None imports Kensa."""

import agents
import pydantic_ai
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


def lookup(order: int) -> dict:
    """Find an order."""
    return {"order": order, "total": 29}


def refund(order: int, amount: int) -> dict:
    """Refund an order."""
    return {"refunded": amount}


def _graph(model):
    bound = model.bind_tools([lookup, refund])
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [bound.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([lookup, refund]))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile()


def _asked(text):
    return {"messages": [("user", text)]}


def _pydantic(model, *, instrumented=False):
    agent = pydantic_ai.Agent(model, tools=[lookup, refund])
    agent.instrument = instrumented
    return agent


async def _agents_streamed(text):
    result = agents.Runner.run_streamed(_support, text)
    async for _ in result.stream_events():
        pass
    return result


async def _pydantic_streamed(text):
    async with _pydantic("openai-chat:gpt-4o-mini").run_stream(text) as result:
        return await result.get_output()


_tools = [agents.function_tool(lookup), agents.function_tool(refund)]
_support = agents.Agent(name="Support", model="gpt-4o-mini", tools=_tools)
_on_openai = _graph(ChatOpenAI(model="gpt-4o-mini", stream_usage=True))
_on_anthropic = _graph(ChatAnthropic(model="claude-haiku-4-5"))

AGENTS = {
    "agents_sync": lambda text: agents.Runner.run_sync(_support, text),
    "agents_async": lambda text: agents.Runner.run(_support, text),
    "agents_streamed": _agents_streamed,
    "langgraph_openai": lambda text: _on_openai.invoke(_asked(text)),
    "langgraph_anthropic": lambda text: _on_anthropic.ainvoke(_asked(text)),
    "langgraph_generator": lambda text: _on_openai.stream(_asked(text), stream_mode="messages"),
    "pydantic_responses": lambda text: _pydantic("openai-responses:gpt-4o-mini").run_sync(text),
    "pydantic_anthropic": lambda text: _pydantic("anthropic:claude-haiku-4-5").run(text),
    "pydantic_streamed": _pydantic_streamed,
    "pydantic_instrumented": lambda text: _pydantic(
        "anthropic:claude-haiku-4-5", instrumented=True
    ).run(text),
}
