"""A row's checks read the answer in each framework's result or stream, and nothing beside it."""

import json

from scripted_model import Call, Reply, ScriptedModel

AGENT = '''
import asyncio
import agents, openai, pydantic, pydantic_ai, smolagents
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.prebuilt import create_react_agent
from pydantic_ai.models.openai import OpenAIChatModel

MODEL = "gpt-4o-mini"

class Answer(pydantic.BaseModel):
    answer: str
    sources: list[str]

def search(query: str) -> str:
    """Searches.

    Args:
        query: Words.
    """
    return "DOCUMENT"

def graph(text, **options):
    agent = create_react_agent(ChatOpenAI(model=MODEL), [tool(search)], prompt="PROMPT", **options)
    return agent, {"messages": [("user", text)]}

def graph_messages(text):
    agent, asked = graph(text)
    return list(agent.stream(asked, stream_mode="messages"))

def graph_updates(text):
    agent, asked = graph(text)
    return list(agent.stream(asked))

def json_graph(text):
    agent, asked = graph(text, response_format=Answer)
    return agent.invoke(asked)

def json_raw(text):
    return ChatOpenAI(model=MODEL).with_structured_output(Answer, include_raw=True).invoke(text)

def json_parse(text):
    return openai.OpenAI().responses.parse(model=MODEL, input=text, text_format=Answer)

def typed(**options):
    model = OpenAIChatModel(MODEL)
    return pydantic_ai.Agent(model, tools=[search], instructions="PROMPT", **options)

def json_typed(text):
    return typed(output_type=Answer).run_sync(text)

def unknown_messages(text):
    return json_typed(text).all_messages()

def unknown_receipt(text):
    """The messages of LangChain's ToolStrategy."""
    asks = ChatOpenAI(model=MODEL).bind_tools([tool(search)]).invoke(text)
    return [asks, ToolMessage("Returning structured response: -", tool_call_id="1")]

def unknown_usage(text):
    return typed().run_sync(text).usage

async def typed_stream(text):
    async with typed().run_stream(text) as result:
        await result.get_output()
    return result

def support():
    tools = [agents.function_tool(search)]
    return agents.Agent(name="support", model=MODEL, instructions="PROMPT", tools=tools)

async def agents_run(text):
    return await agents.Runner.run(support(), text)

async def agents_stream(text):
    result = agents.Runner.run_streamed(support(), text)
    async for _ in result.stream_events():
        pass
    return result

async def agents_events(text):
    return [each async for each in agents.Runner.run_streamed(support(), text).stream_events()]

def smol_steps(text):
    agent = smolagents.ToolCallingAgent([smolagents.tool(search)], smolagents.OpenAIModel(MODEL))
    return list(agent.run(text, stream=True))

def run(case):
    result = globals()[case.input](case.input)
    return asyncio.run(result) if asyncio.iscoroutine(result) else result
'''
EVALS = """
    import pytest, shop
    from kensa.pytest import load_evals

    @pytest.mark.parametrize("case", load_evals("rows.json"))
    def test_rows(case):
        case.run(shop.run)
"""
TEXT = "You can return it within 30 days."
FIELDS = {"answer": TEXT, "sources": ["returns.md"]}
READ = (
    *("graph_messages", "graph_updates", "typed_stream", "smol_steps"),
    *("agents_run", "agents_stream", "agents_events"),
    *("json_graph", "json_raw", "json_parse", "json_typed"),
)
UNKNOWN = ("unknown_messages", "unknown_receipt", "unknown_usage")


def script(request):
    body = json.dumps(request.body)
    if "Gives the window." in body:
        shown = request.user_text.rpartition("<output")[2]
        passed = TEXT in shown and "PROMPT" not in shown and "DOCUMENT" not in shown
        return json.dumps({"explanation": shown, "evidence": [], "passed": passed})
    offered = json.dumps(request.body.get("tools"))
    if "search" in offered and "DOCUMENT" not in body:
        return Reply(calls=[Call("search", {"query": "returns"})])
    if "final_result" in offered:
        return Reply(calls=[Call("final_result", FIELDS)])
    if "final_answer" in offered:
        return Reply(calls=[Call("final_answer", {"answer": TEXT})])
    return json.dumps(FIELDS) if request.schema else TEXT


def test_checks_and_the_judge_read_the_answer_or_the_trial_is_an_error(project):
    right = {"output_contains": [TEXT], "output_excludes": ["PROMPT"], "judge": "Gives the window."}
    typed = {"output_contains": [TEXT, "returns.md"], "output_schema": {"required": [*FIELDS]}}
    rows = [
        {"id": name, "input": name, **right, **(typed if "json" in name else {})} for name in READ
    ]
    rows += [
        {
            "id": f"{name}_bad",
            "input": name,
            "output_excludes": ".md" if "json" in name else "30 days",
        }
        for name in (*READ, *UNKNOWN)
    ]
    rows.append({"id": "document_bad", "input": "smol_steps", "output_contains": "DOCUMENT"})
    project.write("shop.py", AGENT)
    project.write("tests/evals/rows.json", json.dumps(rows))
    path = project.write("tests/evals/test_rows.py", EVALS)
    with ScriptedModel(script) as server:
        project.env |= {name: value for name, value in server.env.items() if "OPENAI" in name}
        project.env |= {"HF_HUB_OFFLINE": "1", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
        trials = {name: case["trials"][0] for name, case in project.evaluate(path).cases.items()}
    assert {name: each["status"] for name, each in trials.items()} == {
        **dict.fromkeys(READ, "pass"),
        **{f"{name}_bad": "fail" for name in (*READ, "document")},
        **{f"{name}_bad": "error" for name in UNKNOWN},
    }, {name: each.get("message") for name, each in trials.items() if "_bad" not in name}
    for name in UNKNOWN:
        assert "Have kensa_run return only the answer" in trials[f"{name}_bad"]["message"]
