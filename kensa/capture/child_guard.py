"""Tells a trial's Python children which functions are mocked or watched, and hears of their calls.

A fork has the mocks that were set before it. For the rest, and in any other child, there is
`child_startup/kensa_guard.py`.
"""

import atexit
import contextlib
import filecmp
import functools
import itertools
import marshal
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import psutil

from kensa.capture.background_jobs import BackgroundJobs
from kensa.capture.child_calls import ChildCalls, lines_of
from kensa.capture.child_startup.kensa_commands import (
    FOLDER,
    VARIABLE,
    adapted,
    adapted_line,
    with_interpreter,
)
from kensa.capture.child_startup.kensa_copies import is_file
from kensa.capture.child_startup.kensa_guard import FORKED, FROM_TEXT, NOTE_LOST, Guard, identity
from kensa.capture.children import Note
from kensa.core import clock
from kensa.core.files import encode
from kensa.process import scratch
from kensa.process.supervisor import Mocked
from kensa.process.watching import KernelLog
from kensa.records.trial import Fault
from kensa.traces.agent_call import AgentCall

ANSWER_S = 10.0
"""A child answers between two steps of its Python code, and one step may load a large library."""

_POLL_S = 0.002
_SIGNAL_AGAIN_S = 0.05
# The oldest format, which any Python reads.
_MARSHAL_VERSION = 2

Key = tuple[tuple[str, str, int], Any]
"""A function's `Source` and its `Mark`."""

_numbers = itertools.count(1)
_open: "ChildGuard | None" = None
_held: list["_Function"] = []
"""The mocks of earlier trials, for the processes that their agents left running."""


class _Function(NamedTuple):
    place: tuple[str, str, int]
    mark: Any
    tool: str
    number: int
    """Of the order that last gave it a mock."""
    stops: bool
    """If not, it runs and is recorded."""
    pid: int | None = None
    """The one process that it holds for, with what that starts."""


def guard_variables(inherited: Mapping[str, str]) -> dict[str, str]:
    """For a child that is given an environment of its own, as an MCP server is."""
    if _open is None:
        return {}
    path = os.pathsep.join([FOLDER, *_usual_path(inherited)])
    return {VARIABLE: _open.variable, "PYTHONPATH": path}


def guarded_command(command: Any, options: Mapping[str, Any], *, if_mocked: bool) -> Any:
    """Popen's first argument, so changed that a Python which it starts is guarded.

    With `if_mocked`, it is changed only if the trial has a mock or a watch already."""
    if _open is None or (if_mocked and not _open.functions) or os.name != "posix":
        return command
    # Another user may not be able to read the guard.
    if options.get("user") is not None or (options.get("executable") and not options.get("shell")):
        return command
    if isinstance(command, str | bytes | os.PathLike):
        words = [os.fsdecode(command)]
    elif isinstance(command, list | tuple) and command:
        words = list(map(os.fsdecode, command))
    else:
        return command
    if options.get("shell"):
        line = adapted_line(words[0], _open.variable)
        return command if line == words[0] else [line, *words[1:]]
    folders = os.pathsep.join(os.get_exec_path(options.get("env")))
    in_folder = os.path.join(os.fsdecode(options.get("cwd") or ""), words[0])
    path = shutil.which(
        os.path.abspath(in_folder) if os.sep in words[0] else words[0], path=folders
    )
    for each in (words, with_interpreter(words, path) if path else words):
        if (changed := adapted(each, _open.variable)) != each:
            return changed
    return command


def guard_fork() -> None:
    if _open and _open.pid == os.getppid():
        Guard(_open.variable, inherited=_open.number).start()


def has_outlived_trial() -> bool:
    """Whether this is a fork whose mocks are those of an earlier test, as in a shared pool."""
    if _open is None or _open.pid == os.getpid() or _open.outlasts_trial:
        return False
    order = _open.published()
    is_held = any(each[-1] in (os.getpid(), os.getppid()) for each in order.get("functions", ()))
    return order.get("trial") != _open.trial and not is_held


def watched_calls(runs: list[AgentCall]) -> list[Note]:
    """Each call in a child that has begun or ended since this was last asked."""
    return list(_open.calls.read(runs, _open.recorded_as)) if _open and _open.functions else []


def background_jobs() -> BackgroundJobs | None:
    return _open.jobs if _open and _open.functions else None


def _usual_path(environment: Mapping[str, str]) -> list[str]:
    path = environment.get("PYTHONPATH")
    return [each for each in path.split(os.pathsep) if each != FOLDER] if path else []


@functools.cache
def _order_file(pid: int) -> Path:
    """One name for the life of this process, as a pool's workers may serve many trials."""
    path = scratch.new_shared_name()
    atexit.register(_remove, path, pid)
    return path


