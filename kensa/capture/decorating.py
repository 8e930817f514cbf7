"""Wraps a function, coroutine or generator so that a span lasts as long as its work."""

import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Any, Protocol, TypeVar, cast

from kensa.capture.child_startup.kensa_swapping import Relay
from kensa.core.jsonable import jsonable

F = TypeVar("F", bound=Callable[..., Any])


class _Handle(Protocol):
    def _current(self) -> contextlib.AbstractContextManager[None]: ...

    def _keeps_result(self) -> bool: ...

    def _returned(self, value: Any) -> None: ...

    def _end(self, error: BaseException | None) -> None: ...


def decorate(function: F, begin: Callable[[tuple[Any, ...], dict[str, Any]], _Handle | None]) -> F:
    """`begin` returns None when nothing listens."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        if (handle := begin(args, kwargs)) is None:
            return function(*args, **kwargs)
        with _ending(handle), handle._current():
            result = function(*args, **kwargs)
            handle._returned(result)
            return result

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        if (handle := begin(args, kwargs)) is None:
            return await function(*args, **kwargs)
        with _ending(handle), handle._current():
            result = await function(*args, **kwargs)
            handle._returned(result)
            return result

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        steps = _Steps(begin(args, kwargs))
        with steps.lasting():
            inner = function(*args, **kwargs)
            resume, value = inner.send, None
            while True:
                try:
                    with steps.current():
                        item = steps.keep(resume(value))
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, value = inner.send, (yield item)
                except BaseException as thrown:
                    resume, value = inner.throw, thrown

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        steps = _Steps(begin(args, kwargs))
        with steps.lasting():
            relay = Relay(function(*args, **kwargs))
            while True:
                try:
                    with steps.current():
                        item = steps.keep(await anext(relay))
                except StopAsyncIteration:
                    return
                with relay:
                    relay.send((yield item))

    wrapper: Callable[..., Any] = plain
    if inspect.isasyncgenfunction(function):
        wrapper = async_generator
    elif inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.iscoroutinefunction(function):
        wrapper = coroutine
    return cast(F, functools.wraps(function)(wrapper))


class Yielded(list[Any]):
    """A generator's items as JSON, since they may change later."""

    first: Any = None
    """As it was yielded."""


class _Steps:
    """A generator's span is current only while it runs, and its result is all that it yielded."""

    def __init__(self, handle: _Handle | None) -> None:
        self._handle = handle
        self._items = Yielded()

    def current(self) -> contextlib.AbstractContextManager[None]:
        return self._handle._current() if self._handle else contextlib.nullcontext()

    def keep(self, item: Any) -> Any:
        if self._handle and self._handle._keeps_result():
            if not self._items:
                self._items.first = item
            self._items.append(jsonable(item))
        return item

    @contextlib.contextmanager
    def lasting(self) -> Iterator[None]:
        if self._handle is None:
            yield
            return
        with _ending(self._handle):
            yield
            self._handle._returned(self._items)


@contextlib.contextmanager
def _ending(handle: _Handle) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        handle._end(error)
        raise
    handle._end(None)
