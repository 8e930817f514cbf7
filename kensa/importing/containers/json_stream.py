"""Finds the records in JSON of any size: one document, one a line, or several back to back.

Whatever fits in a small window is decoded whole by the standard library. Anything larger, or
broken, is opened one level at a time, so that memory is bounded and good records are kept.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

# The lists in which OTLP, Jaeger, Langfuse and home-made dumps keep their records.
_LISTS = (
    *("resourceSpans", "resource_spans", "batches", "scopeSpans", "scope_spans"),
    *("instrumentationLibrarySpans", "spans", "data", "traces", "observations"),
)
_WINDOW_CHARS = 1 << 18
# Many times the largest context window, images included.
MAX_RECORD_CHARS = 50_000_000
# An array of OTLP requests goes seven deep.
_MAX_DEPTH = 16
_SPACE = re.compile(r"[\s\ufeff]*")
_decoder = json.JSONDecoder(strict=False)


@dataclass(frozen=True, slots=True)
class Found:
    place: str
    value: Any
    is_envelope: bool = False
    """True for what is left of an object once its lists of records are taken out."""


@dataclass(frozen=True, slots=True)
class Broken:
    place: str
    cause: str
    is_stray: bool
    """True for text that never was JSON, such as a line of a log, and so cost no span."""


class _Unreadable(Exception):
    def __init__(self, cause: str, position: int) -> None:
        self.cause, self.position = cause, position


def split(value: Any, place: str, path: str = "", depth: int = 0) -> Iterator[Found]:
    """The records in a value that is already decoded."""
    if isinstance(value, list) and depth < _MAX_DEPTH:
        for index, item in enumerate(value):
            yield from split(item, place, f"{path}[{index}]", depth + 1)
        return
    is_object = isinstance(value, dict) and depth < _MAX_DEPTH
    lists = [key for key in _LISTS if isinstance(value.get(key), list)] if is_object else []
    for key in lists:
        yield from split(value.pop(key), place, f"{path}.{key}", depth + 1)
    yield Found(_place(place, path), value, is_envelope=bool(lists))


def _place(place: str, path: str) -> str:
    return f"{place}, {path.lstrip('.')}" if path else place


class JsonStream:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._text = ""
        self._at = 0
        self._kept = 0
        """Where the last record ended. After a fault, the search for the next begins here."""
        self._line = 1
        """Of `_kept`."""
        self._at_end = False

    def __iter__(self) -> Iterator[Found | Broken]:
        while opener := self._peek():
            self._keep()
            try:
                yield from self._walk("", 0)
            except _Unreadable as fault:
                yield self._recover(fault, is_stray=opener not in "{[")
            if self._peek() == ",":
                self._at += 1

    def _walk(self, path: str, depth: int) -> Iterator[Found]:
        opener = self._peek()
        self._keep()
        place = f"line {self._line}"
        self._fill(_WINDOW_CHARS)
        if opener not in ("[", "{") or depth >= _MAX_DEPTH:
            yield Found(_place(place, path), self._decode())
            return
        try:
            value, self._at = _decoder.raw_decode(self._text, self._at)
        except (ValueError, RecursionError):
            if opener == "{":
                yield from self._walk_object(place, path, depth)
            else:
                for index in self._members("]"):
                    yield from self._walk(f"{path}[{index}]", depth + 1)
        else:
            yield from split(value, place, path, depth)
        self._keep()

    def _walk_object(self, place: str, path: str, depth: int) -> Iterator[Found]:
        rest: dict[str, Any] = {}
        is_envelope = False
        for _ in self._members("}"):
            if self._peek() != '"':
                raise self._expected("a name in double quotes")
            key = self._decode()
            if self._peek() != ":":
                raise self._expected("':'")
            self._at += 1
            if key in _LISTS and self._peek() == "[":
                is_envelope = True
                yield from self._walk(f"{path}.{key}", depth + 1)
            else:
                rest[key] = self._decode()
        yield Found(_place(place, path), rest, is_envelope)

    def _members(self, closer: str) -> Iterator[int]:
        self._at += 1
        index = 0
        while self._peek() != closer:
            yield index
            index += 1
            if self._peek() == ",":
                self._at += 1
            elif self._peek() != closer:
                raise self._expected(f"',' or '{closer}'")
        self._at += 1

    def _decode(self) -> Any:
        self._peek()
        wanted = _WINDOW_CHARS
        while True:
            self._fill(wanted)
            if self._at - self._kept > MAX_RECORD_CHARS:
                raise self._too_large()
            try:
                value, end = _decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_open = error.msg.startswith("Unterminated")
                if not self._may_be_cut(len(self._text) if is_open else error.pos):
                    raise _Unreadable(_explain(error), error.pos) from None
            except (ValueError, RecursionError):
                raise _Unreadable("a value is nested too deeply or too long", self._at) from None
            else:
                if not self._may_be_cut(end):
                    self._at = end
                    return value
            if wanted >= MAX_RECORD_CHARS:
                raise self._too_large()
            wanted = min(wanted * 4, MAX_RECORD_CHARS)

    def _may_be_cut(self, position: int) -> bool:
        """By the window's edge. The longest token that it can spoil is a pair of escapes."""
        return not self._at_end and position > len(self._text) - 16

    def _too_large(self) -> _Unreadable:
        return _Unreadable(f"a record is longer than {MAX_RECORD_CHARS:,} characters", self._at)

    def _expected(self, what: str) -> _Unreadable:
        cause = f"not valid JSON (expected {what})" if self._peek() else "the file is cut short"
        return _Unreadable(cause, self._at)

    def _recover(self, fault: _Unreadable, *, is_stray: bool) -> Broken:
        """Go on from the next line that opens an object."""
        line = self._line + self._text.count("\n", self._kept, fault.position)
        self._at = self._kept
        while (found := self._text.find("\n{", self._at)) < 0 and not self._at_end:
            self._at = max(self._at, len(self._text) - 1)
            self._keep()
            self._fill(_WINDOW_CHARS)
        self._at = len(self._text) if found < 0 else found
        self._keep()
        # A line that was cut short runs on into the next, which is not at fault.
        line = min(line, self._line)
        skipped = "the rest of the file" if found < 0 else f"up to line {self._line}"
        is_one_line = self._line - line <= (found < 0)
        rest = "the rest of the line" if is_one_line else skipped
        return Broken(f"line {line}", f"{fault.cause}; skipped {rest}", is_stray)

    def _peek(self) -> str:
        """The next character that is not space, or nothing at the file's end."""
        while True:
            if space := _SPACE.match(self._text, self._at):
                self._at = space.end()
            if self._at < len(self._text) or self._at_end:
                return self._text[self._at : self._at + 1]
            if self._at - self._kept > MAX_RECORD_CHARS:
                self._keep()
            self._fill(_WINDOW_CHARS)

    def _keep(self) -> None:
        self._line += self._text.count("\n", self._kept, self._at)
        self._kept = self._at

    def _fill(self, wanted: int) -> None:
        missing = wanted - (len(self._text) - self._at)
        if missing > 0 and not self._at_end:
            more = self._file.read(missing + _WINDOW_CHARS)
            self._at_end = len(more) < missing + _WINDOW_CHARS
            self._text = self._text[self._kept :] + more
            self._at, self._kept = self._at - self._kept, 0


def _explain(error: json.JSONDecodeError) -> str:
    if error.msg.startswith("Invalid \\escape"):
        return "not valid JSON (a bad escape, or text that is not UTF-8)"
    return f"not valid JSON ({error.msg.removesuffix(' starting at').lower()})"
