"""A run's folder: its journal of events, written as they happen, beside each trial's log."""

import datetime
import os
from collections.abc import Iterator
from pathlib import Path

from kensa.core.files import RUNS_DIR, LineWriter, read_lines, writing
from kensa.process import platform
from kensa.records.events import EVENTS_SCHEMA, RunEvent

_JOURNAL = "events.jsonl"


def new_run_id(now: datetime.datetime) -> str:
    return f"{now:%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"


def folder_of(run_id: str) -> Path:
    return RUNS_DIR / run_id


def stored_journals() -> list[Path]:
    return list(RUNS_DIR.glob(f"*/{_JOURNAL}"))


def journal_of(run_id: str) -> Path:
    return folder_of(run_id) / _JOURNAL


def read_events(journal: Path) -> Iterator[RunEvent]:
    return read_lines(journal, RunEvent, EVENTS_SCHEMA)


class Journal:
    def __init__(self, run_id: str) -> None:
        self.folder = folder_of(run_id).absolute()
        self._writer = LineWriter(journal_of(run_id))
        self.is_ours = platform.try_lock(self._writer.fileno())
        """False while another runner is at work on this run."""

    def drop_torn_line(self) -> None:
        path = self._writer.path
        with writing(path):
            os.truncate(path, path.read_bytes().rfind(b"\n") + 1)

    def write(self, event: RunEvent) -> None:
        self._writer.write(event)

    def close(self) -> None:
        self._writer.close()
