"""Changes the agent's model requests before they are sent and recorded.

An edit is a function in `sink.request_edits`. It changes a `Draft` in place, or raises
`EditRefused`. Every adapter then sends the edited request, and a replay looks that one up.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from urllib.parse import quote, unquote, urlsplit

from kensa.capture.signing import is_signed, signed_again
from kensa.core.errors import KensaError
from kensa.wire.exchange import WireRequest
from kensa.wire.registry import ModelRoute
from kensa.wire.shapes import Json


@dataclass(kw_only=True)
class Draft:
    route: ModelRoute
    """Of the request as the agent made it."""
    body: Json
    path: str
    """Not percent-encoded."""


Edit = Callable[[Draft], None]


class EditRefused(KensaError):
    """The request cannot be changed as was asked, and so must not be sent."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def edit(request: WireRequest, route: ModelRoute, edits: Iterable[Edit]) -> WireRequest | None:
    """None if no edit changed anything."""
    draft = Draft(route=route, body=json.loads(request.body), path=request.path)
    for each in edits:
        each(draft)
    is_same_body = draft.body == route.body
    if is_same_body and draft.path == request.path:
        return None
    body = request.body if is_same_body else json.dumps(draft.body).encode()
    url = _with_path(request.url, draft.path)
    headers = {**request.headers, "content-length": str(len(body))}
    if is_signed(request.headers):
        if (signature := signed_again(url, headers, body)) is None:
            raise EditRefused(
                "signed_request",
                f"Kensa cannot change a request to {request.host}: it has an AWS SigV4 signature "
                "that botocore did not make in this process. Use a Bedrock API key "
                "(AWS_BEARER_TOKEN_BEDROCK), or run the agent in the trial's own process.",
            )
        headers |= signature
    return replace(request, url=url, path=draft.path, body=body, headers=headers)


def _with_path(url: str, path: str) -> str:
    """The steps that did not change keep the client's own spelling."""
    parts = urlsplit(url)
    if unquote(parts.path) == path:
        return url
    old = parts.path.split("/")
    head: list[str] = []
    tail: list[str] = []
    while len(old) > 1 and path.startswith(step := f"{unquote(old[0])}/"):
        head.append(old.pop(0))
        path = path.removeprefix(step)
    while len(old) > 1 and path.endswith(step := f"/{unquote(old[-1])}"):
        tail.insert(0, old.pop())
        path = path.removesuffix(step)
    # Bedrock takes a model's ARN as one step. Google's `model:action` must keep its colon.
    middle = quote(path, safe="" if head[-1:] == ["model"] else "/:@")
    return parts._replace(path="/".join([*head, middle, *tail])).geturl()
