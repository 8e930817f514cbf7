"""The byte streams of a reply: one that copies as the agent reads, and one that replays."""

import contextlib
import functools
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

from kensa.traces.capture.attempts import Attempt

_LAST_EVENT = re.compile(
    rb"^(?:data: ?\[DONE\]|event: ?(?:message_stop|response\.(?:completed|incomplete|failed)))",
    re.M,
)


@functools.cache
def for_library(kind: type, httpx: Any) -> Any:
    """httpx and httpx2 each insist on their own base classes."""
    return type(kind.__name__, (kind, httpx.SyncByteStream, httpx.AsyncByteStream), {})


class WatchedBody:
    def __init__(self, httpx: Any, response: Any, attempt: Attempt) -> None:
        self._stream = response.stream
        self._httpx = httpx
        self._head = httpx.Response(response.status_code, headers=response.headers, stream=self)
        self._attempt = attempt
        self._chunks: list[bytes] = []
        self._in_last_event = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Iterator[bytes]:
        with self._reading():
            for chunk in self._stream:
                yield self._copy(chunk)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._stream)
        try:
            with self._reading():
                async for chunk in chunks:
                    yield self._copy(chunk)
        finally:
            if hasattr(chunks, "aclose"):
                await chunks.aclose()

    def close(self) -> None:
        self._finish(read_all=False)
        self._stream.close()

    async def aclose(self) -> None:
        self._finish(read_all=False)
        await self._stream.aclose()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # The others, such as GeneratorExit, are the agent's choice to stop reading.
            self._finish(read_all=False, error=error if isinstance(error, Exception) else None)
            raise
        self._finish(read_all=True)

    def _copy(self, chunk: bytes) -> bytes:
        self._chunks.append(chunk)
        # An agent may stop at the last event, and never close the stream.
        self._in_last_event = self._in_last_event or _LAST_EVENT.search(chunk) is not None
        if self._in_last_event and chunk.endswith((b"\n\n", b"\r\n\r\n")):
            self._finish(read_all=True)
        return chunk

    def _finish(self, *, read_all: bool, error: BaseException | None = None) -> None:
        if self._attempt.is_over:
            return
        head, content = self._head, b"".join(self._chunks)
        self._chunks.clear()
        if "content-encoding" in head.headers:
            with contextlib.suppress(self._httpx.DecodingError):
                content = self._httpx.Response(200, headers=head.headers, content=content).content
        self._attempt.answered(head, content, read_all=read_all, error=error)


class ReplayedBody:
    def __init__(self, content: bytes, error: Exception | None) -> None:
        self._content = content
        self._error = error

    def __iter__(self) -> Iterator[bytes]:
        yield self._content
        if self._error:
            raise self._error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self:
            yield chunk
