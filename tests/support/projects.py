"""A scratch project in which tests run the real `kensa` and `pytest` commands."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
SHARED_DATA = ROOT.parent / "shared" / "data"
_FOREIGN = ("KENSA_", "OPENAI_", "ANTHROPIC_", "LANGFUSE_", "OTEL_", "GITHUB_", "PYTEST_", "COV")


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def cases(self):
        return {case["id"]: case for case in self.json["cases"]}


class Project:
    def __init__(self, path):
        self.path = path
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(_FOREIGN)}
        # Other plugins add a second to each start. A test that is about one names it with -p.
        self.env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "100", "NO_COLOR": "1"}

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return file

    def start(self, *command, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen(
            [sys.executable, *map(str, command)],
            cwd=self.path,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            encoding="utf-8",
            **options,
        )

    def python(self, *command, env=None):
        with self.start(*command, env=env) as process:
            try:
                out, err = process.communicate(timeout=200)
            finally:
                process.kill()
        return Finished(process.returncode, out, err)

    def kensa(self, *args, env=None):
        return self.python("-m", "kensa", *args, env=env)

    def pytest(self, *args, env=None):
        return self.python("-m", "pytest", "-p", "kensa", *args, env=env)
