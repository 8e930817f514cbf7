"""One tool under control: its queue of mocks, and what happens at each call."""

import contextlib
import functools
import inspect
import mmap
import os
import threading
import traceback
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from kensa.capture.child_startup.kensa_swapping import Relay
from kensa.capture.decorating import decorate
from kensa.capture.helpers import ToolHandle, named_arguments, note_function, recorded_arguments
from kensa.capture.sink import Sink, enclosure
from kensa.core import clock
from kensa.core.errors import UsageError
from kensa.core.jsonable import jsonable
from kensa.records.trial import Fault
from kensa.traces.calls import CONTROLLED, MOCKED, RECORDED
from kensa.trial.filters import brief, differences
from kensa.trial.tool_objects import TOOL_METHODS, tool_name_of
from kensa.wire.shapes import Json

_NAME = "gen_ai.tool.name"
_MAX_TIMES = 32767  # The most that a semaphore holds on macOS.


@dataclass(kw_only=True, eq=False)
class Mock:
    returns: Any = None
    raises: BaseException | type[BaseException] | None = None
    calls: Callable[..., Any] | None = None
    times: int | None = None
    when: Mapping[str, Any] | None = None
    is_recorded: bool = False
    """True if it is no mock of the test's, and gives what the real function once did."""
    _left: Any = None
    _answered: Any = None

    def prepare(self) -> None:
        """Forks share the count, or each would start from `times`, and whether it answered."""
        self._answered = mmap.mmap(-1, 1)
        if self.times is not None:
            import multiprocessing

            shared = multiprocessing.get_context("fork") if hasattr(os, "fork") else threading
            self._left = shared.Semaphore(min(self.times, _MAX_TIMES))

    def take(self) -> bool:
        return self.times is None or self._left.acquire(False)

    def note_answer(self) -> None:
        self._answered[0] = 1

    @property
    def has_answered(self) -> bool:
        return bool(self._answered[0])

    @property
    def is_used_up(self) -> bool:
        if (is_left := self.take()) and self.times is not None:
            self._left.release()
        return not is_left

    def fits(self, arguments: dict[str, Any]) -> bool:
        if not self.when:
            return True
        return next(differences(self.when, jsonable(arguments), "arguments"), None) is None


