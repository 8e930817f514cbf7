"""Wraps `do_open` in `urllib.request`, through which each of its HTTP requests goes."""

import copy
import functools
from typing import Any
from urllib.parse import urlsplit

from kensa.capture.sending import Sending
from kensa.capture.sink import active_sink
from kensa.wire.exchange import WireRequest, wire_request


def patch(urllib_request: Any) -> None:
    original = urllib_request.AbstractHTTPHandler.do_open

    @functools.wraps(original)
    def do_open(handler: Any, http_class: Any, req: Any, **options: Any) -> Any:
        if (sink := active_sink()) is None:
            return original(handler, http_class, req, **options)
        from kensa.capture.transports import http_client

        request = wire_request(req.get_method(), req.full_url, req.header_items(), req.data)
        with Sending(sink, request, (OSError, urllib_request.http.client.HTTPException)) as sending:
            if edited := sending.edited:
                req = _with_edits(req, edited)
            for name, value in sending.headers.items():
                req.add_unredirected_header(name, value)
            response: Any
            if (served := sending.served) is None:
                response = original(handler, http_class, req, **options)
            elif served.status is None:
                raise (TimeoutError if served.timed_out else urllib_request.URLError)(served.error)
            else:
                response = http_client.replayed(served)
                response.url, response.msg = req.full_url, response.reason
            if captured := sending.captured:
                captured.begin(response.status, response.headers.items())
                http_client.watch(response, captured)
            return response

    urllib_request.AbstractHTTPHandler.do_open = do_open


def _with_edits(req: Any, edited: WireRequest) -> Any:
    """A copy, since the agent may send its own again."""
    path, req = urlsplit(req.full_url).path, copy.copy(req)
    req.headers, req.unredirected_hdrs = dict(req.headers), dict(req.unredirected_hdrs)
    req.data = edited.body
    # Setting full_url would undo a proxy.
    req.selector = req.selector.replace(path, urlsplit(edited.url).path, 1)
    return req
