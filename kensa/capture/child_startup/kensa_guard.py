"""Diverts, in a child of a trial, the functions that the trial mocks or watches, now or later.

The child records each file that it loads, and then reads the trial's order. So only a child that
has loaded a tool's file needs a signal to read it again. `capture/child_guard.py` is the other end.
Functions are imported by name, since the child may be a test that patches `open` or `os.write`.
"""

from __future__ import annotations

import gc
import os
import sys
from io import FileIO
from marshal import dumps, loads
from os import access, chmod, close, fsdecode, getpid, getppid, mkdir, readlink, write
from os import open as open_descriptor
from os.path import dirname, normpath
from time import perf_counter_ns
from types import CodeType, FrameType, FunctionType

from .kensa_closures import tool_of
from .kensa_copies import absolute, find_copies, follow_load, is_file
from .kensa_hooks import hidden, spare_later_hooks
from .kensa_swapping import Nested, diverted
from .kensa_watching import watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .kensa_closures import Mark
    from .kensa_copies import Source

NOTE_LOST = 0o100
"""In the mode of the file of notes, if a child could not note a call there."""
FORKED = "*"
"""In the record of a fork of the trial, in place of all the files that the trial had loaded."""
FROM_TEXT = "<"
"""In a record, before the name of a function or class that was defined with no file."""

_STARTS = ("subprocess.Popen", "os.exec", "os.posix_spawn")


def identity(pid: int) -> str:
    """On Linux: when a process began, and its program if that may be read. Empty once it ends."""
    began = ""
    try:
        with FileIO(f"/proc/{pid}/stat") as file:
            state, *fields = file.read().rpartition(b")")[2].split()
        began = "" if state == b"Z" else f"{int(fields[18])} "
        return began + readlink(f"/proc/{pid}/exe")
    except PermissionError:
        return began
    except (OSError, ValueError):
        return ""


