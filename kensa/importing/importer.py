"""An import from start to end: gather spans by trace, normalise, redact, and store what is new."""

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from msgspec.structs import replace

from kensa.core.errors import StorageError, UsageError
from kensa.core.files import IMPORTS_DIR, LineWriter, writing
from kensa.importing.items import Item, Progress, SkippedRecord
from kensa.importing.redaction import Redactor
from kensa.importing.spool import MAX_TRACE_BYTES, MAX_TRACE_SPANS, Parts, Spool
from kensa.importing.summary import summarise
from kensa.records.imported import ImportedTrace
from kensa.records.settings import Settings
from kensa.traces.imported import stored_traces

# Enough to find the pattern in them. The rest are only counted.
_MAX_LISTED_PROBLEMS = 100
# A file that begins with this many bad records, and no good one, is some other kind of file.
_MAX_PROBLEMS_BEFORE_A_SPAN = 10_000
_DAMAGED = "A record in or next to this trace could not be read, so its counts may be too low."
_TOO_LARGE = f"it has over {MAX_TRACE_SPANS:,} spans or {MAX_TRACE_BYTES // 10**6} MB; skipped it"


@dataclass
class ImportResult:
    imported: int = 0
    updated: int = 0
    """Traces that were stored before, and now have more spans."""
    already_stored: int = 0
    with_gaps: int = 0
    """Of the imported and updated, those of which something is unknown."""
    bad_records: int = 0
    problems: list[dict[str, str]] = field(default_factory=list)
    redacted: dict[str, int] = field(default_factory=dict)
    """How many distinct values of each kind."""

    def note(self, problem: SkippedRecord) -> None:
        self.bad_records += 1
        if len(self.problems) < _MAX_LISTED_PROBLEMS:
            self.problems.append({"place": problem.place, "cause": problem.cause})

    @property
    def found(self) -> int:
        return self.imported + self.updated + self.already_stored


def import_traces(
    sources: Mapping[str, Iterable[Item]], settings: Settings, progress: Progress
) -> ImportResult:
    """Spans of one trace are joined across `sources`, which are given by name."""
    try:
        with contextlib.closing(Spool()) as spool, new_import() as add:
            importer = _Importer(spool, settings, add)
            for name, items in sources.items():
                importer.gather(name, items)
            importer.finish(progress)
    except sqlite3.OperationalError as error:
        raise StorageError(
            f"Cannot sort the spans in the temporary folder: {error}. An import needs about as "
            "much free space there as the export takes. Free some, or set TMPDIR to another."
        ) from error
    return importer.outcome


class _Importer:
    def __init__(
        self, spool: Spool, settings: Settings, add: Callable[[ImportedTrace], None]
    ) -> None:
        self.outcome = ImportResult()
        self._spool = spool
        self._prices = settings.prices
        self._add = add
        self._redactor = Redactor(settings.redact, spool.number_for)
        spool.note_stored(stored_traces())

    def gather(self, name: str, items: Iterable[Item]) -> None:
        good, bad, first_problem = 0, 0, None
        for item in items:
            if isinstance(item, SkippedRecord):
                self.outcome.note(item)
                bad, first_problem = bad + 1, first_problem or item
                if not good and bad >= _MAX_PROBLEMS_BEFORE_A_SPAN:
                    break
            else:
                good += 1
            if isinstance(item, ImportedTrace):
                if self._is_wanted(item.id, item.span_count):
                    self._keep(item)
                    self._spool.note_stored([item])
            elif item.trace_id:
                try:
                    self._spool.add(item, name)
                except RecursionError:
                    place = f"{name}, trace {self._redactor.identifier(item.trace_id)}"
                    self.outcome.note(SkippedRecord(place, "a span is nested too deeply"))
        if not good:
            raise _no_traces(name, first_problem)

    def finish(self, progress: Progress) -> None:
        total = self._spool.trace_count()
        source, too_large = "", None
        for done, parts in enumerate(self._spool.traces(), 1):
            source, trace_id = parts.source, self._redactor.identifier(parts.trace_id)
            if parts.is_too_large:
                too_large = SkippedRecord(f"{source}, trace {trace_id}", _TOO_LARGE)
                self.outcome.note(too_large)
            elif parts.spans and self._is_wanted(trace_id, len(parts.spans)):
                self._keep(self._summary(trace_id, parts))
            progress("Normalising", done, total)
        if not self.outcome.found:
            raise _no_traces(source, too_large)
        self.outcome.redacted = self._spool.private_counts

    def _summary(self, trace_id: str, parts: Parts) -> ImportedTrace:
        trace = summarise(parts.spans, self._prices, parts.heading)
        gaps = trace.gaps + [_DAMAGED] * parts.is_damaged
        return replace(trace, id=trace_id, source=parts.source, gaps=gaps)

    def _is_wanted(self, trace_id: str, span_count: int) -> bool:
        stored = self._spool.stored_span_count(trace_id)
        if stored is None:
            self.outcome.imported += 1
        elif span_count > stored:
            self.outcome.updated += 1
        else:
            self.outcome.already_stored += 1
            return False
        return True

    def _keep(self, trace: ImportedTrace) -> None:
        self.outcome.with_gaps += bool(trace.gaps)
        self._add(self._redactor.trace(trace))


def _no_traces(name: str, problem: SkippedRecord | None) -> UsageError:
    cause = f" {problem.place}: {problem.cause}." if problem else ""
    return UsageError(
        f"Found no traces in {name}.{cause} Kensa reads UTF-8 JSON or JSON Lines from OTLP, "
        "Jaeger, Langfuse, OpenTelemetry's console exporter and kensa.instrument()."
    )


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
