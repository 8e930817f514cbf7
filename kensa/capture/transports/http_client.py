"""Watches and replays a response of `http.client`, on which urllib and urllib3 both stand.

urllib3 reads chunks past that response, from its socket's file, so that file is what is watched.
"""

import io
from collections.abc import Callable
from http.client import HTTPResponse, IncompleteRead, responses
from types import SimpleNamespace
from typing import Any, cast

from kensa.capture.model_request import ModelRequest
from kensa.capture.sending import Served


def watch(response: HTTPResponse, captured: ModelRequest) -> None:
    if response.fp is None or response.length == 0:
        captured.end(read_all=True)
    else:
        response.fp = cast(Any, _WatchedFile(response, captured))


def replayed(served: Served) -> HTTPResponse:
    data = io.BufferedReader(io.BytesIO(as_http(served)))
    response = HTTPResponse(cast(Any, SimpleNamespace(makefile=lambda mode: data)), method="POST")
    response.begin()
    return response


def as_http(served: Served) -> bytes:
    """A reply that had broken off promises one byte more than it holds."""
    status = served.status or 502
    headers = served.headers | {"content-length": str(len(served.body) + bool(served.error))}
    lines = [f"HTTP/1.1 {status} {responses.get(status, 'Error')}", "connection: close"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode("latin-1") + served.body


class _WatchedFile:
    def __init__(self, response: HTTPResponse, captured: ModelRequest) -> None:
        self._file = response.fp
        self._captured = captured
        self._is_chunked = bool(response.chunked)
        self._left = 0 if self._is_chunked else response.length
        """Of the body, or of the chunk that is being read. None if the body ends at EOF."""
        self._size_line = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int | None = -1) -> bytes:
        data: bytes = self._call(self._file.read, size)
        return self._copy(data, at_eof=size is None or size < 0 or len(data) < size)

    def read1(self, size: int = -1) -> bytes:
        data: bytes = self._call(self._file.read1, size)
        return self._copy(data, at_eof=size != 0 and not data)

    def readline(self, size: int = -1) -> bytes:
        data: bytes = self._call(self._file.readline, size)
        return self._copy(data, at_eof=size != 0 and not data)

    def readinto(self, buffer: Any) -> int:
        count: int = self._call(self._file.readinto, buffer)
        self._copy(bytes(memoryview(buffer)[:count]), at_eof=count < len(buffer))
        return count

    def close(self) -> None:
        self._captured.end(read_all=False)
        self._file.close()

    def _call(self, read: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return read(argument)
        except OSError as error:
            self._captured.end(read_all=False, error=error)
            raise

    def _copy(self, data: bytes, *, at_eof: bool) -> bytes:
        if self._is_chunked:
            self._unchunk(data)
        else:
            self._captured.feed(data)
            self._left = None if self._left is None else self._left - len(data)
        if (self._left == 0 and not self._is_chunked) or (at_eof and self._left is None):
            self._captured.end(read_all=True)
        elif at_eof:
            self._captured.end(read_all=False, error=IncompleteRead(b""))
        return data

    def _unchunk(self, data: bytes) -> None:
        while data and not self._captured.is_over:
            if self._left:
                piece, data = data[: self._left], data[self._left :]
                self._left -= len(piece)
                self._captured.feed(piece)
                continue
            line, ended, data = data.partition(b"\n")
            self._size_line += line
            if ended:
                size, self._size_line = self._size_line.partition(b";")[0].strip(), b""
                try:
                    self._left = int(size or b"0", 16)  # A blank line ends each chunk.
                except ValueError as error:
                    self._captured.end(read_all=False, error=error)
                if size and not self._left:
                    self._captured.end(read_all=True)
