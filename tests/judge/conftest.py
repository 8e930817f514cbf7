import os

import pytest

from kensa.judge import client
from scripted_model import ScriptedModel


@pytest.fixture(scope="module")
def running_server():
    with ScriptedModel(None) as server:
        yield server


@pytest.fixture
def server(running_server, monkeypatch, tmp_path):
    """The only model server that this process can reach, with keys for both providers."""
    for name in list(os.environ):
        if name.startswith(("KENSA_", "OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)
    for name, value in running_server.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(client, "FIRST_PAUSE_S", 0.001)
    running_server.log.clear()
    return running_server


@pytest.fixture(params=["openai", "anthropic"])
def provider(request, server, monkeypatch):
    monkeypatch.setenv("KENSA_JUDGE_PROVIDER", request.param)
    return request.param
