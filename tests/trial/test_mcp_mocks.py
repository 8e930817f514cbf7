"""Mocks of MCP tools, against a real server that keeps its own log."""

import asyncio
import datetime
import json
import os
import sys
from typing import Annotated, Literal

import pytest

pytest.importorskip("mcp.server.mcpserver")  # The test server is written for version 2.

from mcp import Client
from mcp.server import MCPServer
from pydantic import BaseModel, Field

import notes_client
from kensa.capture.mcp.connection import McpConnection
from kensa.core.errors import UsageError
from kensa.evals.declared import check_adopted
from kensa.pytest import load_evals, mcp_agent
from kensa.trial.mocking.finding import Finder
from kensa.wire.mcp import McpServer, refusal, result_for
from notes_trials import (
    ARCHIVE,
    DELETE,
    SEARCH,
    STDIO,
    calling,
    elsewhere,
    own_calls,
    ran,
    seen,
    serving,
    url,
)
from trials import CASE, Trial

__all__ = ["elsewhere", "ran", "serving", "url"]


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
