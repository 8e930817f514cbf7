"""A reply's body as chunks, sync or async: one that is copied, and one that is served."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

from kensa.capture.chain import Serve
from kensa.capture.sending import Captured, sleep_async
from kensa.core import clock


class WatchedBody:
    def __init__(self, stream: Any, captured: Captured) -> None:
        self._stream = stream
        self._captured = captured

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __iter__(self) -> Iterator[bytes]:
        with self._reading():
            for chunk in self._stream:
                self._captured.feed(chunk)
                yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._stream)
        try:
            with self._reading():
                async for chunk in chunks:
                    self._captured.feed(chunk)
                    yield chunk
        finally:
            if hasattr(chunks, "aclose"):
                await chunks.aclose()

    def close(self) -> None:
        self._captured.end(read_all=False)
        self._stream.close()

    async def aclose(self) -> None:
        self._captured.end(read_all=False)
        await self._stream.aclose()

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # The others, such as GeneratorExit, are the agent's choice to stop reading.
            self._captured.end(
                read_all=False, error=error if isinstance(error, Exception) else None
            )
            raise
        self._captured.end(read_all=True)


class ReplayedBody:
    def __init__(self, served: Serve, error: Exception | None) -> None:
        delivery = served.delivery
        self._pieces = delivery.pieces(served.body) if delivery else [(0.0, served.body)]
        self._error = error

    def __iter__(self) -> Iterator[bytes]:
        for wait_s, piece in self._pieces:
            if wait_s:
                clock.sleep(wait_s)
            yield piece
        if self._error:
            raise self._error

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for wait_s, piece in self._pieces:
            if wait_s:
                await sleep_async(wait_s)
            yield piece
        if self._error:
            raise self._error
