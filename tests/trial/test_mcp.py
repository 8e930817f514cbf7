"""MCP tools in the trace, against a real server that keeps its own log."""

import asyncio
import os
import subprocess
import sys

import pytest

pytest.importorskip("mcp.server.mcpserver")  # The test server is written for version 2.


import notes_client
import notes_server
from kensa import record_llm_call
from kensa.capture.editing import NewDescriptions
from kensa.pytest import mcp_agent
from kensa.traces.tool_results import shows_failure
from notes_trials import (
    ARCHIVE,
    DELETE,
    SEARCH,
    calling,
    elsewhere,
    only_asking,
    own_calls,
    ran,
    seen,
    serving,
    url,
)
from scripted_model import Call, Reply
from trials import CASE, Trial

__all__ = ["elsewhere", "ran", "serving", "url"]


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


@pytest.mark.parametrize("sent", ["true", "1", 1])
def test_a_type_that_the_server_converts_is_no_proof_of_absence(ran, sent):
    with Trial() as trial:
        trial.run(own_calls(notes_server.app, ("delete_note", {"note_id": "n2", "force": sent})))
        assert not trial.tools.called("delete_note", arguments={"force": False})
        assert not trial.tools.called("delete_note", arguments={"force": True})
    trial.errored("trace", "types that the tool may convert")
    assert ran() == ["delete n2 force=True"]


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
