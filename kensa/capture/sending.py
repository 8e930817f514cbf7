"""What every HTTP adapter does around a request: account for it, capture it, or replay it."""

import json
import sys
from collections.abc import Iterable
from dataclasses import replace

from kensa.capture.attempt import Attempt
from kensa.capture.chain import NO_RETRY, Call, Refuse, Serve, actor_of
from kensa.capture.io_events import in_flight, reach_model
from kensa.capture.mcp.http import McpPost
from kensa.capture.model_request import ModelRequest
from kensa.capture.side_request import SideRequest
from kensa.capture.sink import RemoteRequest, Sink
from kensa.core import clock
from kensa.core.secrets import remember
from kensa.records.trial import Fault
from kensa.wire.compression import compress
from kensa.wire.exchange import WireRequest
from kensa.wire.registry import ModelRoute, credentials_in, is_at_provider, reaches_model, route_of
from kensa.wire.side_requests import SideRoute, is_telemetry, side_route_of

Captured = Attempt | McpPost
"""What an adapter shows the reply to."""

_JSON = {"content-type": "application/json"}
_TELEMETRY_CLIENT = "OTel-OTLP-Exporter"


class Sending:
    """Entered around the library's own sending, which is skipped if there is a `served` reply."""

    def __init__(
        self,
        sink: Sink,
        request: WireRequest,
        transport_errors: tuple[type[BaseException], ...],
        *,
        proxy: tuple[str | None, int | None] = (None, None),
        from_native_code: bool = False,
        was_unseen: bool = False,
    ) -> None:
        """`proxy` is the host and port that the library will send it through.

        It `was_unseen` if it comes by a route that was not captured when the trial was recorded.
        """
        self.captured: Captured | None = None
        self.served: Serve | None = None
        self.headers: dict[str, str] = {}
        """For the adapter to add to the request."""
        self.edited: WireRequest | None = None
        """If set, the adapter sends its URL and body in place of the agent's."""
        self._remote: RemoteRequest | None = None
        self._sink = sink
        self._request = request
        self._transport_errors = transport_errors
        self._outer = in_flight.get()
        self._began_ns = clock.now_ns()
        self._from_native_code = from_native_code
        self._was_unseen = was_unseen
        # Either the gateway will capture it, or an adapter above a native transport has.
        self._is_anothers = sink.is_gateway(*proxy) or (
            from_native_code
            and any(
                (each.path, each.body) == (request.path, request.body)
                for each in list(sink.being_sent.values())
            )
        )

    def __enter__(self) -> "Sending":
        # One library may send through another, or through itself again.
        is_new = self._outer is None or self._request.body not in (self._outer.body, b"")
        if is_new and not self._is_anothers:
            self._account()
        if self.captured and not self._from_native_code:
            self._sink.being_sent[self] = self._request
        in_flight.set(self._request)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        in_flight.set(self._outer)
        self._sink.being_sent.pop(self, None)
        self._sink.sent(self._request, self._began_ns)
        if remote := self._remote:
            remote.answered_ns, remote.has_failed = clock.now_ns(), error is not None
        if error is not None and self.captured:
            self.captured.unanswered(error, cut_off=isinstance(error, self._transport_errors))

    def wait(self, *, for_whole: bool = True) -> None:
        """Until a served reply is due. An adapter that paces the body waits only for its start."""
        for wait_s in self._waits(for_whole):
            clock.sleep(wait_s)

    async def wait_async(self, *, for_whole: bool = True) -> None:
        for wait_s in self._waits(for_whole):
            await sleep_async(wait_s)

    def _waits(self, for_whole: bool) -> Iterable[float]:
        delivery = self.served.delivery if self.served else None
        return delivery.waits(for_whole=for_whole) if delivery else ()

    def _account(self) -> None:
        sink, request = self._sink, self._request
        if remote := sink.remote_request(request):
            sink.did_io(f"sent a request to {request.host}", explained=True)
            self._remote = remote
            self.headers["traceparent"] = f"00-{remote.trace_id}-{remote.span_id}-01"
            return
        route = route_of(request)
        if route is None and request.headers.get("user-agent", "").startswith(_TELEMETRY_CLIENT):
            return
        is_unread = not route and reaches_model(request, sink.is_models_address)
        side = None
        if not route:
            side = side_route_of(
                request, sink.replies, sink.is_models_address, runs_a_model=is_unread
            )
        is_read = bool(route or (side and side.reply_id in sink.replies))
        sink.saw_request(request, to_model=is_read or is_unread)
        is_explained = is_read or is_at_provider(request)
        sink.did_io(
            f"sent a request to {request.host}", explained=is_explained, is_remote=not is_explained
        )
        if route:
            self._capture(route)
        elif is_unread and not side:
            reach_model(sink, request.place)
        elif post := McpPost.of(sink, request):
            self.captured, self.served = post, post.served
        elif side:
            self._capture_side(side)

    def _capture_side(self, side: SideRoute) -> None:
        sink, request = self._sink, self._request
        is_traced = side.reply_id in sink.replies and side.reply_id not in sink.tests_own_replies
        if side.reply_id and not is_traced and request.method == "GET":
            # Its request is not in the trace, so neither its cost nor its calls can be placed.
            sink.reached_model(request.place)
        answer = sink.answer_side(side)
        if not isinstance(answer, Refuse):
            self.served = answer
        elif is_telemetry(request):
            self.served = Serve(status=200, headers=_JSON, body=b"{}")
        elif side.kind in ("probe", "notice"):
            self.served = replace(refusal("kensa_replay", answer.fault.message), status=404)
        else:
            sink.add_fault(answer.fault)
            self.served = refusal("kensa_replay", answer.fault.message)
        if side.is_recorded and sink.is_for_trial:
            self.captured = SideRequest(sink, side, actor_of(sink.owner()))
            for credential in credentials_in(request, json.loads(side.body())):
                remember(credential)
            if self.served:
                self.captured.replayed(self.served)

    def _capture(self, route: ModelRoute) -> None:
        sink, asked = self._sink, self._request
        for credential in credentials_in(asked, route.body):
            remember(credential)
        call, answer = sink.chain.run(Call(asked, route, sink.owner()))
        if isinstance(answer, Refuse):
            is_miss = answer.fault.kind == "replay"
            fault = _unseen(asked) if is_miss and self._was_unseen else answer.fault
            sink.add_fault(fault)
            self.served = refusal("kensa_replay" if is_miss else "kensa_edit", fault.message)
            if not is_miss:  # There is no request to record, since it could not be made.
                return
        else:
            self.served = answer
        if call.request is not asked:
            self._request = call.request
            self.edited = replace(call.request, body=compress(call.request.body, asked.encoding))
            self.headers |= dict(call.request.headers.items() - asked.headers.items())
            self.headers["content-length"] = str(len(self.edited.body))
            for credential in credentials_in(call.request, call.route.body):
                remember(credential)
        self.captured = ModelRequest(sink, call)
        if call.route.model != route.model:
            self.captured.sent_in_place_of(route.model)
        if self.served:
            self.captured.replayed(self.served)


def _unseen(request: WireRequest) -> Fault:
    message = (
        f"A child process sent a model request to {request.place}. Without the gateway, a "
        "recording holds none of a child's requests. Record again with `kensa eval --gateway`."
    )
    return Fault(kind="replay", code="not_replayable", message=message)


async def sleep_async(duration_s: float) -> None:
    import asyncio

    # httpx also runs under trio.
    library = asyncio if asyncio._get_running_loop() else sys.modules["trio"]
    await library.sleep(duration_s)


def refusal(kind: str, message: str) -> Serve:
    """An exception from here would be taken for a lost connection, and retried."""
    body = json.dumps({"error": {"type": kind, "message": message}}).encode()
    return Serve(status=400, headers=_JSON | NO_RETRY, body=body)