class ControlledTool:
    """With no mock, it is watched."""

    def __init__(
        self,
        names: tuple[str, ...],
        sink: Sink,
        add_fault: Callable[[Fault], None],
        on_used_up: Callable[[], None],
    ) -> None:
        self.names = names
        self.given_name: str | None = None
        self.mocked_ns: int | None = None
        """When it got its first mock."""
        self.recorded: Callable[[Sequence[str], FunctionType, Json], Mock | None] | None = None
        """Answers the calls that no mock does."""
        self.functions: dict[CodeType, FunctionType] = {}
        """By their own code. The copies that `handle` is given have no annotations."""
        self._sink = sink
        self._add_fault = add_fault
        self._on_used_up = on_used_up
        self._mocks: list[Mock] = []
        self._lock = threading.Lock()

    def add(self, mock: Mock) -> None:
        """At the end of the queue, but ahead of a mock that never ends and so would hide it."""
        hiding = (
            place
            for place, each in enumerate(self._mocks)
            if each.times is None and (not each.when or each.when == mock.when)
        )
        mock.prepare()
        self._mocks.insert(next(hiding, len(self._mocks)), mock)
        self.mocked_ns = self.mocked_ns or clock.now_ns()

    def add_function(self, code: CodeType, function: FunctionType) -> None:
        self.functions[code] = function
        for name in self.names:  # Now, since it may be called only in a child process.
            note_function(self._sink, name, function)

    def handle(self, real: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        arguments = named_arguments(real, args, kwargs) or {}
        name = self._name_of(real, args)
        around = span[0].attributes if (span := enclosure.get()) and span[0].is_open else {}
        is_inner = around.get(CONTROLLED) and around[_NAME] == name
        # `calls` may wrap the real tool, and a tool object's async method may call its sync one.
        mock = None if is_inner and around[MOCKED] else self.take(name, arguments)
        if is_inner and mock is None:
            return real(*args, **kwargs)
        arguments = recorded_arguments(real, args, kwargs) or {}
        note_function(self._sink, name, real)
        if mock is None and self.recorded:
            function = self.functions.get(real.__code__, real)
            mock = self.recorded(list(dict.fromkeys([name, *self.names])), function, arguments)
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            _NAME: name,
            "gen_ai.tool.call.arguments": arguments,
            RECORDED: True,
            CONTROLLED: True,
            MOCKED: mock is not None and not mock.is_recorded,
        }
        run: Callable[..., Any] = real
        if mock:
            answer = functools.partial(self._answer, mock, real, args, kwargs)
            run = _of_kind(
                real, answer, self.noting_slips if mock.calls else contextlib.nullcontext
            )
        recorded = decorate(
            run, lambda *_: ToolHandle(f"execute_tool {name}", f"tool {name}", attributes)
        )
        return recorded(*args, **kwargs)

    @property
    def name(self) -> str:
        """What a call is recorded as."""
        return next((n for n in self.names if n in self._sink.history.tool_names), self.names[0])

    def _name_of(self, real: FunctionType, args: tuple[Any, ...]) -> str:
        """A class's method may serve several tool objects."""
        is_method = args and real.__name__ in TOOL_METHODS and not self.given_name
        own = tool_name_of(args[0]) if is_method else None
        return own if own and own != self.names[0] else self.name

    @property
    def has_mocks(self) -> bool:
        return bool(self._mocks)

    @property
    def may_stop(self) -> bool:
        """Whether some call would now be kept from the real function."""
        is_mocked = any(not each.is_used_up or each.when for each in self._mocks)
        return is_mocked or self.recorded is not None

    def stops(self, arguments: dict[str, Any]) -> bool:
        """Whether `take` would give a mock, or refuse the call."""
        fitting = [each for each in self._mocks if each.fits(arguments)]
        is_refused = any(m.when for m in self._mocks) and not any(m.when for m in fitting)
        return is_refused or not all(each.is_used_up for each in fitting)

    def take(self, name: str, arguments: dict[str, Any]) -> Mock | None:
        with self._lock:
            fitting = [each for each in self._mocks if each.fits(arguments)]
            if mock := next((each for each in fitting if each.take()), None):
                mock.note_answer()
                if mock.is_used_up:
                    self._on_used_up()
                return mock
        conditions = [each.when for each in self._mocks if each.when]
        if not conditions or any(each.when for each in fitting):
            return None
        message = (
            f"{name} was called with {brief(jsonable(arguments))}, which fits none of its mocks: "
            f"when={', when='.join(map(brief, conditions[:5]))}. The real function did not run. "
            "Add a mock for those arguments, or one with no `when` for all other calls."
        )
        self._add_fault(Fault(kind="test", code="unmatched_mock", message=message))
        return Mock(raises=UsageError(message))

    def _answer(
        self, mock: Mock, real: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        __tracebackhide__ = True
        if mock.raises is not None:
            raise mock.raises
        if mock.calls is None:
            return _copied(mock.returns)
        try:
            given = _arguments_for(mock.calls, real, args, kwargs)
        except TypeError as error:
            # The agent would take it for the tool's own failure, and carry on.
            message = (
                f"The `calls` function of {self.names[0]} does not take its arguments: {error}. "
                f"Give it the parameters of {real.__name__}{inspect.signature(real)}."
            )
            self._add_fault(Fault(kind="test", code="unfit_mock", message=message))
            raise UsageError(message) from error
        return mock.calls(*given[0], **given[1])

    @contextlib.contextmanager
    def noting_slips(self) -> Iterator[None]:
        """The agent would take these for the tool's own failure, and carry on."""
        __tracebackhide__ = True
        where = f"in the `calls` function of {self.names[0]}"
        try:
            yield
        except NameError as error:
            message = f"There is a NameError {where}: {error}"
            self._add_fault(Fault(kind="test", code="unfit_mock", message=message))
            raise
        except BaseException as error:
            # pytest.fail's, by name, since pytest may not be loaded.
            is_failed = (type(error).__module__, type(error).__name__) == ("builtins", "Failed")
            if is_failed or isinstance(error, AssertionError):
                message = f"An assertion failed {where}: {error}"
                self._add_fault(Fault(kind="test", code="assertion_in_mock", message=message))
            raise


def is_from_mock(error: BaseException) -> bool:
    """Whether a test's `raises` gave it, so that it tells of no real outage."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    mocks = (f.f_locals.get("mock") for f in frames if f.f_code is ControlledTool._answer.__code__)
    return any(mock and mock.raises is not None and not mock.is_recorded for mock in mocks)


def _arguments_for(
    calls: Callable[..., Any], real: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """By name if it uses the tool's names, else by place. `self` and a context are optional."""
    own = named_arguments(real, args, kwargs) or {}
    try:
        signature = inspect.signature(calls)
    except ValueError:  # A builtin, such as dict.
        return (), own
    every = inspect.signature(real).bind(*args, **kwargs).arguments | own
    kinds = {each.kind for each in signature.parameters.values()}
    by_name = {name: every[name] for name in signature.parameters if name in every}
    by_name |= own if inspect.Parameter.VAR_KEYWORD in kinds else {}
    ways = [((), by_name)] if by_name or not signature.parameters else []
    for way in [*ways, (tuple(own.values()), {})]:
        try:
            signature.bind(*way[0], **way[1])
        except TypeError:
            continue
        return way
    signature.bind(*args, **kwargs)
    return args, kwargs


def _of_kind(
    real: FunctionType,
    answer: Callable[[], Any],
    around: Callable[[], contextlib.AbstractContextManager[None]],
) -> Callable[..., Any]:
    """An async or generator answer runs only as it is awaited or read, so `around` spans that."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with around():
            return answer()

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with around():
            return await value if inspect.isawaitable(value := answer()) else value

    def generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        with around():
            yield from _items(answer())

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with around():
            if isinstance(value := await coroutine(), AsyncGenerator):
                relay = Relay(value)
                async for item in relay:
                    with relay:
                        relay.send((yield item))
            elif isinstance(value, AsyncIterator):
                async for item in value:
                    yield item
            else:
                for item in _items(value):
                    yield item

    if inspect.isasyncgenfunction(real):
        return async_generator
    if inspect.isgeneratorfunction(real):
        return generator
    return coroutine if inspect.iscoroutinefunction(real) else plain


def _items(value: Any) -> Any:
    return value if isinstance(value, list | tuple | Iterator) else [value]


def _copied(value: Any) -> Any:
    """Plain data, so that an agent which changes one result does not change the next."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return list(map(_copied, value)) if type(value) is list else value
