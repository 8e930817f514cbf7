"""Runs the rest of a Python's command line as Python would have, once the guard is in place."""

from __future__ import annotations

import builtins
import os
import sys
from types import ModuleType


class _Final(tuple):  # type: ignore[type-arg]
    """A command that the guard does not rewrite, since it is no plain list or tuple."""


# What Python puts in a script's globals.
_NOT_CACHED = {"__cached__": None} if sys.version_info < (3, 15) else {}


def run(words: list[str]) -> None:
    first = words[0] if words else ""
    original: list[str] = getattr(sys, "orig_argv", [sys.executable, *sys.argv])
    original[len(original) - len(sys.argv) :] = words
    if first in ("-c", "-m"):
        is_program = len(words) > 1
    else:
        has_input = bool(sys.flags.interactive) or not os.isatty(0)
        is_program = has_input if first in ("", "-") else os.path.exists(first)
    if not is_program:
        # Python itself says what is wrong. The empty variable has the supervisor leave it be.
        os.execve(sys.executable, _Final(original), {**os.environ, "KENSA_SPOOL_MOCKS": ""})
    own = sys.modules["__main__"]
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __loader__=vars(sys)["__loader__"])
    if "__annotations__" in vars(own):
        vars(main)["__annotations__"] = {}
    try:
        _run_in(main, first, words[1:])
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        raise SystemExit(1) from None


def _run_in(main: ModuleType, first: str, rest: list[str]) -> None:
    sys.argv[:] = [first, *(rest[1:] if first in ("-c", "-m") else rest)]
    if first == "-m":
        _look_first_in(os.getcwd())
        __import__("runpy")._run_module_as_main(rest[0])
        return
    source: str | bytes
    if first == "-c":
        _look_first_in("")
        source, file = rest[0], "<string>"
    elif first in ("", "-"):
        _look_first_in("")
        if sys.flags.interactive:  # Python gives its prompt once this script has ended.
            return
        source, file = sys.stdin.buffer.read(), "<stdin>"
    else:
        file = os.path.join(os.getcwd(), first)
        if os.path.isdir(file) or (os.path.isfile(file) and _is_archive(file)):
            sys.path.insert(0, file)
            __import__("runpy")._run_module_as_main("__main__", False)
            return
        _look_first_in(os.path.dirname(os.path.realpath(file)))
        with open(file, "rb") as script:
            source = script.read()
        if _skips_a_line():
            source = b"\n" + source.partition(b"\n")[2]
        loaders = sys.modules["_frozen_importlib_external"]
        main.__loader__ = loaders.SourceFileLoader("__main__", file)
        if file.endswith(".pyc"):
            vars(main).update(__file__=file, **_NOT_CACHED)
            exec(loaders.SourcelessFileLoader("__main__", file).get_code("__main__"), vars(main))
            return
    if first != "-c":
        vars(main).update(__file__=file, **_NOT_CACHED)
    exec(compile(source, file, "exec", dont_inherit=True), vars(main))


def _skips_a_line() -> bool:
    """Whether Python was given -x, which `sys.flags` does not show."""
    words = getattr(sys, "orig_argv", [""])[1:]
    if not any(each.startswith("-") and "x" in each for each in words[: -len(sys.argv)]):
        return False
    from .kensa_commands import program_of

    program = program_of(["python", *words])
    return program is not None and "x" in program[0]


def _look_first_in(folder: str) -> None:
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path.insert(0, folder)


def _is_archive(file: str) -> bool:
    import zipimport

    try:
        zipimport.zipimporter(file)
    except ImportError:
        return False
    return True
