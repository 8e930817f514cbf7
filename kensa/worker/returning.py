"""pytest ignores what a test returns, so `return` in place of `assert` would always pass."""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from typing import Any

import pytest

from kensa.judging.judge import JudgeResult


@contextlib.contextmanager
def refusing_false_return(item: pytest.Item) -> Iterator[None]:
    """Wraps the function itself, since async plugins drop its value before any hook sees it."""
    if not isinstance(item, pytest.Function) or inspect.isasyncgenfunction(item.obj):
        yield
        return
    test = item.obj

    def call(*args: Any, **kwargs: Any) -> object:
        __tracebackhide__ = True
        return _unless_false(test(*args, **kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> object:
        __tracebackhide__ = True
        return _unless_false(await test(*args, **kwargs))

    item.obj = functools.wraps(test)(call_async if inspect.iscoroutinefunction(test) else call)
    try:
        yield
    finally:
        item.obj = test


def _unless_false(returned: object) -> object:
    __tracebackhide__ = True
    if isinstance(returned, bool | JudgeResult) and not returned:
        pytest.fail(
            "The test returned a false answer, which pytest ignores. "
            "Write `assert` in place of `return`.",
            pytrace=False,
        )
    return returned