class Guard:
    def __init__(self, variable: str, *, inherited: int = 0) -> None:
        """A fork has the mocks themselves, up to the order whose number is `inherited`."""
        order, _, self._path = variable.partition(":")
        self._variable = variable
        self._order: dict[str, Any] = loads(bytes.fromhex(order))
        self._inherited = inherited
        self._born_ns = perf_counter_ns()
        self._loaded = {FORKED} if inherited else set()
        self._loading: list[CodeType] = []
        self._diverted: set[object] = set()
        self._lineage: list[int] = []
        self._next_handler: object = None
        self._variables = set(os.environ.items())
        self._signals = 0
        self._is_obeying = False

    def start(self) -> None:
        if os.name == "posix" and not self._order["is_over"]:
            try:
                self._listen()
            except ValueError:  # A subinterpreter, whose process has a record already.
                pass
            else:
                self._enlist("forked" if self._inherited else "started")
                os.register_at_fork(after_in_child=lambda: self._enlist("forked"))
        sys.addaudithook(self._on_audit)
        spare_later_hooks()

    def _listen(self) -> None:
        signal: Any = __import__("_signal")
        self._next_handler = signal.signal(signal.SIGURG, self._on_signal)
        usual_pause = signal.pause

        def pause() -> None:
            """Wait until a signal other than Kensa's arrives."""
            before = None
            while before != self._signals:
                before = self._signals
                usual_pause()

        for module in (signal, sys.modules.get("signal")):
            if getattr(module, "pause", None) is usual_pause:
                vars(module)["pause"] = pause

    def _enlist(self, how: str) -> None:
        """Begins this process's record. No file stays open, since a daemon would close it."""
        self._lineage.append(getpid())
        try:  # noqa: SIM105
            mkdir(self._path + ".children", 0o700)
        except OSError:
            pass
        lines = [how, identity(getpid()), *self._loaded]
        self._append(f".children/{getpid()}", "\n".join(lines), os.O_CREAT | os.O_TRUNC)
        if self._loaded:  # The trial may have looked for children before this one had a record.
            self._on_signal()

    def _append(self, suffix: str, line: str, flags: int = 0) -> bool:
        data = f"{line}\n".encode("utf-8", "surrogateescape")
        try:
            descriptor = open_descriptor(
                self._path + suffix, os.O_WRONLY | os.O_APPEND | flags, 0o600
            )
            try:
                return write(descriptor, data) == len(data)
            finally:
                close(descriptor)
        except OSError:  # This process is confined, or the trial is over.
            return False

    def _note_call(self, line: str) -> None:
        """A sandbox that may write to no file, or open none, can still change a file's mode."""
        if not self._append(".notes", line):
            try:  # noqa: SIM105
                chmod(self._path + ".notes", 0o600 | NOTE_LOST)
            except OSError:
                pass

    def _tools(self) -> dict[Source, dict[Mark, tuple[str, bool]]]:
        """By function, then by its mark: the tool, and whether a call must be stopped now."""
        try:
            with FileIO(self._path) as file:
                self._order = loads(file.read())
        except FileNotFoundError:  # There is no mock yet, or the trial is over.
            if not self._order["outlasts_trial"]:
                return {}
        except OSError:
            pass
        tools: dict[Source, dict[Mark, tuple[str, bool]]] = {}
        for source, mark, tool, number, stops, pid in self._order["functions"]:
            if number > self._inherited and pid in (None, getpid(), getppid(), *self._lineage):
                tools.setdefault(source, {})[mark] = tool, stops
        return tools

    def _on_audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "exec":
            if type(args[0]) is CodeType and not args[0].co_filename.startswith("<frozen "):
                self._loading.append(args[0])
                try:
                    self._on_load(args[0])
                finally:
                    self._loading.remove(args[0])
        elif event == "os.putenv":
            self._variables.add((fsdecode(args[0]), fsdecode(args[1])))
        elif event in _STARTS:
            has_tools = self._tools() or self._order["functions"]
            if has_tools and access(__file__, os.R_OK):
                hidden(_commands).adapt_start(event, args, self._variable)

    def _on_load(self, module: CodeType) -> None:
        file = normpath(absolute(module.co_filename))
        if file.startswith(dirname(__file__)):
            return
        names = [file]
        if not access(file, os.F_OK):
            names += [FROM_TEXT + c.co_name for c in module.co_consts if type(c) is CodeType]
        if new := [each for each in names if each not in self._loaded]:
            self._loaded.update(new)
            self._append(f".children/{getpid()}", "\n".join(new))
        if tools := self._tools():
            follow_load(module, tools, self._divert)
        is_isolated = sys.flags.ignore_environment or sys.flags.no_site
        if is_isolated and not self._inherited and file.endswith("/multiprocessing/util.py"):
            hidden(_commands).hand_flags_on(self._variable)

    def _on_signal(self, number: int = 0, frame: FrameType | None = None) -> None:
        self._signals += 1
        if not (self._is_obeying or self._loading):  # The trial signals until it has an answer.
            self._is_obeying = True
            try:
                self._obey()
            except Exception:  # The program must not see an error of Kensa's.
                pass
            finally:
                self._is_obeying = False
        if number and callable(self._next_handler):
            self._next_handler(number, frame)

    def _obey(self) -> None:
        """Divert the functions that exist already, and tell the trial that this is done."""
        sources, number = list(self._tools()), self._order["number"]
        if new := [each for each in sources if each not in self._diverted]:
            is_early = _is_yet_to_define(new)
            gc.unfreeze()
            find_copies(new, gc.get_objects(), self._divert)
            if is_early:
                return
            self._diverted.update(new)
        if sources:
            self._append(".notes", f"heard {getpid()} {number}")

    def _divert(self, source: Source, place: FunctionType | Nested) -> None:
        def handle(real: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            found, is_sure = tool_of(real, self._tools().get(source, {}))
            tool, stops = found or ("", False)
            if stops or not is_sure:
                self._note_call(f"{'called' if is_sure else 'unsure'} {tool}")
            if stops:
                # A built-in class: a pool hangs on an error that its parent cannot unpickle.
                raise RuntimeError(f"{tool} is mocked by the trial that started this process.")
            if not (tool and is_sure):
                return real(*args, **kwargs)
            return watch(real, args, kwargs, lambda call: self._report(tool, call))

        diverted(place, handle, []).__enter__()

    def _report(self, tool: str, call: dict[str, object]) -> None:
        """It names each variable whose value is in the call, so that the trial can mask secrets."""
        call = {**call, "tool": tool, "born_ns": self._born_ns}
        data = dumps(call, 2).replace(b"\\", b"")  # A value may have been quoted.
        call["variables"] = [
            (name, value)
            for name, value in list(self._variables)
            if value.strip().replace("\\", "").encode("utf-8", "surrogatepass") in data
        ]
        self._note_call(f"ran {dumps(call, 2).hex()}")


def _commands() -> Any:
    """Imported late, since most children start no program."""
    from . import kensa_commands

    return kensa_commands


def _is_yet_to_define(sources: list[Source]) -> bool:
    """Whether some thread is loading the file of one of these, and is not past its `def`."""
    frames: list[FrameType | None] = list(sys._current_frames().values())
    for frame in frames:
        while frame:
            code, at = frame.f_code, frame.f_lineno or 0
            is_module = code.co_name == "<module>"
            if is_module and any(at <= s[2] and is_file(code.co_filename, s[0]) for s in sources):
                return True
            frame = frame.f_back
    return False
