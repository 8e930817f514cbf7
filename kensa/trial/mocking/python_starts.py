"""Gives the guard to each Python that a trial's processes start, whatever program starts it.

This runs in the supervisor, while the kernel holds the start. Hosts load it first of all, so it
imports little.
"""

from __future__ import annotations

import contextlib
import os
import re
from typing import TYPE_CHECKING

from kensa.capture.child_startup.kensa_commands import (
    STARTUP,
    VARIABLE,
    adapted,
    leads_to_guard,
    program_of,
    with_interpreter,
)

if TYPE_CHECKING:
    from kensa.process.held_start import HeldStart
    from kensa.process.supervisor import Mocked, Screening, Started

_TOO_OLD_FOR_GUARD = re.compile(r"python(?:2[\d.]*|3\.[0-7]m?)")


def screen(start: Started, held: HeldStart, mocked: Mocked) -> Screening:
    """A Python that cannot be given the guard is refused, if it may import a tool."""
    words = with_interpreter(start.arguments, start.path)
    if not program_of(words):
        return ""
    environment = held.environment()
    if environment.get(VARIABLE) == "":  # The guard has no program to run, and has stepped aside.
        return ""

    def guarded(given: list[str]) -> list[str]:
        is_told = leads_to_guard(environment)
        return given[:1] + adapted([words[0], *given[1:]], mocked.variable, is_told=is_told)[1:]

    process = f"/proc/{start.pid}"
    orders = os.path.dirname(mocked.variable.partition(":")[2])
    is_same_user = os.stat(process).st_uid == os.geteuid()
    program = os.path.realpath(words[0]) if os.path.isabs(words[0]) else start.path
    is_too_old = _TOO_OLD_FOR_GUARD.fullmatch(os.path.basename(program))
    if is_same_user and not is_too_old and _sees(process, STARTUP) and _sees(process, orders):
        with contextlib.suppress(OSError):
            if guarded(words) == words:
                return ""
            held.change_arguments(guarded)
            return "guarded"
    from kensa.trial.mocking.unguarded import may_import

    files = (file for file in mocked.files if _sees(process, file))
    if any(may_import(words, file, mocked.project, process) for file in files):
        return "refused"
    return "" if _sees(process, mocked.project) else "apart"


def _sees(process: str, path: str) -> bool:
    """Whether the path means the same to it, which it need not in a container."""
    try:
        return os.path.samefile(f"{process}/root{path}", path)
    except OSError:
        return False
