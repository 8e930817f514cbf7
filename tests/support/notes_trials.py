"""Fixtures and agents for trials in this process that use the notes server."""

import shlex

import pytest
from mcp import Client

import notes_server
from kensa.trial.mocking.finding import Finder
from scripted_model import Call, Reply
from trials import KEY, ask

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


def only_asking(model, url, name):
    """As an agent does that waits for approval."""
    model.script = calling((name, DELETE[1]))

    async def agent():
        await own_calls(url)()
        ask(model.client(), tools=[{"type": "function", "function": {"name": name}}])

    return agent
