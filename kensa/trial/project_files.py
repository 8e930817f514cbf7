"""Tells the project's own source files from those of Python, Kensa and other libraries."""

import contextlib
import functools
import itertools
import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

_NOT_OWN = (
    sysconfig.get_path("stdlib") + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<",
)
# Far more than a project has. It stops a search that began in a home folder.
_MAX_FOLDERS = 5000

_looked_at: set[str] = set()
_own_names: dict[str, None] = {}


@functools.cache
def is_own_file(file: str) -> bool:
    return not (file.startswith(_NOT_OWN) or "site-packages" in file or "dist-packages" in file)


def own_modules() -> list[ModuleType]:
    """The loaded ones. Only new modules are looked at: in a fork, each look copies a page."""
    with contextlib.suppress(RuntimeError):  # Another thread is importing.
        new = itertools.takewhile(lambda name: name not in _looked_at, reversed(sys.modules))
        _look_at(list(new))
    if len(_looked_at) != len(sys.modules):
        _looked_at.clear()
        _look_at(list(sys.modules))
    return [each for each in map(sys.modules.get, _own_names) if type(each) is ModuleType]


def _look_at(names: list[str]) -> None:
    _looked_at.update(names)
    for name in names:
        module = sys.modules.get(name)
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if isinstance(file, str) and is_own_file(file):
            _own_names[name] = None


def source_files(root: Path) -> Iterator[Path]:
    """The project's own Python files, apart from its tests."""
    for _, (folder, inner, names) in zip(range(_MAX_FOLDERS), os.walk(root), strict=False):
        if "pyvenv.cfg" in names or not is_own_file(folder):
            inner.clear()
            continue
        inner[:] = [n for n in inner if n[0] != "." and n not in ("node_modules", "build")]
        sources = (n for n in names if n.endswith(".py") and not n.startswith(("test", "conftest")))
        files = (Path(folder, name) for name in sources)
        yield from (file for file in files if file.is_file() and os.access(file, os.R_OK))
