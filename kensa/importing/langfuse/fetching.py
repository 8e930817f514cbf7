"""Pages through a Langfuse project's newest traces, and fetches each of them whole."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote

from kensa.core.errors import UsageError
from kensa.importing.containers.json_stream import Found, split
from kensa.importing.containers.records import read_record
from kensa.importing.items import Item, Progress, SkippedRecord
from kensa.importing.langfuse.client import Client, NotFound
from kensa.importing.langfuse.connection import load_connection
from kensa.records.span import Span
from kensa.traces.dialects.values import amount, as_dict, as_list

_FIELDS = "core,basic,io,metadata,model,usage,trace_context"
# Rows hold whole prompts, and Cloud allows 5 MB a response.
_PAGE_SIZE = 50
_SOURCE = "langfuse"


@dataclass(frozen=True)
class Range:
    since: datetime | None
    until: datetime | None
    limit: int


@dataclass
class _Sighted:
    """What the pages showed of one trace."""

    root: Span | None = None
    has_children: bool = False

    def is_within(self, after_ns: int, before_ns: float) -> bool:
        """A root encloses its children. A row with neither may have siblings anywhere."""
        if self.root is None or self.root.end_ns is None or not self.has_children:
            return False
        return after_ns < self.root.start_ns and self.root.end_ns < before_ns


def fetch_traces(wanted: Range, progress: Progress) -> Iterator[Item]:
    def on_wait(wait_s: float) -> None:
        progress(f"Langfuse is busy: waiting {wait_s:g} s", 0, None)

    with contextlib.closing(Client(load_connection(), on_wait)) as client:
        pages = _pages(client, fromStartTime=_iso(wanted.since), toStartTime=_iso(wanted.until))
        try:
            first_page = next(pages)
        except NotFound:
            items = _from_older_server(client, wanted, progress)
        else:
            items = _from_pages(client, itertools.chain([first_page], pages), wanted, progress)
        if (first_item := next(items, None)) is None:
            raise UsageError(
                "Langfuse has no traces in that range. Widen --since and --until, "
                "or check that the keys are the right project's."
            )
        yield first_item
        yield from items


def _from_pages(
    client: Client, pages: Iterator[list[Any]], wanted: Range, progress: Progress
) -> Iterator[Item]:
    sighted: dict[str, _Sighted] = {}
    reached_ns = 0
    is_cut = False
    for number, rows in enumerate(pages, 1):
        for row, item in _read(rows, f"page {number}"):
            if isinstance(item, Span):
                trace_id, reached_ns = str(row.get("traceId")), item.start_ns
                if trace_id not in sighted and len(sighted) >= wanted.limit:
                    is_cut = True
                    continue
                trace = sighted.setdefault(trace_id, _Sighted())
                trace.root = trace.root if item.parent_id else item
                trace.has_children |= bool(item.parent_id)
            yield item
        progress("Fetching from Langfuse", len(sighted), None)
        if is_cut:
            break
    if not (is_cut or wanted.since or wanted.until):
        return
    # The limit and the time range cut through traces. Ask again for those that they may have cut.
    before_ns = wanted.until.timestamp() * 1e9 if wanted.until else float("inf")
    after_ns = reached_ns if is_cut else 0
    doubtful = [key for key, trace in sighted.items() if not trace.is_within(after_ns, before_ns)]
    for done, trace_id in enumerate(doubtful, 1):
        for rows in _pages(client, traceId=trace_id):
            yield from (item for _, item in _read(rows, "") if isinstance(item, Span))
        progress("Completing traces", done, len(doubtful))


def _pages(client: Client, **query: str | None) -> Iterator[list[Any]]:
    """An empty page that has a cursor is not the end."""
    cursor, used = None, set()
    while True:
        page = client.get(
            "v2/observations",
            fields=_FIELDS,
            expandMetadata="attributes",
            limit=_PAGE_SIZE,
            cursor=cursor,
            **query,
        )
        yield as_list(page.get("data"))
        if not (cursor := as_dict(page.get("meta")).get("cursor")):
            return
        if str(cursor) in used:
            raise UsageError(
                "Langfuse gave the same page twice. Check for a cache or proxy in front of it."
            )
        used.add(str(cursor))


def _read(rows: list[Any], place: str) -> Iterator[tuple[Any, Item]]:
    for index, row in enumerate(rows):
        if item := read_record(Found(f"{place}, data[{index}]", row), _SOURCE):
            yield row, item


def _from_older_server(client: Client, wanted: Range, progress: Progress) -> Iterator[Item]:
    """Servers before version 4 list traces, and give each one's observations on request."""
    fetched: set[str] = set()
    bounds = {"fromTimestamp": _iso(wanted.since), "toTimestamp": _iso(wanted.until)}
    for number in itertools.count(1):
        page = client.get("traces", page=number, limit=_PAGE_SIZE, **bounds)
        for listed in as_list(page.get("data")):
            # New traces push others on to the next page, where they are listed again.
            if (trace_id := str(as_dict(listed).get("id"))) not in fetched:
                fetched.add(trace_id)
                yield from _older_trace(client, trace_id, f"page {number}, trace {len(fetched)}")
                progress("Fetching from Langfuse", len(fetched), None)
                if len(fetched) >= wanted.limit:
                    return
        if number >= (amount(as_dict(page.get("meta")), "totalPages") or 0):
            return


def _older_trace(client: Client, trace_id: str, place: str) -> Iterator[Item]:
    try:
        trace = client.get(f"traces/{quote(trace_id, safe='')}")
    except NotFound:
        yield SkippedRecord(f"{_SOURCE}, {place}", "it was listed, and then not found")
        return
    yield from filter(None, (read_record(found, _SOURCE) for found in split(trace, place)))


def _iso(moment: datetime | None) -> str | None:
    return moment.isoformat().replace("+00:00", "Z") if moment else None
