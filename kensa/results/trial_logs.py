"""Reads the log of a trial that was cut off."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from kensa.core.errors import UsageError
from kensa.core.files import read_lines
from kensa.records.events import EVENTS_SCHEMA, SpanEnded, TrialEvent, TrialFinished
from kensa.records.settings import Settings
from kensa.records.trial import Evidence


def salvage_log(log: Path | None, settings: Settings) -> Evidence:
    from kensa.authoring.evidence import salvage

    return salvage([event for event in _events(log) if isinstance(event, SpanEnded)], settings)


def outcome_in(log: Path | None) -> TrialFinished | None:
    """A trial may have finished just before the runner could hear of it."""
    return next((event for event in _events(log) if isinstance(event, TrialFinished)), None)


def _events(log: Path | None) -> Iterator[TrialEvent]:
    if log:
        with contextlib.suppress(UsageError):  # Cut off before or while it wrote.
            yield from read_lines(log, TrialEvent, EVENTS_SCHEMA)
