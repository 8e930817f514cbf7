"""`kensa init`: writes the files that a project starts from, and overwrites none of the user's."""

import keyword
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Literal, NamedTuple

import jinja2

from kensa.core.errors import UsageError
from kensa.core.files import KENSA_DIR, write_file
from kensa.onboarding.project import CONFTEST, SETTINGS_FILE, SMOKE_EVAL, update_settings
from kensa.tables.reading import read_text

WORKFLOW = Path(".github/workflows/kensa.yml")

# Claude Code reads the first and Codex the second. Cursor reads both.
_SKILL_FOLDERS = (Path(".claude/skills"), Path(".agents/skills"))
_IGNORE_FILE = KENSA_DIR / ".gitignore"
_IGNORED = ("/results/", "/traces/")
_NAMES_IN_CONFTEST = {"sys", "Path", "pytest", "kensa_run", "case"}

Action = Literal["created", "updated", "kept"]


class _Agent(NamedTuple):
    module: str
    imported: str
    called: str


@dataclass(frozen=True)
class Scaffolded:
    files: dict[str, Action]
    next_step: str

    def lines(self) -> Iterator[str]:
        yield from (f"{action:8} {path}" for path, action in self.files.items())
        yield from ("", *self.next_step.splitlines())


def scaffold(agent_name: str | None, *, github_actions: bool) -> Scaffolded:
    agent = None if agent_name is None else _parse_agent(agent_name)
    done = {
        CONFTEST: _write_harness(agent),
        SMOKE_EVAL: _create(SMOKE_EVAL, _render("test_kensa_smoke.py")),
        SETTINGS_FILE: _create_settings(),
        _IGNORE_FILE: _ignore_traces(),
    }
    for folder in _SKILL_FOLDERS:
        for name in ("kensa-inspect", "kensa-generate"):
            skill = files("kensa.onboarding") / "skills" / name / "SKILL.md"
            path = folder / name / "SKILL.md"
            done[path] = _create(path, skill.read_text("utf-8"))
    if github_actions:
        done[WORKFLOW] = _create(WORKFLOW, _workflow())
    return Scaffolded({str(path): action for path, action in done.items()}, _next_step(agent))


def _parse_agent(name: str) -> _Agent:
    module, _, function = name.strip().partition(":")
    if module.endswith(".py"):
        module = ".".join(Path(os.path.relpath(module)).with_suffix("").parts).removeprefix("src.")
    parts = [*module.split("."), *function.split(".")]
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in parts):
        raise UsageError(
            f"--agent must be MODULE:FUNCTION, such as my_app.agent:run, not {name!r}. "
            "The module must be one that Python can import from this folder."
        )
    first = function.partition(".")[0]
    if first in _NAMES_IN_CONFTEST:
        return _Agent(module, f"{first} as agent", "agent" + function.removeprefix(first))
    return _Agent(module, first, function)


def _write_harness(agent: _Agent | None) -> Action:
    if agent and CONFTEST.is_file() and read_text(CONFTEST) == _conftest(None):
        write_file(CONFTEST, _conftest(agent).encode())
        return "updated"
    return _create(CONFTEST, _conftest(agent))


def _conftest(agent: _Agent | None) -> str:
    package = Path("src", agent.module.partition(".")[0]) if agent else None
    in_src = package and (package.is_dir() or package.with_suffix(".py").is_file())
    return _render("conftest.py", agent=agent, in_src=in_src)


def _next_step(agent: _Agent | None) -> str:
    conftest = read_text(CONFTEST)
    if conftest == _conftest(None):
        return (
            "Next, connect your agent: run `kensa init --agent MODULE:FUNCTION`, "
            f"or edit {CONFTEST}.\nThen run `kensa doctor`."
        )
    if "kensa_run" in conftest and (agent is None or conftest == _conftest(agent)):
        return "Next, run `kensa doctor` to see that the harness reaches your agent."
    example = agent or _Agent("my_agent", "run", "run")
    return (
        f"{CONFTEST} is yours, so it was not changed. To connect this agent, it needs:\n\n"
        f"    from {example.module} import {example.imported}\n\n"
        "    @pytest.fixture\n    def kensa_run():\n"
        f"        return lambda case: {example.called}(case.input)\n\nThen run `kensa doctor`."
    )


def _create_settings() -> Action:
    if SETTINGS_FILE.exists():
        return "kept"
    update_settings()
    return "created"


def _ignore_traces() -> Action:
    existed = _IGNORE_FILE.exists()
    text = read_text(_IGNORE_FILE, verbatim=True) if existed else ""
    rules = {line.strip().strip("/") for line in text.splitlines()}
    missing = [rule for rule in _IGNORED if not rules & {rule.strip("/"), "*"}]
    if not missing:
        return "kept"
    above = text if text.endswith("\n") or not text else f"{text}\n"
    write_file(_IGNORE_FILE, (above + "".join(f"{rule}\n" for rule in missing)).encode())
    return "updated" if existed else "created"


def _workflow() -> str:
    requirements = ""
    if Path("requirements.txt").is_file():
        requirements = "-r requirements.txt "
    elif (pyproject := Path("pyproject.toml")).is_file() and "[project]" in read_text(pyproject):
        requirements = ". "
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return _render("workflow.yml", python=python, requirements=requirements)


def _render(name: str, **values: object) -> str:
    source = (files("kensa.onboarding") / "templates" / f"{name}.jinja").read_text("utf-8")
    templates = jinja2.Environment(
        # A workflow has double braces of its own.
        variable_start_string="<<",
        variable_end_string=">>",
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return templates.from_string(source).render(values)


def _create(path: Path, text: str) -> Action:
    if os.path.lexists(path):
        return "kept"
    write_file(path, text.encode())
    return "created"
