"""Streams the spans out of exported files."""

import gzip
import io
import zlib
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from kensa.core.errors import UsageError
from kensa.importing.containers.json_stream import Broken, JsonStream
from kensa.importing.containers.records import read_record
from kensa.importing.items import Item, Progress, SkippedRecord
from kensa.records.span import Span
from kensa.traces.calls import CAPTURED, RECORDED
from kensa.traces.dialects.conversation import read_prompt, read_reply
from kensa.traces.dialects.kinds import kind_of
from kensa.traces.dialects.tool_spans import read_tool_span
from kensa.traces.tool_calls import spelling

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".json.gz", ".jsonl.gz", ".ndjson.gz")
# Far more tool calls than an application has under way at once.
_MAX_REMEMBERED = 50_000


class Stitcher:
    def __init__(self) -> None:
        self._asked_in: OrderedDict[int, str] = OrderedDict()
        """Trace ids, by the hash of a request's id and by that of its name and arguments."""

    def place(self, span: Span) -> Span:
        """The span, moved to the trace that it continues, if any."""
        if span.parent_id is not None:
            return span
        if span.attributes.get(RECORDED) and kind_of(span) == "tool":
            run = read_tool_span(span)
            return self._moved(span, [hash((run.name, spelling(run.arguments)))])
        if span.attributes.get(CAPTURED):
            span = self._moved(span, [hash(key) for key in read_prompt(span.attributes).results])
            for request in read_reply(span.attributes).requests:
                for key in (hash(request.key), hash((request.name, spelling(request.arguments)))):
                    self._asked_in[key] = span.trace_id
                    self._asked_in.move_to_end(key)
            while len(self._asked_in) > _MAX_REMEMBERED:
                self._asked_in.popitem(last=False)
        return span

    def _moved(self, span: Span, keys: list[int]) -> Span:
        trace_id = next(filter(None, map(self._asked_in.get, reversed(keys))), None)
        return replace(span, trace_id=trace_id) if trace_id else span


def read_files(source: Path, progress: Progress) -> Iterator[Item]:
    """`source` is a file, or a folder of them."""
    try:
        paths = [source]
        if source.is_dir():
            paths = sorted(
                each for each in source.iterdir() if each.name.lower().endswith(_SUFFIXES)
            )
        stitcher = Stitcher()
        for path in paths:
            yield from _read_file(path, stitcher, progress)
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename or source}: {error.strerror}.") from error


def _read_file(path: Path, stitcher: Stitcher, progress: Progress) -> Iterator[Item]:
    name, label, size = str(path), f"Reading {path.name}", path.stat().st_size
    last_trace_id = None
    with path.open("rb") as raw:
        data = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
        # A byte that is not UTF-8 becomes a bad escape, which costs one record and not the file.
        with io.TextIOWrapper(data, "utf-8-sig", "backslashreplace") as text:
            try:
                for found in JsonStream(text):
                    if isinstance(found, Broken):
                        harmed = None if found.is_stray else last_trace_id
                        yield SkippedRecord(f"{name}, {found.place}", found.cause, harmed)
                    elif item := read_record(found, name):
                        if isinstance(item, Span):
                            item = stitcher.place(item)
                            last_trace_id = item.trace_id
                        yield item
                    progress(label, raw.tell() if size else 0, size or None)
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                yield SkippedRecord(
                    name, f"it cannot be unzipped to its end: {error}", last_trace_id
                )
