"""Wraps `send` in httpx and httpx2, to see each model request. It changes no request or reply."""

import contextlib
import datetime
import functools
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

import msgspec

from kensa.capture.audit import accounted_for, reach_model
from kensa.capture.model_request import Attempt, recognise
from kensa.capture.sink import Sink, active_sink
from kensa.wire.registry import provider_at, runs_a_model

_LAST_EVENT = re.compile(
    rb"^(?:data: ?\[DONE\]|event: ?(?:message_stop|response\.(?:completed|incomplete|failed)))",
    re.M,
)
_patched: set[type] = set()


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


def patch_clients(httpx: Any) -> None:
    if httpx.Client in _patched:  # httpx2 can stand in for httpx.
        return
    _patched.add(httpx.Client)
    sync_send, async_send = httpx.Client.send, httpx.AsyncClient.send

    @functools.wraps(sync_send)
    def send(client: Any, request: Any, **options: Any) -> Any:
        if (sink := active_sink()) is None:
            return sync_send(client, request, **options)
        with _Sending(httpx, sink, request) as sending:
            if response := sending.replayed():
                if not options.get("stream"):
                    response.read()
            else:
                response = sync_send(client, request, **options)
            return sending.watch(response)

    @functools.wraps(async_send)
    async def send_async(client: Any, request: Any, **options: Any) -> Any:
        if (sink := active_sink()) is None:
            return await async_send(client, request, **options)
        with _Sending(httpx, sink, request) as sending:
            if response := sending.replayed():
                if not options.get("stream"):
                    await response.aread()
            else:
                response = await async_send(client, request, **options)
            return sending.watch(response)

    httpx.Client.send = send
    httpx.AsyncClient.send = send_async


class _Sending:
    def __init__(self, httpx: Any, sink: Sink, request: Any) -> None:
        self._httpx = httpx
        self._sink = sink
        self._request = request
        self._attempt: Attempt | None = None

    def __enter__(self) -> "_Sending":
        request, url = self._request, self._request.url
        self._sink.did_io(f"sent a request to {url.host}")
        if known := recognise(request):
            self._attempt = Attempt(self._sink, request, *known)
        else:
            from_sdk = request.headers.get("user-agent", "").removeprefix("Async")
            at_provider = bool(provider_at(url.host)) or from_sdk.startswith(
                ("OpenAI", "Anthropic")
            )
            if runs_a_model(request.method, url.path, at_provider=at_provider):
                reach_model(self._sink, f"{url.host}{url.path}")
        self._was_accounted_for = accounted_for.get()
        accounted_for.set(True)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        accounted_for.set(self._was_accounted_for)
        if error is not None and self._attempt and not self._attempt.is_over:
            self._attempt.unanswered(error)

    def replayed(self) -> Any:
        if not (self._attempt and self._sink.replaying):
            return None
        attempt = self._attempt
        found = self._sink.recorded_reply(attempt.actor, attempt.path, attempt.request)
        if isinstance(found, str):
            # An exception from here would be taken for a lost connection, and retried.
            body = msgspec.json.encode({"error": {"type": "kensa_replay", "message": found}})
            return self._response(400, "application/json", body, retried=False)
        exchange, retried = found
        if exchange.status is None:
            raise self._transport_error(exchange.response)
        error = self._transport_error(exchange.broken_by) if exchange.broken_by else None
        body = exchange.response.encode()
        return self._response(exchange.status, exchange.content_type, body, error, retried=retried)

    def watch(self, response: Any) -> Any:
        if self._attempt is None:
            return response
        if hasattr(response, "_content"):
            self._attempt.answered(response, response.content, read_all=True)
        else:
            watched = for_library(WatchedBody, self._httpx)
            response.stream = watched(self._httpx, response, self._attempt)
        return response

    def _transport_error(self, described: str) -> Exception:
        name, _, text = described.partition(": ")
        kinds = {kind.__name__: kind for kind in _subclasses(self._httpx.TransportError)}
        error: Exception = kinds.get(name, self._httpx.ReadTimeout)(text, request=self._request)
        return error

    def _response(
        self,
        status: int,
        content_type: str,
        body: bytes,
        error: Exception | None = None,
        *,
        retried: bool,
    ) -> Any:
        # The SDKs obey these, so a recorded retry happens again, and without its wait.
        retry = {"retry-after-ms": "1"} if retried else {"x-should-retry": "false"}
        headers = {"content-type": content_type} | (retry if status >= 400 else {})
        stream = for_library(ReplayedBody, self._httpx)(body, error)
        response = self._httpx.Response(
            status, headers=headers, stream=stream, request=self._request
        )
        response.elapsed = datetime.timedelta()
        return response


def _subclasses(kind: type) -> Iterator[type]:
    each: type
    for each in kind.__subclasses__():
        yield each
        yield from _subclasses(each)
