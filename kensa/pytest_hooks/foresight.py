"""Reads from a test's source what it may ask of the trace, so the trial can look out for it."""

import functools
import re
from pathlib import Path
from types import FunctionType, ModuleType

import pytest

from kensa.trial.checks import CheckLog
from kensa.trial.project_files import is_own_file

_CHECK = re.compile(
    rb"\btools\.(?:exclude|include|order|count|names|called|matching|calls|executed)\b"
)
_QUOTED = re.compile(rb"""["']([\w*]+)["']""")


def foresee(item: pytest.Item, checks: CheckLog) -> None:
    for reads_status, names in map(_read, _files_of(item)):
        checks.caught.is_wanted |= reads_status
        checks.tripwires.names |= names


def _files_of(item: pytest.Item) -> set[str]:
    """The test's own, each conftest, and the project's files from which the test imports."""
    imported = vars(module).values() if (module := getattr(item, "module", None)) else ()
    things = [*imported, *item.config.pluginmanager.get_plugins()]
    files = [vars(each).get("__file__") for each in things if type(each) is ModuleType]
    files += [each.__code__.co_filename for each in things if type(each) is FunctionType]
    return {str(item.path), *filter(is_own_file, filter(None, files))}


@functools.cache
def _read(file: str) -> tuple[bool, set[str]]:
    text = Path(file).read_bytes() if file.endswith(".py") and Path(file).is_file() else b""
    if not _CHECK.search(text):
        return False, set()
    return b"status" in text, {each.decode() for each in _QUOTED.findall(text)}
