"""Finds the Python children that the guard did not reach, and that could run a mocked function."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from kensa.capture.child_startup.kensa_commands import STARTUP, program_of, with_interpreter
from kensa.core import clock
from kensa.core.text import clip
from kensa.process.supervisor import Started
from kensa.records.trial import Fault
from kensa.trial.project_files import source_files

_IMPORTS = re.compile(r"(?:^|[;:])\s*(?:from|import)\s+((?:\([^)]*\)|.)*)", re.MULTILINE)
_HIDDEN_IMPORTS = re.compile(r"\b(?:importlib|runpy|__import__|exec|eval)\b")
# By then a Python that has the guard has said so, however busy the machine.
_START_UP_NS = 10**10
_MAX_COMMAND_CHARS = 200
_FINDS_TESTS = ("pytest", "unittest")
_REFUSED = (
    "without Kensa's guard, so it was not started. Kensa cannot guard a Python that is older than "
    "3.8, runs as another user or under a debugger, or is in a sandbox that hides Kensa's files. "
    "Start it without whichever of these applies."
)
_MISSED = (
    "and never reported to Kensa, so the real function may have run unseen. A Python cannot report "
    "from a PID namespace of its own (`unshare -p`, a container) or if it may not write to the "
    "temporary folder: start it outside that sandbox. If it is in none, leave out -I, -E and -S, "
    "and pass on PYTHONPATH and KENSA_SPOOL_MOCKS."
)


def deaf_child(tool: str, pid: int) -> Fault:
    try:
        command = _shown(psutil.Process(pid).cmdline())
    except psutil.Error:
        command = "that has ended"
    message = (
        f"{tool} cannot be mocked or watched in the Python process {pid} ({command}), which has "
        "loaded its file already and does not answer Kensa: its main thread is in native code, or "
        "it has its own use for SIGURG. Set the mock first, as by having the fixture that starts "
        "the process ask for the fixture that mocks."
    )
    return Fault(kind="test", code="unguarded_child", message=message)


def unguarded_children(
    programs: Sequence[Started], guarded: set[int], tools: Mapping[str, str], since_ns: int
) -> Iterator[Fault]:
    """`tools` gives the file of each mocked or watched tool. The first was set at `since_ns`."""
    # A process may start one program after another, as a version manager's shim does.
    last = {each.pid: each for each in programs}
    for each in programs:
        is_refused = each.screening == "refused"
        if not (is_refused or (each is last[each.pid] and _was_missed(each, guarded, since_ns))):
            continue
        words = with_interpreter(each.arguments, each.path)
        names = [t for t, file in tools.items() if is_refused or may_import(words, file, ".")]
        if names:
            message = (
                f"{', '.join(names)} is mocked or watched, and `{_shown(words)}` could import it "
                f"{_REFUSED if is_refused else _MISSED}"
            )
            yield Fault(kind="test", code="unguarded_child", message=message)


def _was_missed(start: Started, guarded: set[int], since_ns: int) -> bool:
    """Whether it has not reported to the trial, and ran while there was a mock."""
    # A process in a workspace has a copy of the project.
    if start.screening == "apart" or start.pid in guarded or start.root not in (0, os.getpid()):
        return False
    if not _is_running(start.pid):
        return start.at_ns >= since_ns
    program = program_of(with_interpreter(start.arguments, start.path))
    is_isolated = not start.screening and bool(program and set("IES") & set(program[0]))
    return is_isolated or clock.now_ns() - start.at_ns >= _START_UP_NS


def _is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def may_import(command: Sequence[str], tool_file: str, project: str, process: str = "") -> bool:
    """Going by the import statements in the project's files. A program that cannot be read may.

    `process` is the folder in /proc of the one that is to run it, if it is still there."""
    if not (parsed := program_of(command)):
        return False
    _, place, pieces = parsed
    program = [*pieces[pieces.index("") + 1 :], *command[place + 1 :]]
    if program[:1] == [STARTUP]:
        program = program[2:]
    if program[:1] in ([], ["-"]):
        return True

    def text_at(file: Path) -> str:
        base = "root" if file.is_absolute() else "cwd"
        return _text_of(Path(f"{process}/{base}/{file}") if process else file)

    def imports(source: str) -> bool:
        return bool(modules & _imported_by(source) or _HIDDEN_IMPORTS.search(source))

    root, mocked = Path(project).resolve(), Path(tool_file)
    sources = {file: _imported_by(_text_of(file)) for file in source_files(root)}
    found = new = {mocked}
    while new:
        modules = set(map(_module_of, new))
        new = {file for file, names in sources.items() if names & modules} - found
        found = found | new
    modules = set(map(_module_of, found))
    if program[0] == "-c":
        return imports("".join(program[1:2]))
    first, *rest = program[program[0] == "-m" :] or [""]
    # A runner, such as cProfile or flask, is given the file or the module that it is to run.
    for word in (first, *rest):
        file = Path(word.partition("::")[0])
        is_module = (word is first and program[0] == "-m") or not file.suffix or ":" in word
        named = set(re.split(r"[.:=]", word)) if is_module else {_module_of(file)}
        if modules & named or (file.suffix in ("", ".py") and imports(text_at(file))):
            return True
    if Path(first).name not in _FINDS_TESTS:
        return False
    given = [(root / each.partition("::")[0]).resolve() for each in rest]
    roots = [each for each in given if os.path.exists(each)] or [root]
    return any(file.is_relative_to(each) for file in found for each in roots)


def _module_of(file: Path) -> str:
    return file.parent.name if file.stem in ("__init__", "__main__") else file.stem


def _imported_by(source: str) -> set[str]:
    return set(re.findall(r"\w+", " ".join(_IMPORTS.findall(source))))


def _text_of(file: Path) -> str:
    try:
        return file.read_text("latin-1") if file.is_file() else ""
    except OSError:
        return ""


def _shown(words: Sequence[str]) -> str:
    return clip(" ".join(words), _MAX_COMMAND_CHARS)
