"""Streams the spans out of exported files."""

import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path

from kensa.core.errors import UsageError
from kensa.importing.containers.json_stream import Broken, JsonStream
from kensa.importing.containers.records import read_record
from kensa.importing.items import Item, Problem, Progress
from kensa.importing.stitching import Stitcher
from kensa.records.span import Span

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".json.gz", ".jsonl.gz", ".ndjson.gz")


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
                        yield Problem(f"{name}, {found.place}", found.cause, harmed)
                    elif item := read_record(found, name):
                        if isinstance(item, Span):
                            item = stitcher.place(item)
                            last_trace_id = item.trace_id
                        yield item
                    progress(label, raw.tell() if size else 0, size or None)
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                yield Problem(name, f"it cannot be unzipped to its end: {error}", last_trace_id)
