"""Reads the traces that `kensa import` stored."""

from collections.abc import Iterator
from pathlib import Path

from kensa.core.files import IMPORTS_DIR, read_lines
from kensa.records.imported import IMPORTED_SCHEMA, ImportedTrace


def stored_files() -> list[Path]:
    """One for each import that added something, oldest first."""
    return sorted(IMPORTS_DIR.glob("*.jsonl"))


def stored_traces() -> Iterator[ImportedTrace]:
    """Each trace once, in the order of import."""
    for path in stored_files():
        yield from read_lines(path, ImportedTrace, IMPORTED_SCHEMA)
