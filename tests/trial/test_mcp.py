"""MCP tools in the trace, and their mocks, against a real server that keeps its own log."""

import asyncio
import datetime
import json
import os
import shlex
import subprocess
import sys
from typing import Annotated, Literal

import pytest

pytest.importorskip("mcp.server.mcpserver")  # The test server is written for version 2.

from mcp import Client
from mcp.server import MCPServer
from pydantic import BaseModel, Field

import notes_client
import notes_server
from kensa import record_llm_call
from kensa.capture.editing import NewDescriptions
from kensa.capture.mcp.connection import McpConnection
from kensa.core.errors import UsageError
from kensa.evals.declared import check_adopted
from kensa.pytest import load_evals, mcp_agent
from kensa.traces.tool_results import shows_failure
from kensa.trial.mocking.finding import Finder
from kensa.wire.mcp import McpServer, refusal, result_for
from scripted_model import Call, Reply
from trials import CASE, KEY, Trial, ask

SEARCH, DELETE = ("search_notes", {"query": "old"}), ("delete_note", {"note_id": "n2"})
ARCHIVE = ("archive_note", {"note_id": "n1"})
STDIO = shlex.join(["python", notes_server.__file__])


@pytest.fixture(scope="module")
def serving(tmp_path_factory):
    path = tmp_path_factory.mktemp("notes") / "ledger"
    with notes_server.over_http(path) as url:
        yield url, path


@pytest.fixture
def url(serving):
    return serving[0]


@pytest.fixture(autouse=True)
def ran(serving, monkeypatch, model):
    """Gives the calls that have reached a server."""
    serving[1].write_text("")
    monkeypatch.setenv("NOTES_LEDGER", str(serving[1]))
    for provider, path in {"OPENAI": "/v1", "ANTHROPIC": ""}.items():
        monkeypatch.setenv(f"{provider}_BASE_URL", model.url + path)
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)
    return lambda: serving[1].read_text().splitlines()