def _remove(path: Path, pid: int) -> None:
    if pid == os.getpid():
        path.unlink(missing_ok=True)
        Path(f"{path}.notes").unlink(missing_ok=True)
        shutil.rmtree(f"{path}.children", ignore_errors=True)


class ChildGuard:
    def __init__(self, log: KernelLog | None, *, outlasts_trial: bool) -> None:
        global _open
        self.pid = os.getpid()
        self.number = next(_numbers)
        self.trial: int | None = self.number
        self.functions: dict[Key, _Function] = {}
        self.recorded_as: Callable[[str], str] = str
        self.variable = ""
        self.jobs = BackgroundJobs()
        self.outlasts_trial = outlasts_trial
        self._log = log
        self._project = os.getcwd()
        self._is_screening = False
        self._path = _order_file(self.pid)
        self._notes = Path(f"{self._path}.notes")
        self._roll = Path(f"{self._path}.children")
        self.calls = ChildCalls(self._notes)
        _open = self
        _held[:] = [each for each in _held if each.pid and psutil.pid_exists(each.pid)]
        self._publish()

    def add(self, functions: Iterable[Key], tool: str, *, stops: bool) -> list[int]:
        """Returns the children that have loaded the function's file, and did not take it in."""
        keys = [each for each in functions if stops or each not in self.functions]
        if not keys:
            return []
        self.number = next(_numbers)
        for key in keys:
            self.functions[key] = _Function(*key, tool, self.number, stops)
        self._publish()
        self.screen_starts()
        started, signalled = clock.monotonic(), -_SIGNAL_AGAIN_S
        while waiting := sorted(self._having_loaded([source for source, _ in keys])):
            if (waited_s := clock.monotonic() - started) >= ANSWER_S:
                break
            if waited_s - signalled >= _SIGNAL_AGAIN_S:
                signalled = waited_s
                for pid in waiting:
                    with contextlib.suppress(OSError):  # Unhandled, this signal does nothing.
                        os.kill(pid, signal.SIGURG)
            clock.sleep(_POLL_S)
        return waiting

    def screen_starts(self) -> None:
        """From now on, the supervisor gives the guard to each Python that would skip it."""
        if self._log:
            self._is_screening = True
            files = sorted({each.place[0] for each in self.functions.values()})
            self._log.order(Mocked(self.variable, tuple(files), self._project))

    def stop_only(self, tools: list[str]) -> None:
        """The others have no mock left, so their real functions run."""
        if self.pid != os.getpid():  # A fork does not know of the orders that came after it.
            if (order := self.published()).get("trial") != self.trial:
                return
            own = (_Function(*each) for each in order["functions"])
            self.functions.update((f[:2], f) for f in own if f.number > self.number and not f.pid)
        for key, each in list(self.functions.items()):
            if each.number <= self.number:
                self.functions[key] = each._replace(stops=each.tool in tools)
        self._write(self._order())

    def published(self) -> dict[str, Any]:
        try:
            return dict(marshal.loads(self._path.read_bytes()))
        except OSError:
            return {}

    def enlisted(self) -> set[int]:
        """Each child whose program started with the guard."""
        return {pid for pid, record in self._records().items() if record[0] == "started"}

    def report_from_fork(self, fault: Fault) -> None:
        if os.getpid() != self.pid and self._notes.exists():
            with self._notes.open("ab", 0) as file:
                file.write(b"fault " + encode(fault) + b"\n")

    def faults(self) -> list[Fault]:
        notes = [line.partition(" ")[::2] for line in dict.fromkeys(lines_of(self._notes))]
        own = {each.tool for each in self.functions.values() if each.stops}
        earlier = {each.tool for each in _held} - own
        faults = []
        for kind, text in notes:
            if kind == "fault":
                faults.append(msgspec.json.decode(text, type=Fault))
            elif kind == "unsure":
                faults.append(ambiguous_closure(self.recorded_as(text)))
            elif kind == "called" and text in earlier:
                faults.append(left_work(text, "process"))
            elif kind == "called":
                faults.append(_refused(self.recorded_as(text)))
        if self.functions and self._notes.exists() and self._notes.stat().st_mode & NOTE_LOST:
            faults.insert(0, _NOTE_LOST)
        return faults

    def close(self, left_running: Iterable[int]) -> None:
        """The mocks go on holding for the processes in `left_running`."""
        global _open
        if self.outlasts_trial and self.functions:  # An exit handler may yet start a child.
            self._publish(is_over=True)
            _remove(self._path, self.pid)
            return
        _open = self.trial = None
        if self._log and self._is_screening:
            self._log.order(Mocked())
        stopping = [each for each in self.functions.values() if each.stops]
        _held.extend(each._replace(pid=pid) for pid in left_running for each in stopping)
        self.functions.clear()
        self._notes.unlink(missing_ok=True)
        for pid, record in self._records().items():
            if not _is_running(pid, record[1]):
                (self._roll / str(pid)).unlink(missing_ok=True)
        if self.outlasts_trial:
            _remove(self._path, self.pid)
        elif _held:
            self._write(self._order())
        else:
            self._path.unlink(missing_ok=True)
        os.environ.pop(VARIABLE, None)
        if usual := _usual_path(os.environ):
            os.environ["PYTHONPATH"] = os.pathsep.join(usual)
        else:
            os.environ.pop("PYTHONPATH", None)

    def _order(self, *, is_over: bool = False, with_held: bool = True) -> bytes:
        functions = [*(_held if with_held else ()), *self.functions.values()]
        order = {
            "number": self.number,
            "functions": [
                tuple(each)
                # Of two entries for one function the later counts, so one that stops comes last.
                for each in sorted(functions, key=lambda f: f.stops)
            ],
            "outlasts_trial": self.outlasts_trial,
            "is_over": is_over,
            "trial": self.trial,
        }
        return marshal.dumps(order, _MARSHAL_VERSION)

    def _publish(self, *, is_over: bool = False) -> None:
        """The variable holds the order too, for a child that starts once the file has gone."""
        order = self._order(is_over=is_over, with_held=False)
        self.variable = f"{order.hex()}:{self._path}"
        os.environ.update(guard_variables(os.environ))
        if self.functions:
            self.jobs.variables.add(self.variable)
        if self.functions or _held:
            self._notes.touch(0o600)
            self._write(self._order(is_over=is_over))

    def _write(self, order: bytes) -> None:
        descriptor, draft = tempfile.mkstemp(dir=self._path.parent)
        with os.fdopen(descriptor, "wb") as file:
            file.write(order)
        os.replace(draft, self._path)

    def _records(self) -> dict[int, list[str]]:
        """Of each child: whether it was started or forked, its identity, and what it has loaded."""
        files = self._roll.iterdir() if self._roll.exists() else ()
        return {int(file.name): lines for file in files if len(lines := lines_of(file)) > 1}

    def _having_loaded(self, sources: list[tuple[str, str, int]]) -> Iterator[int]:
        """The running children that have loaded one of these, and are yet to answer."""
        answers = (line.split() for line in lines_of(self._notes) if line.startswith("heard "))
        heard = {int(pid) for _, pid, number in answers if int(number) == self.number}
        for pid, (_, who, *loaded) in self._records().items():
            if pid in heard or not _is_running(pid, who):
                continue
            if FORKED in loaded or any(_may_define(each, s) for each in loaded for s in sources):
                yield pid


