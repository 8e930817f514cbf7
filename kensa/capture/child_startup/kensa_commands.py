"""Rewrites a command whose Python would skip `sitecustomize.py`, so that it runs that first.

`python -I agent.py` becomes `python -I sitecustomize.py ORDER agent.py`, with its flags kept.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))
STARTUP = os.path.join(FOLDER, "sitecustomize.py")
VARIABLE = "KENSA_SPOOL_MOCKS"

_KENSA = os.path.dirname(os.path.dirname(FOLDER)) + os.sep
_PYTHON = re.compile(r"(?:python|pypy)(?:3[\d.]*t?)?(?:\.exe)?")
_SHELL = re.compile(r"(?:ba|da|z)?sh")
# The words that may come before a Python. After others, such as `ssh`, it may run elsewhere.
_PREFIX = re.compile(
    r"(?:(?:\w+=\S*|[\d.]+[smh]?|--?|-i|-n|-o[L0]|-u \w+|then|do|else|if|!|\{"
    r"|(?:\S*/)?(?:env|exec|nice|nohup|setsid|stdbuf|time|timeout)"
    r"|(?:\S*/)?(?:uv|poetry|pdm|pipenv|hatch) run(?: --(?:no-\w+|frozen|locked|quiet))*) )*"
)
_DROPS_VARIABLES = re.compile(r"-[iu]?$|PYTHONPATH=")
# As in CPython's getopt.c: flags, and then an option with a value or the dash that ends options.
_OPTIONS = re.compile(
    r"-([bBdEiIOPqRsStuvx]*)(?:([cmWX]|-(?:check-hash-based-pycs|jit)?$)(.*))?", re.DOTALL
)
_TOKEN = re.compile(
    r"""(?P<end><<|\#)|(?P<operator>\d*[<>]&?|[;&|()\n`])"""
    r"""|(?:[^\s;&|()<>`'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+""",
    re.DOTALL,
)


def program_of(words: Sequence[str]) -> tuple[str, int, list[str]] | None:
    """Of a Python's command: its flags, where its program begins, and the words which that
    one splits into. An empty word among them marks the end of Python's own options.

    None if it is no Python, or has an option such as -V, with which it runs no program."""
    if not words or not _PYTHON.fullmatch(os.path.basename(words[0])):
        return None
    flags, place = "", 1
    while place < len(words) and words[place].startswith("-") and words[place] != "-":
        if not (option := _OPTIONS.fullmatch(words[place])):
            return None
        flags += option[1]
        if option[2] in ("c", "m"):
            own = [f"-{option[1]}"] if option[1] else []
            return flags, place, [*own, "", f"-{option[2]}", *filter(None, [option[3]])]
        if option[2] == "-":
            place += 1
            if words[place : place + 1] in (["-c"], ["-m"]):  # Here it is the name of a file.
                return flags, place, ["", f"./{words[place]}"]
            break
        place += 2 if option[2] and not option[3] else 1
    return (flags, place, ["", *words[place : place + 1]]) if place <= len(words) else None


def adapted(words: Sequence[str], variable: str, *, is_told: bool = True) -> list[str]:
    """`is_told` says that its environment has the variables that lead to the guard."""
    words = list(words)
    if change := _change(words, variable, is_told):
        words[change[0] : change[0] + 1] = change[1]
    return words


def adapted_line(line: str, variable: str, *, is_told: bool = True) -> str:
    """For a shell. It is left alone from a comment or a here-document on."""
    is_told = is_told and "PYTHONPATH" not in line
    commands: list[list[re.Match[str]]] = [[]]
    for token in _TOKEN.finditer(line):
        if token["end"]:
            break
        if token["operator"]:
            commands.append([])
        else:
            commands[-1].append(token)
    for tokens in reversed(commands):
        words = ["".join(shlex.split(each[0])) for each in tokens]
        # A shell within this one is left alone, since its line would have to be quoted anew.
        if not (change := _change(words, variable, is_told)) or STARTUP not in change[1]:
            continue
        place, new = change
        if place == len(words):
            start = end = tokens[-1].end()
        elif new[-1] == words[place]:  # It stays as it was written, for the shell to expand.
            start, end, new = tokens[place].start(), tokens[place].start(), new[:-1]
        elif "$" not in words[place]:
            start, end = tokens[place].span()
        else:
            continue
        line = f"{line[:start]} {shlex.join(new)} {line[end:]}"
    return line


def with_interpreter(words: Sequence[str], path: str) -> list[str]:
    """The command that the system makes of a script's first line."""
    if not os.path.isfile(path):  # Opening a pipe would wait for its writer.
        return list(words)
    try:
        with open(path, "rb") as file:
            first = os.fsdecode(file.readline(256)) if file.read(2) == b"#!" else ""
    except OSError:
        first = ""
    if not (head := first.strip().split(None, 1)):
        return list(words)
    if os.path.basename(head[0]) == "env":
        head = [head[0], *(each for each in first.split()[1:] if each != "-S")]
    return [*head, path, *words[1:]]


def leads_to_guard(environment: Mapping[Any, Any]) -> bool:
    """A folder ahead of this one may have its own `sitecustomize.py`, as tracing launchers do."""
    first = str(environment.get("PYTHONPATH")).partition(os.pathsep)[0]
    return VARIABLE in environment and first == FOLDER


def adapt_start(event: str, args: tuple[Any, ...], variable: str) -> None:
    """In a child or a fork, given the audit event of a program that is about to start."""
    if type(args[1]) not in (list, tuple):
        return
    environment: Mapping[Any, Any] = os.environ if args[-1] is None else args[-1]
    words = list(map(os.fsdecode, args[1]))
    if (changed := adapted(words, variable, is_told=leads_to_guard(environment))) == words:
        return
    if event == "os.exec":  # If it fails, it raises what the first attempt would have.
        os.execve(args[0], changed, environment)
    elif type(args[1]) is list:  # The very list that will be run.
        args[1][:] = changed


def hand_flags_on(variable: str) -> None:
    """multiprocessing gives its children this Python's -I, -E or -S, and raises no audit event."""
    import subprocess

    flags = vars(subprocess)["_args_from_interpreter_flags"]
    vars(subprocess)["_args_from_interpreter_flags"] = lambda: [*flags(), STARTUP, variable]


def _change(words: list[str], variable: str, is_told: bool) -> tuple[int, list[str]] | None:
    """The place of one word, and the words that replace it."""
    names = [os.path.basename(each) for each in words]
    runners = (at for at, n in enumerate(names) if _PYTHON.fullmatch(n) or _SHELL.fullmatch(n))
    first = next((at for at in runners if "=" not in words[at]), None)
    if first is None:
        return None
    if not _PREFIX.fullmatch("".join(f"{each.replace(' ', '_')} " for each in words[:first])):
        return None
    is_told = is_told and not any(map(_DROPS_VARIABLES.match, words[:first]))
    if _SHELL.fullmatch(names[first]):
        if len(words) < first + 3 or not re.fullmatch(r"-[a-z]*c", words[first + 1]):
            return None
        return first + 2, [adapted_line(words[first + 2], variable, is_told=is_told)]
    if not (program := program_of(words[first:])):
        return None
    flags, place, pieces = program
    if (is_told and not set("IES") & set(flags)) or pieces[-1].startswith(_KENSA):
        return None
    gap = pieces.index("")
    return first + place, [*pieces[:gap], STARTUP, variable, *pieces[gap + 1 :]]
