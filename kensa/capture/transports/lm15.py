"""Wraps the HTTP client that DSPy brings with it, which is built on bare sockets."""

import dataclasses
from collections.abc import Callable
from typing import Any

from kensa.capture.chain import Serve
from kensa.capture.patches import Args, Kwargs, Wrapper, assign
from kensa.capture.sending import Captured, Sending
from kensa.capture.sink import Sink, active_sink
from kensa.capture.transports.bodies import ReplayedBody, WatchedBody
from kensa.wire.exchange import wire_request


def stream(lm15: Any, wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    if (sink := active_sink()) is None:
        return wrapped(*args, **kwargs)
    request = args[0] if args else kwargs["request"]
    with _sending(lm15, sink, request) as sending:
        if sending.served:
            sending.wait(for_whole=False)
            response = _replayed(lm15, lm15.TransportResponse, sending.served, lambda _: None)
        else:
            response = wrapped(_to_send(request, sending))
        return _watched(response, sending.captured)


async def stream_async(lm15: Any, wrapped: Wrapper, _: Any, args: Args, kwargs: Kwargs) -> Any:
    async def release(was_read: bool) -> None:
        """A served reply holds no connection."""

    if (sink := active_sink()) is None:
        return await wrapped(*args, **kwargs)
    request = args[0] if args else kwargs["request"]
    with _sending(lm15, sink, request) as sending:
        if sending.served:
            await sending.wait_async(for_whole=False)
            response = _replayed(lm15, lm15.AsyncTransportResponse, sending.served, release)
        else:
            response = await wrapped(_to_send(request, sending))
        return _watched(response, sending.captured)


def _sending(lm15: Any, sink: Sink, request: Any) -> Sending:
    sent = wire_request(request.method, request.url, request.headers, request.body)
    return Sending(sink, sent, (lm15.TransportError,))


def _to_send(request: Any, sending: Sending) -> Any:
    kept = [each for each in request.headers if each[0].lower() not in sending.headers]
    edits = {"url": sending.edited.url, "body": sending.edited.body} if sending.edited else {}
    return dataclasses.replace(request, headers=[*kept, *sending.headers.items()], **edits)


def _replayed(lm15: Any, kind: Any, served: Serve, release: Callable[[bool], object]) -> Any:
    error = None
    if served.error:
        error = (lm15.ReadTimeout if served.timed_out else lm15.ReadError)(served.error)
        if served.status is None:
            raise error
    head = {"status": served.status, "reason": "", "headers": list(served.headers.items())}
    return kind(
        **head, http_version="HTTP/1.1", chunks=ReplayedBody(served, error), release=release
    )


def _watched(response: Any, captured: Captured | None) -> Any:
    if captured:
        captured.begin(response.status, response.headers, None)
        usual_release = response._release

        def release(was_read: bool) -> Any:
            captured.end(read_all=was_read)
            return usual_release(was_read)

        assign(response, _chunks=WatchedBody(response._chunks, captured), _release=release)
    return response