@pytest.fixture
def elsewhere(monkeypatch, tmp_path):
    """As in a project that has not imported the server."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Finder, "_named", lambda *_: [])


def calling(*steps, prefix=""):
    def script(request):
        if (done := len(request.tool_results)) < len(steps):
            return Reply(calls=[Call(prefix + steps[done][0], steps[done][1])])
        return Reply(" | ".join(request.tool_results))

    return script


def own_calls(server, *steps):
    async def agent():
        async with Client(server) as client:
            await client.list_tools()
            return [await client.call_tool(*step) for step in steps]

    return agent


def seen(trial):
    return [(c.server, c.name, c.status, c.mocked) for c in trial.tools.calls]


@pytest.mark.parametrize(("stdio", "name"), [(True, "gpt-4o-mini"), (False, "claude-haiku-4-5")])
def test_each_call_is_seen_once_and_a_mocked_one_never_reaches_the_server(
    model, url, ran, elsewhere, stdio, name
):
    model.script = calling(SEARCH, DELETE, ARCHIVE, ("delete_note", {"note_id": "n3"}))
    with Trial() as trial:
        trial.open.tools.mock("delete_note", raises=OSError("disk is full"), times=1)
        trial.open.tools.mock("delete_note", calls=lambda note_id: f"kept {note_id}")
        answer = CASE.run(mcp_agent(STDIO if stdio else url, model=name, system="Be tidy."))
        assert "disk is full" in answer and "kept n3" in answer
        assert seen(trial) == [
            ("notes", "search_notes", "ok", False),
            ("notes", "delete_note", "error", True),
            ("notes", "archive_note", "error", False),
            ("notes", "delete_note", "ok", True),
        ]
        assert all(call.requested_by for call in trial.tools.calls)
        assert trial.tools.called("notes.search_notes", arguments=SEARCH[1], result=["n1", "n2"])
        assert trial.trace.llm_turns == 5
    trial.passed()
    assert ran() == ["search old", "archive n1"]
    assert model.log[0].request.system_text == "Be tidy."


@pytest.mark.parametrize("in_child", [False, True])
def test_a_client_of_the_agents_own_is_read_over_http(model, url, ran, elsewhere, in_child):
    model.script = calling(SEARCH, DELETE, ARCHIVE, prefix="mcp__mine__")
    command = [sys.executable, notes_client.__file__, url]
    with Trial(gateway=in_child) as trial:
        trial.open.tools.mock("delete_note", returns="kept")
        answer = trial.run(
            lambda: (
                subprocess.check_output(command, text=True)
                if in_child
                else notes_client.run(url, os.environ["OPENAI_BASE_URL"])
            )
        )
        assert "kept" in answer
        assert seen(trial) == [
            ("notes", "search_notes", "ok", False),
            ("notes", "delete_note", "ok", True),
            ("notes", "archive_note", "error", False),
        ]
        assert trial.tools.include(["mcp__mine__delete_note", "notes.delete_note", "mine"])
    trial.passed()
    assert ran() == ["search old", "archive n1"]


@pytest.mark.parametrize("in_process", [False, True])
def test_the_agents_own_calls_are_seen_and_listed_tools_are_known(url, ran, in_process):
    with Trial(settings={"strict": True}) as trial:
        trial.open.tools.mock("delete_note")
        trial.run(own_calls(notes_server.app if in_process else url, SEARCH, DELETE))
        assert seen(trial) == [
            ("notes", "search_notes", "ok", False),
            ("notes", "delete_note", "ok", True),
        ]
        assert trial.tools.exclude("archive_note")
    trial.passed()
    assert ran() == ["search old"]


@pytest.mark.parametrize(("note", "code"), [("n2", None), ("n9", "unused_mock")])
def test_a_rows_outage_must_answer_a_call(url, elsewhere, tmp_path, note, code):
    mocks = {"delete_note": [{"raises": "OSError", "when": {"note_id": note}}, {"returns": "kept"}]}
    (tmp_path / "rows.json").write_text(json.dumps([{"id": "a", "input": "Hi", "mocks": mocks}]))
    (case,) = load_evals(tmp_path / "rows.json")
    with Trial() as trial:
        case.run(lambda case: asyncio.run(own_calls(url, DELETE)()))
        check_adopted(trial.open)
    assert (trial.error, trial.fault and trial.fault.code) == (None, code)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_mock_holds_in_a_fork(url, ran, elsewhere):
    def forking():
        if (child := os.fork()) == 0:
            try:
                asyncio.run(own_calls(url, SEARCH, DELETE)())
            finally:
                os._exit(0)
        os.waitpid(child, 0)

    with Trial() as trial:
        trial.open.tools.mock("delete_note")
        trial.run(forking)
    assert ran() == ["search old"]


@pytest.mark.parametrize("sent", ["true", "1", 1])
def test_a_type_that_the_server_converts_is_no_proof_of_absence(ran, sent):
    with Trial() as trial:
        trial.run(own_calls(notes_server.app, ("delete_note", {"note_id": "n2", "force": sent})))
        assert not trial.tools.called("delete_note", arguments={"force": False})
        assert not trial.tools.called("delete_note", arguments={"force": True})
    trial.errored("trace", "types that the tool may convert")
    assert ran() == ["delete n2 force=True"]


def test_a_condition_reads_arguments_as_the_server_would(url, ran, elsewhere):
    with Trial() as trial:
        trial.open.tools.mock("delete_note", when={"force": True}, returns="kept")
        steps = [("delete_note", {"note_id": "n2", "force": force}) for force in ("true", False)]
        kept, refused = trial.run(own_calls(url, *steps))
        assert (kept.structured_content, refused.is_error) == ({"result": "kept"}, True)
    trial.errored("test", "fits none of its mocks")
    assert ran() == []


def test_arguments_that_the_schema_rules_out_use_up_no_mock(url, ran, elsewhere):
    with Trial() as trial:
        trial.open.tools.mock("delete_note", returns="kept", times=1)
        given = [{"note_id": "n2", "force": "maybe"}, {}, {"note_id": "n2", "force": "yes"}]
        *refused, kept = trial.run(own_calls(url, *(("delete_note", each) for each in given)))
        assert [call.status for call in trial.tools.calls] == ["error", "error", "ok"]
    trial.passed()
    assert "force: 'maybe' is not of type 'boolean'" in refused[0].content[0].text
    assert (kept.structured_content, ran()) == ({"result": "kept"}, [])


class Parcel(BaseModel):
    grams: int


def test_a_mock_refuses_the_arguments_that_a_real_server_does():
    app = MCPServer("post", log_level="CRITICAL")

    @app.tool()
    def frank_parcels(
        price: float = 0,
        copies: Annotated[int, Field(ge=1)] = 1,
        urgent: bool = False,
        note: str | None = None,
        size: Literal["10", "20"] = "10",
        parcels: list[Parcel] | None = None,
        due: datetime.datetime | None = None,
    ) -> str:
        return "franked"

    values = {
        "price": [29, "29", " 29.5", "029", True, "$29.00", "", None, [29]],
        "copies": [2, 2.0, "2", "2.0", 0, 2.5, "2.5", "two"],
        "urgent": [True, 1, "1", "Yes", "n", 2, "maybe"],
        "note": ["7", None, 7],
        "size": ["20", "30", 20],
        "parcels": [[{"grams": "5"}], '[{"grams": 5}]', "null", [{}], [{"grams": "x"}], "x"],
        "due": ["2026-01-02T03:04:05", 1700000000, []],
        "surplus": [1],
    }
    given = [{name: each} for name, tried in values.items() for each in tried]
    results = asyncio.run(own_calls(app, *(("frank_parcels", each) for each in given))())
    tool = asyncio.run(app.list_tools())[0].model_dump(by_alias=True)
    refused = [each for each, result in zip(given, results, strict=True) if result.is_error]
    assert [each for each in given if refusal(each, tool)] == refused
    assert len(refused) == 17
    assert refusal({}, {"inputSchema": {"$ref": "#/nowhere"}}) is None


def test_a_tool_of_an_unread_server_is_never_offered(model, url, ran, elsewhere):
    model.script = calling(DELETE, prefix="mcp__mine__")
    with Trial() as trial:
        trial.open.tools.mock("delete_note")
        asyncio.run(own_calls(url)())  # The test's own look says nothing of the agent's route.
        trial.open.sink.mcp_addresses.clear()
        trial.run(lambda: notes_client.run(url, os.environ["OPENAI_BASE_URL"], lists=False))
    trial.errored("test", "has not read its MCP server")
    assert "rewrite" not in trial.fault.message
    assert (ran(), model.log) == ([], [])


@pytest.mark.parametrize(("allowed", "sent"), [(None, 0), (["delete_note"], 0), (["search"], 1)])
def test_a_hosted_server_that_may_have_the_tool_is_never_offered(model, elsewhere, allowed, sent):
    hosted = {"type": "mcp", "server_label": "notes", "allowed_tools": allowed}
    client = model.client("responses")
    with Trial() as trial:
        trial.open.tools.mock("delete_note")
        trial.run(lambda: client.responses.create(model="gpt-4o-mini", input="Hi", tools=[hosted]))
    assert (trial.fault.code, len(model.log)) == (["unread_server", "unknown_mock"][sent], sent)


def test_the_tools_that_a_provider_lists_are_known(model):
    listing = {"type": "mcp_list_tools", "id": "l", "server_label": "notes"}
    listing["tools"] = [{"name": "delete_note", "input_schema": {}}]
    model.script = lambda request: Reply("Done.", extra_items=[listing])
    client, tools = model.client("responses"), [{"type": "mcp", "server_label": "notes"}]
    with Trial(settings={"strict": True}) as trial:
        trial.run(lambda: client.responses.create(model="gpt-4o-mini", input="Hi", tools=tools))
        assert trial.tools.exclude("delete_note")
    trial.passed()


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        ("delete_nte", {}, "Did you mean 'delete_note'?"),
        ("my_notes.search_notes", {}, "Did you mean 'notes.search_notes'?"),
        ("mcp__Notes__search_notes", {}, "Did you mean 'notes.search_notes'?"),
        ("notes", {}, "'notes.*' for all"),
        ("burn", {}, "The MCP servers listed: archive_note, delete_note, search_notes"),
        ("search_notes", {"returns": {"hits": 1}, "times": 1}, None),
        ("search_notes", {"calls": lambda text: []}, "does not take its arguments"),
    ],
)
def test_a_slip_in_a_mock_is_an_error(model, url, ran, elsewhere, name, options, said):
    model.script = calling(SEARCH)
    with Trial() as trial:
        trial.open.tools.mock(name, **options)
        CASE.run(mcp_agent(url, model="gpt-4o-mini"))
    trial.errored("test", said or "does not fit the tool's output schema")
    assert ran() == ["search old"] * (name == "burn")


@pytest.mark.parametrize("name", ["my_notes.delete_note", "notes.*", "notes.delete_note"])
def test_a_mock_stops_a_call_that_no_model_and_no_list_came_before(url, ran, elsewhere, name):
    async def agent():
        async with Client(url) as client:
            client.session._tool_output_schemas["delete_note"] = None  # Or it asks for the list.
            await client.call_tool(*DELETE)

    with Trial() as trial:
        trial.open.tools.mock(name)
        trial.run(agent)
    if name.startswith("my_"):
        trial.errored("test", "Did you mean 'notes.delete_note'?")
    else:
        trial.passed()
    assert ran() == []


def only_asking(model, url, name):
    """As an agent does that waits for approval."""
    model.script = calling((name, DELETE[1]))

    async def agent():
        await own_calls(url)()
        ask(model.client(), tools=[{"type": "function", "function": {"name": name}}])

    return agent


@pytest.mark.parametrize(
    ("asked", "name"),
    [
        *(("n_delete_note", name) for name in ("delete_note", "notes.delete_note", "notes")),
        ("mcp__mine__delete_note", "notes.delete_note"),
    ],
)
def test_a_request_under_a_prefix_is_no_proof_of_absence(model, url, asked, name):
    with Trial() as trial:
        trial.run(only_asking(model, url, asked))
        assert trial.tools.exclude(name)
    trial.errored("trace", f"asked for {asked!r}")


def test_a_request_that_no_server_got_answers_to_its_servers_name(model, url):
    with Trial() as trial:
        trial.run(only_asking(model, url, "delete_note"))
        for name in ("notes.delete_note", "mcp__notes__delete_note", "notes.*", "notes"):
            assert trial.tools.called(name, status="requested")
            assert trial.tools.executed.exclude(name)
        assert trial.tools.exclude("notes.search_notes")
    trial.passed()


def test_a_description_is_changed_by_the_tools_full_name(model, url):
    model.script = calling()
    with Trial() as trial:
        sink = trial.open.sink
        edit = NewDescriptions(
            {"notes.delete_note": "Careful.", "crm.search_notes": "No."}, sink.mcp_servers
        )
        sink.request_edits.append(edit)
        CASE.run(mcp_agent(url, model="gpt-4o-mini"))
    tools = [tool["function"] for tool in model.log[0].request.body["tools"]]
    assert [tool["name"] for tool in tools if tool["description"] == "Careful."] == ["delete_note"]
    assert edit.unused == {"crm.search_notes"}


def test_no_file_of_a_server_is_imported_to_find_a_tool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "a_server.py").write_text("from mcp.server import MCPServer\ndef shred(): ...\n")
    (tmp_path / "its_tools.py").write_text("from a_server import MCPServer\ndef burn(): ...\n")
    for name in ("shred", "burn"):
        with pytest.raises(UsageError, match="No function"):
            Finder().find(name)
    assert "a_server" not in sys.modules


def test_any_carrier_of_messages_gets_the_trace_and_the_mocks(elsewhere):
    def send(id, name, **params):
        params |= {"name": name, "arguments": {}}
        message = {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}
        return connection.from_client(json.dumps(message).encode())

    def reply(id, **outcome):
        connection.from_server(json.dumps({"jsonrpc": "2.0", "id": id, **outcome}).encode())

    def agent():
        assert connection.from_client(b"not a message") is None
        assert json.loads(send("a", "wipe"))["result"]["content"][0]["text"] == "kept"
        assert [send(1, "asks"), send(2, "breaks"), send(3, "hangs")] == [None] * 3
        reply(2, error={"code": -32602, "message": "Bad"})
        reply(1, result={"resultType": "input_required", "requestState": "s"})
        send(4, "asks", requestState="s")
        reply(4, result={"content": [{"type": "text", "text": "done"}]})
        connection.close()

    connection = McpConnection(McpServer("given", {"wipe": {}}))
    with Trial() as trial:
        trial.open.tools.mock("wipe", returns="kept")
        trial.run(agent)
        assert [(c.server, c.name, c.status, c.result) for c in trial.tools.calls] == [
            ("given", "wipe", "ok", "kept"),
            ("given", "breaks", "error", "MCP error -32602: Bad"),
            ("given", "hangs", "error", None),
            ("given", "asks", "ok", "done"),
        ]
    trial.passed()


@pytest.mark.parametrize(
    ("value", "kind", "structured"),
    [
        (None, {"type": "string"}, ""),
        ("none", {"type": "array"}, ["none"]),
        ({"a": 1}, {"type": "string"}, '{"a": 1}'),
        ([1], {"type": "array"}, [1]),
    ],
)
def test_a_mocks_value_is_fitted_to_the_output_schema(value, kind, structured):
    schema = {"type": "object", "properties": {"result": kind}, "required": ["result"]}
    assert result_for(value, {"outputSchema": schema})["structuredContent"] == {
        "result": structured
    }


@pytest.mark.parametrize(
    ("result", "is_error"),
    [
        ("MCP error -32602: Invalid arguments", True),
        ([{"type": "text", "text": "Error: no such note"}, {"type": "text", "text": "x"}], True),
        ([{"type": "error", "message": "no"}], True),
        (["Error: a line of a log that was asked for"], False),
        ("MCP errors are listed in the manual", False),
    ],
)
def test_an_error_that_arrives_as_text(result, is_error):
    assert shows_failure(result) is is_error


def test_a_server_that_does_not_start_is_a_fault_of_the_set_up():
    with Trial() as trial:
        CASE.run(mcp_agent("""python -c 'exit("No DATABASE_URL")'""", model="gpt-4o-mini"))
    trial.errored("setup", "Cannot connect to the MCP server", "It wrote:\nNo DATABASE_URL")


def test_twin_servers_and_a_model_that_never_stops(model, url):
    model.script = lambda request: Reply(calls=[Call(*SEARCH)])
    with Trial() as trial:
        CASE.run(mcp_agent(url, model="gpt-4o-mini", max_llm_turns=2))
    trial.errored("agent", "still calling tools after 2 turns")
    with Trial() as trial:
        CASE.run(mcp_agent([url, url], model="gpt-4o-mini"))
    trial.errored("setup", "Two tools would both be 'mcp__notes__search_notes'")


def test_a_servers_listed_tools_are_offered_even_if_none_is_called(url):
    def agent():
        asyncio.run(own_calls(url)())
        with record_llm_call(model="gpt-4o-mini", input_tokens=1, output_tokens=1):
            pass

    with Trial() as trial:
        trial.run(agent)
        assert trial.tools.exclude("delete_*")
    trial.passed()
