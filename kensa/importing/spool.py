"""Groups spans by trace on disk, since an export holds them in any order and may outgrow memory."""

import itertools
import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from kensa.importing.items import Heading, SkippedRecord
from kensa.records.imported import ImportedTrace
from kensa.records.span import Span

# One trace is normalised in memory. These keep an import under 500 MB.
MAX_TRACE_BYTES = 100_000_000
MAX_TRACE_SPANS = 100_000

_TABLES = """
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -32000;
    CREATE TABLE part (trace TEXT, key TEXT, data BLOB, UNIQUE (trace, key));
    CREATE TABLE stored (id TEXT PRIMARY KEY, span_count INT) WITHOUT ROWID;
    CREATE TABLE private (kind TEXT, value BLOB, number INT, PRIMARY KEY (kind, value));
"""


@dataclass
class Parts:
    trace_id: str
    source: str = ""
    spans: list[Span] = field(default_factory=list)
    heading: Heading | None = None
    is_damaged: bool = False
    is_too_large: bool = False


class Spool:
    """SQLite's unnamed database: no other process can open it, and it ends with this one."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(_TABLES)
        self._counts: dict[str, int] = {}

    def close(self) -> None:
        self._db.close()

    def add(self, item: Span | Heading | SkippedRecord, source: str) -> None:
        """A span that was exported twice is kept once."""
        key = f"span {item.span_id}" if isinstance(item, Span) else type(item).__name__
        row = (item.trace_id, key, pickle.dumps((source, item)))
        self._db.execute("REPLACE INTO part VALUES (?, ?, ?)", row)

    def trace_count(self) -> int:
        return int(self._db.execute("SELECT count(DISTINCT trace) FROM part").fetchone()[0])

    def traces(self) -> Iterator[Parts]:
        rows = self._db.execute("SELECT trace, data FROM part ORDER BY trace, key")
        for trace_id, its_rows in itertools.groupby(rows, lambda row: row[0]):
            parts, size = Parts(trace_id), 0
            for _, data in its_rows:
                size += len(data)
                parts.source, item = pickle.loads(data)
                if isinstance(item, Span):
                    parts.spans.append(item)
                elif isinstance(item, Heading):
                    parts.heading = item
                else:
                    parts.is_damaged = True
                if size > MAX_TRACE_BYTES or len(parts.spans) > MAX_TRACE_SPANS:
                    parts.is_too_large = True
                    break
            yield parts

    def note_stored(self, traces: Iterable[ImportedTrace]) -> None:
        rows = ((trace.id, trace.span_count) for trace in traces)
        self._db.executemany("REPLACE INTO stored VALUES (?, ?)", rows)

    def stored_span_count(self, trace_id: str) -> int | None:
        row = self._db.execute("SELECT span_count FROM stored WHERE id = ?", (trace_id,)).fetchone()
        return int(row[0]) if row else None

    def number_for(self, kind: str, value: str) -> int:
        """Counts the distinct private values of each kind, of which there may be millions."""
        key = (kind, value.encode("utf-8", "surrogatepass"))
        query = "SELECT number FROM private WHERE kind = ? AND value = ?"
        if row := self._db.execute(query, key).fetchone():
            return int(row[0])
        number = self._counts[kind] = self._counts.get(kind, 0) + 1
        self._db.execute("INSERT INTO private VALUES (?, ?, ?)", (*key, number))
        return number

    @property
    def private_counts(self) -> dict[str, int]:
        return dict(self._counts)
