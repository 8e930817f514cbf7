"""Runs a watched function in a child, and describes its call as the trial's own process would."""

from __future__ import annotations

import sys
from os import getpid, urandom
from time import perf_counter_ns
from types import AsyncGeneratorType, CoroutineType, FrameType, FunctionType, GeneratorType

from .kensa_swapping import Relay

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MAX_DEPTH = 20


def watch(
    real: FunctionType,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    report: Callable[[dict[str, object]], None],
) -> Any:
    """`report` is given the call as it begins, and again as it ends."""
    names = real.__code__.co_varnames[: real.__code__.co_argcount]
    given = {**dict(zip(names, args)), **kwargs}  # noqa: B905
    call: dict[str, object] = {
        "id": urandom(8).hex(),
        "pid": getpid(),
        "arguments": {k: _plain(v) for k, v in given.items() if k not in ("self", "cls")},
        "client": _client_port(),
        "start_ns": perf_counter_ns(),
    }
    items: list[object] = []

    def ended(result: object = None, error: BaseException | None = None) -> Any:
        has_failed = error is not None and not isinstance(error, GeneratorExit)
        said = f"{type(error).__name__}: {error}" if has_failed else None
        report({**call, "end_ns": perf_counter_ns(), "result": _plain(result), "error": said})
        return result

    async def awaited(work: Any) -> Any:
        try:
            return ended(await work)
        except BaseException as error:
            ended(error=error)
            raise

    def read(inner: Any) -> Any:
        resume, value = inner.send, None
        while True:
            try:
                item = resume(value)
            except StopIteration as stop:
                ended(items)
                return stop.value
            except BaseException as error:
                ended(error=error)
                raise
            items.append(_plain(item))
            try:
                resume, value = inner.send, (yield item)
            except BaseException as thrown:
                resume, value = inner.throw, thrown

    async def read_async(inner: Any) -> Any:
        relay = Relay(inner)
        try:
            async for item in relay:
                items.append(_plain(item))
                with relay:
                    relay.send((yield item))
        except BaseException as error:
            ended(error=error)
            raise
        ended(items)

    report(call)
    try:
        result = real(*args, **kwargs)
    except BaseException as error:
        ended(error=error)
        raise
    if type(result) is CoroutineType:
        return awaited(result)
    if type(result) is AsyncGeneratorType:
        return read_async(result)
    return read(result) if type(result) is GeneratorType else ended(result)


def _client_port() -> int | None:
    """Of the connection whose request this code is serving, under `socketserver` or ASGI."""
    frame: FrameType | None = sys._getframe()
    while frame:
        code, client = frame.f_code, None
        if code.co_name == "finish_request":
            client = frame.f_locals.get("client_address")
        elif {"scope", "receive", "send"}.issubset(code.co_varnames[: code.co_argcount]):
            scope = frame.f_locals.get("scope")
            client = scope.get("client") if type(scope) is dict else None
        if isinstance(client, (tuple, list)) and len(client) > 1 and type(client[1]) is int:
            return client[1]
        frame = frame.f_back
    return None


def _plain(value: Any, depth: int = _MAX_DEPTH) -> object:
    """What marshal can write. Any other object is given by its fields, or else as text."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    try:
        if not depth:
            return "..."
        if hasattr(kind, "_member_map_"):  # An enum.
            return _plain(value.value, depth - 1)
        if isinstance(value, (bytes, bytearray)):
            return value.decode("utf-8", "backslashreplace")
        if hasattr(kind, "isoformat"):
            return "".join(value.isoformat())
        if hasattr(kind, "model_dump"):
            value = value.model_dump()
        elif hasattr(kind, "__dataclass_fields__"):
            value = {name: getattr(value, name) for name in value.__dataclass_fields__}
        if isinstance(value, dict):
            return {str(_plain(k, depth - 1)): _plain(v, depth - 1) for k, v in value.items()}
        if isinstance(value, (set, frozenset)):
            return sorted((_plain(each, depth - 1) for each in value), key=str)
        if isinstance(value, (list, tuple)):
            return [_plain(each, depth - 1) for each in value]
        return "".join(str(value))
    except Exception:  # The tool must run all the same.
        return kind.__name__