def _may_define(loaded: str, source: tuple[str, str, int]) -> bool:
    """`loaded` is a line of a child's record."""
    file, name, _ = source
    if is_file(loaded, file) or loaded == FROM_TEXT + name.partition(".")[0]:
        return True
    try:
        return os.path.getsize(loaded) == os.path.getsize(file) and filecmp.cmp(loaded, file, False)
    except OSError:
        return False


def _is_running(pid: int, recorded: str) -> bool:
    """Not if it has become another program, or its id has gone to another process."""
    if sys.platform == "linux":
        return bool(now := identity(pid)) and recorded.startswith(now.removesuffix(" (deleted)"))
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and "python" in process.exe().lower()
    except psutil.Error:
        return False


def left_work(tool: str, kind: str) -> Fault:
    message = (
        f"{tool} was mocked in an earlier test, whose agent left a {kind} running, and that has "
        "now called it. The call raised, and the real function did not run. Have kensa_run wait "
        f"for the agent's work, mock {tool} in this test too, or give each trial its own process."
    )
    return Fault(kind="test", code="call_from_left_work", message=message)


_NOTE_LOST = Fault(
    kind="test",
    code="unguarded_child",
    message="A child called a mocked or watched tool, and could not write that down for Kensa. "
    "During evals, lift the child's limit on the size or number of its files.",
)


def ambiguous_closure(tool: str) -> Fault:
    message = (
        f"{tool} is mocked or watched, and its `def` serves several tools. One of them was "
        "called in a child process or a second load of its file, and nothing there "
        f"shows whether it is {tool}. Give the tool a `def` of its own and name that, or have "
        "each function use its tool's name from the factory's arguments."
    )
    return Fault(kind="test", code="ambiguous_closure", message=message)


def _refused(tool: str) -> Fault:
    message = (
        f"{tool} is mocked or recorded, and a child process called it, where Kensa cannot answer. "
        "The call raised, and the real function did not run. Run the agent in the trial's own "
        "process, or in a fork that is made after the mock is set, or have the child use a test "
        "double of its own."
    )
    return Fault(kind="test", code="mock_in_child", message=message)
