"""Writes an import's traces as one file, which appears whole or not at all."""

import contextlib
import os
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from kensa.core.files import IMPORTS_DIR, LineWriter, writing
from kensa.records.imported import ImportedTrace


@contextlib.contextmanager
def new_import() -> Iterator[Callable[[ImportedTrace], None]]:
    """Gives the function that adds a trace. An import that adds none leaves nothing behind."""
    path = IMPORTS_DIR / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{os.getpid()}.jsonl"
    draft = path.with_suffix(".draft")
    writers: list[LineWriter] = []

    def add(trace: ImportedTrace) -> None:
        if not writers:
            writers.append(LineWriter(draft))
        writers[0].write(trace)

    try:
        try:
            yield add
        finally:
            for writer in writers:
                writer.close()
        if writers:
            with writing(path):
                draft.replace(path)
    finally:
        if writers:
            draft.unlink(missing_ok=True)
