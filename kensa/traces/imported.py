"""Reads the traces that `kensa import` stored."""

from collections.abc import Iterator

from kensa.core.files import IMPORTS_DIR, read_lines
from kensa.records.imported import IMPORTED_SCHEMA, ImportedTrace


def stored_traces() -> Iterator[ImportedTrace]:
    """Each trace once, the latest import first: it may hold a fuller copy of an earlier trace."""
    paths = sorted(IMPORTS_DIR.glob("*.jsonl"), reverse=True)
    seen: set[str] = set()
    for path in paths:
        is_oldest = path is paths[-1]
        for trace in read_lines(path, ImportedTrace, IMPORTED_SCHEMA):
            if trace.id not in seen:
                yield trace
                if not is_oldest:
                    seen.add(trace.id)
