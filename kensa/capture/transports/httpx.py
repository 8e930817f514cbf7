"""Wraps `send` in httpx and httpx2, to see each model request."""

import contextlib
import datetime
import functools
from dataclasses import replace
from typing import Any

from kensa.capture.chain import Serve
from kensa.capture.patches import Args, Kwargs, Wrapper, assign
from kensa.capture.sending import Captured, Sending
from kensa.capture.sink import Sink, active_sink
from kensa.capture.transports.bodies import ReplayedBody, WatchedBody
from kensa.wire.exchange import WireRequest, wire_request
from kensa.wire.registry import is_at_provider

_MAX_UPLOAD_BYTES = 256 << 20


def send(httpx: Any, wrapped: Wrapper, client: Any, args: Args, kwargs: Kwargs) -> Any:
    if (sink := active_sink()) is None:
        return wrapped(*args, **kwargs)
    request = args[0] if args else kwargs.pop("request")
    with _sending(httpx, sink, client, request) as sending:
        request = _to_send(httpx, request, sending)
        if sending.served:
            sending.wait(for_whole=False)
            response = _replayed(httpx, request, sending.served)
            if not kwargs.get("stream"):
                response.read()
        else:
            response = wrapped(request, **kwargs)
        return _watched(httpx, response, sending.captured)


async def send_async(httpx: Any, wrapped: Wrapper, client: Any, args: Args, kwargs: Kwargs) -> Any:
    if (sink := active_sink()) is None:
        return await wrapped(*args, **kwargs)
    request = args[0] if args else kwargs.pop("request")
    with _sending(httpx, sink, client, request) as sending:
        request = _to_send(httpx, request, sending)
        if sending.served:
            await sending.wait_async(for_whole=False)
            response = _replayed(httpx, request, sending.served)
            if not kwargs.get("stream"):
                await response.aread()
        else:
            response = await wrapped(request, **kwargs)
        return _watched(httpx, response, sending.captured)


def _sending(httpx: Any, sink: Sink, client: Any, request: Any) -> Sending:
    body = None
    with contextlib.suppress(httpx.RequestNotRead):
        body = request.content
    sent = wire_request(request.method, str(request.url), request.headers.items(), body)
    if (
        body is None
        and sink.is_for_trial
        and isinstance(request.stream, httpx.SyncByteStream)
        and _is_upload_to_provider(sent)
    ):
        sent = replace(sent, body=request.read())  # So that a replay can tell if the file changed.
    proxy = (None, None)
    with contextlib.suppress(AttributeError):
        url = client._transport_for_url(request.url)._pool._proxy_url
        proxy = (url.host.decode(), url.port)
    return Sending(sink, sent, (httpx.TransportError,), proxy=proxy)


def _is_upload_to_provider(request: WireRequest) -> bool:
    is_form = request.headers.get("content-type", "").startswith("multipart/form-data")
    size = request.headers.get("content-length", "")
    return (
        is_form and size.isdecimal() and int(size) <= _MAX_UPLOAD_BYTES and is_at_provider(request)
    )


def _to_send(httpx: Any, request: Any, sending: Sending) -> Any:
    if edited := sending.edited:  # A new one, since the agent may send its own again.
        kept = {"headers": request.headers, "extensions": request.extensions}
        request = httpx.Request(request.method, edited.url, content=edited.body, **kept)
    request.headers.update(sending.headers)
    return request


def _watched(httpx: Any, response: Any, captured: Captured | None) -> Any:
    if captured is None:
        return response
    headers = response.headers
    if hasattr(response, "_content"):
        captured.begin(response.status_code, headers.items(), None)
        captured.feed(response.content)
        captured.end(read_all=True)
    else:
        captured.begin(
            response.status_code,
            headers.items(),
            lambda body: httpx.Response(200, headers=headers, content=body).content,
        )
        assign(response, stream=_for_library(WatchedBody, httpx)(response.stream, captured))
    return response


def _replayed(httpx: Any, request: Any, served: Serve) -> Any:
    error = None
    if served.error:
        name, _, text = served.error.partition(": ")
        kind = getattr(httpx, name, None)
        is_known = isinstance(kind, type) and issubclass(kind, httpx.TransportError)
        error = (kind if kind and is_known else httpx.ReadTimeout)(text, request=request)
        if served.status is None:
            raise error
    stream = _for_library(ReplayedBody, httpx)(served, error)
    response = httpx.Response(served.status, headers=served.headers, stream=stream, request=request)
    response.elapsed = datetime.timedelta()
    return response


@functools.cache
def _for_library(kind: type, httpx: Any) -> Any:
    """httpx and httpx2 each insist on their own base classes."""
    return type(kind.__name__, (kind, httpx.SyncByteStream, httpx.AsyncByteStream), {})
