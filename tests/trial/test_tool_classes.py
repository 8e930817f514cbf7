"""A tool that is a class or an object goes by the name that the model knows."""

import sys
import types

import openai
import pydantic
import pytest

from kensa.core.errors import UsageError
from projects import statuses
from scripted_model import Call, Reply, ScriptedModel
from small_agents import asks, empty_project, ending, uses  # noqa: F401
from trials import Trial


def escalate(order=None):
    return "Escalated."


class Tool:
    pass


class CancelOrder(Tool):
    @staticmethod
    def invoke(order):
        return "Cancelled."


class Closing:
    name, description = "close_ticket", "Closes a ticket."

    def run(self, order):
        return "Closed."


@pytest.mark.parametrize(
    ("tool", "name"),
    [
        *((each, "cancel_order") for each in (CancelOrder, CancelOrder.invoke, "cancel_order")),
        *((each, "close_ticket") for each in (Closing(), Closing.run, "close_ticket")),
    ],
)
def test_a_class_based_tool_is_recorded_under_its_name(tool, name):
    with Trial() as trial:
        trial.open.tools.watch(tool)
        trial.run(lambda: [CancelOrder.invoke(1), Closing().run(1)])
        assert trial.tools.names == [name]
        assert trial.tools.called(name, arguments={"order": 1})
    trial.passed()


def test_a_function_is_recorded_under_the_name_that_it_is_given():
    with Trial() as trial:
        trial.open.tools.mock(escalate, name="hand_over", returns="No.")
        with pytest.raises(UsageError, match="already recorded as 'hand_over'"):
            trial.open.tools.watch(escalate, name="other")
        assert trial.run(escalate) == "No."
        assert trial.tools.names == ["hand_over"]
        trial.tools.exclude("escalate")
    trial.errored("trace", "recorded as 'hand_over'")


class BaseTool(pydantic.BaseModel):
    """As CrewAI's, which offers a tool to the model under its name in snake case."""

    __module__ = "crewai.tools.base_tool"
    name: str


class Reopening(BaseTool):
    name: str = "Reopen Ticket"

    def _run(self, order):
        return "Reopened."


@pytest.mark.parametrize("tool", ["reopen_ticket", Reopening, Reopening(), Reopening._run])
def test_a_crewai_tool_is_recorded_as_the_model_knows_it(tool):
    with Trial() as trial:
        trial.open.tools.mock(tool, returns="No.")
        assert trial.run(lambda: Reopening()._run(1)) == "No."
        assert trial.tools.names == ["reopen_ticket"]
    trial.passed()


class Tool(BaseTool):
    """As what CrewAI's decorator makes, and what its agents wrap that in."""

    __module__ = "crewai.tools.base_tool"
    func: object

    def _run(self):
        return self.func()


def crew():
    def note_down():
        return "Noted."

    tool = Tool(name="S3Note", func=note_down)
    return Tool(name="S3Note", func=tool._run)


@pytest.mark.parametrize("name", ["note_down", "s3note"])
def test_a_crewai_tool_that_the_agent_makes_is_found_as_it_is_offered(name, monkeypatch):
    names = types.SimpleNamespace(sanitize_tool_name=str.lower)
    monkeypatch.setitem(sys.modules, "crewai.utilities.string_utils", names)

    def agent():
        tool = crew()
        client = openai.OpenAI(base_url=f"{model.url}/v1", api_key="made-up")
        offer = [{"type": "function", "function": {"name": "s3note"}}]
        with client:
            client.chat.completions.create(model="gpt-4o-mini", messages=[], tools=offer)
        return tool._run()

    with (
        ScriptedModel(lambda request: Reply(None, [Call("s3note", {})])) as model,
        Trial() as trial,
    ):
        trial.open.tools.mock(name, returns="No.")
        assert trial.run(agent) == "No."
        assert trial.tools.names == ["s3note"]
    trial.passed()


@pytest.mark.parametrize(("body", "status"), [("'paid'", "trace"), ("refund()", "pass")])
def test_a_decorated_function_vouches_only_for_the_tool_that_it_is(project, body, status):
    project.evals(f"""
        @record_tool_call("issue_refund")
        def refund(): pass

        class RefundTool:
            name, description = "issue_refund", "Refunds."
            def forward(self): return {body}

        @cases("only")
        def test_it(case, kensa_trace):
            case.run(lambda case: "No.")
            assert kensa_trace.tools.exclude("issue_refund")
    """)
    assert statuses(project.evaluate().cases["only"]) == [status]


class Searching(BaseTool):
    name: str = "Search"

    def _run(self):
        return "Found."


def test_a_crewai_tool_answers_to_its_title():
    assert ending(uses("search"), lambda tools: tools.include("Search")) == "pass"
    assert ending(uses("search"), lambda tools: tools.exclude("Search")) == "fail"
    assert ending(uses("lookup"), lambda tools: tools.exclude("Search")) == "pass"


def test_a_tool_whose_method_is_static_is_mocked():
    kind = {"__module__": "smolagents.tools", "name": "hand_off", "forward": staticmethod(escalate)}
    tool = type("SimpleTool", (), kind)()
    with Trial() as trial:
        trial.open.tools.mock(tool, returns="No.")
        assert trial.run(lambda: tool.forward(7)) == "No."
        assert trial.tools.names == ["hand_off"]
    trial.passed()
