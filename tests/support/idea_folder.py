"""A project with imported traces and ideas, whose commands run in this process."""

import contextlib
import json
import os
from pathlib import Path
from unittest import mock

from typer.testing import CliRunner

from kensa.cli.app import app
from kensa.core.files import IMPORTS_DIR, encode
from kensa.records.imported import ImportedCall, ImportedTrace
from projects import Finished

IDEAS = Path(".kensa/inspect/ideas.yaml")


def call(name, status="ok", **arguments):
    return ImportedCall(name=name, status=status, arguments=arguments)


def trace(id, *calls, **fields):
    calls = [call(each) if isinstance(each, str) else each for each in calls]
    usual = {"input": f"ask {id}", "llm_turns": 2, "cost_usd": 0.01, "duration_ms": 900.0}
    tools = {"tools": [each.name for each in calls]}
    return ImportedTrace(id=id, calls=calls, **usual | tools | fields)


def store(*traces):
    IMPORTS_DIR.mkdir(parents=True, exist_ok=True)
    with (IMPORTS_DIR / "1.jsonl").open("ab") as file:
        file.writelines(encode(each) + b"\n" for each in traces)


def write_ideas(text):
    IDEAS.parent.mkdir(parents=True, exist_ok=True)
    IDEAS.write_bytes(text.encode())


def kensa(*args):
    return CliRunner().invoke(app, args, catch_exceptions=False)


def kensa_in(project, *args):
    """Like `project.kensa`, without the second that a new process costs."""
    with contextlib.chdir(project.path), mock.patch.dict(os.environ, project.env, clear=True):
        result = kensa(*args)
    return Finished(result.exit_code, result.stdout, result.stderr)


def kensa_json(*args):
    return json.loads(kensa(*args, "--json").stdout)


def listed():
    return {idea["id"]: idea for idea in kensa_json("inspect", "list")}
