"""`instrument()`: the same capture outside an eval, written to a file that `kensa import` reads."""

import logging
import os
from pathlib import Path

import msgspec

from kensa.capture.history import History
from kensa.capture.install import patch_libraries
from kensa.capture.sink import Owner, Sink, Sinks
from kensa.core.errors import StorageError
from kensa.core.files import LineWriter
from kensa.core.secrets import remember_environment
from kensa.records.events import EVENTS_SCHEMA, SpanEnded
from kensa.records.span import Span
from kensa.wire.shapes import Json


def instrument(trace_dir: str | os.PathLike[str] | None = None) -> None:
    """Append this process's spans to `spans.jsonl` in `trace_dir`, or else in KENSA_TRACE_DIR.

    With neither, it does nothing.
    """
    if not (folder := trace_dir or os.environ.get("KENSA_TRACE_DIR")):
        return
    remember_environment()
    previous, Sinks.file = Sinks.file, _SpanFile(Path(folder).expanduser() / "spans.jsonl")
    if isinstance(previous, _SpanFile):
        previous.close()
    patch_libraries()


class _Conversations(History):
    """An application serves many, so each trace must hold its own from the start."""

    def _older_news(self, messages: list[Json]) -> set[int]:
        if messages and all("response" not in part for part in messages[-1]["parts"]):
            self._system = None
        return super()._older_news(messages)


class _SpanFile(Sink):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.history = _Conversations()
        self._writer = LineWriter(path)
        self._has_failed = False

    def ended(self, owner: Owner, span: Span) -> None:
        event = msgspec.to_builtins(SpanEnded(actor="agent", span=span))
        try:
            # Many processes append, so any line may be the first: each names the format.
            self._writer.write({"schema": EVENTS_SCHEMA} | event)
        except (StorageError, ValueError) as error:  # A full disk must not stop the application.
            if not self._has_failed:
                logging.getLogger("kensa").warning("Spans are being lost. %s", error)
            self._has_failed = True

    def close(self) -> None:
        self._writer.close()
