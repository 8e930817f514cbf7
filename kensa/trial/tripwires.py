"""Notices when the agent runs one of the project's functions that its eval names.

No model need ask for such a run, and it leaves no span. A tripwire records nothing in the trace,
and is gone after the function's first run.
"""

import contextlib
import linecache
import re
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

from kensa.capture.child_startup.kensa_swapping import diverted, real_code
from kensa.capture.sink import Owner
from kensa.core import clock
from kensa.traces.tool_names import pattern_of
from kensa.trial.project_files import own_modules
from kensa.trial.tool_objects import (
    PLAIN_TYPES,
    function_under,
    functions_of,
    is_class,
    is_fixture,
    is_own_function,
    own_name_of,
    runs_as_method,
    tool_name_of,
)

# Not a pattern such as `*`, which says nothing of a function.
_NAME = re.compile(r"\*?\w{2}[\w*]*")
# These read a function's code when it is first called.
_COMPILERS = ("numba", "triton", "taichi")


class Trip(NamedTuple):
    name: str
    """Or the pattern."""
    function: FunctionType
    at_ns: int


class Tripwires:
    def __init__(self, owner: Callable[[], Owner]) -> None:
        self.names: set[str] = set()
        """Those that the eval may give to a check."""
        self.trips: list[Trip] = []
        self._owner = owner
        self._laid: dict[FunctionType, Callable[[], None]] = {}
        """How to lift each."""
        self._tripped: set[FunctionType] = set()
        self._names_of: dict[FunctionType, set[str]] = {}

    def lay(self) -> None:
        for name, functions in _held_as(set(filter(_NAME.fullmatch, self.names))):
            for function in functions:
                self._names_of.setdefault(function, set()).add(name)
        _in_use[:] = [self]
        self._lay_all()

    def covers(self, name: str) -> bool:
        """Whether no function of that name can have run unnoticed in this process."""
        found = [functions for _, functions in _held_as({name})]
        return bool(found) and all(
            each and all(name in self._names_of.get(f, ()) for f in each) for each in found
        )

    def close(self) -> None:
        _in_use.clear()
        self._lift_all()

    def _lift_all(self) -> None:
        while self._laid:
            self._laid.popitem()[1]()

    def _lay_all(self) -> None:
        for function in self._names_of.keys() - self._tripped:
            if real_code(function.__code__) is function.__code__:  # Or its runs are seen already.
                self._lay(function)

    def _lay(self, function: FunctionType) -> None:
        def trip(real: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            __tracebackhide__ = True
            if self._owner() in ("agent", "late") and function.__code__ is wire:
                now = clock.now_ns()
                self._tripped.add(function)
                self.trips += [Trip(name, function, now) for name in self._names_of[function]]
                lift()
            return real(*args, **kwargs)

        def lift() -> None:
            if function.__code__ is wire:  # Otherwise a mock has taken its place.
                undoing.close()

        undoing = contextlib.ExitStack()
        wire = None
        undoing.enter_context(diverted(function, trip, []))
        wire, self._laid[function] = function.__code__, lift


_in_use: list[Tripwires] = []


@contextlib.contextmanager
def lifted() -> Iterator[None]:
    """A mock finds a nested function by its code and its parent's, which a wire would hide."""
    for each in _in_use:
        each._lift_all()
    try:
        yield
    finally:
        for each in _in_use:
            each._lay_all()


def _held_as(names: set[str]) -> Iterator[tuple[str, list[FunctionType]]]:
    """The functions of each callable that the project's modules or classes have by those names."""
    patterns = {name: pattern for name in names if (pattern := pattern_of(name))}
    for fields in map(vars, own_modules() if names else ()):
        classes = (each for each in list(fields.values()) if is_class(each))
        own = [vars(each) for each in classes if each.__module__ == fields.get("__name__")]
        for holder in (fields, *own):
            keys = [(name, name) for name in names if name in holder]
            for name, pattern in patterns.items() if holder is fields else ():
                keys += [(name, key) for key in list(fields) if pattern.search(key)]
            for name, key in keys:
                functions = _functions_in(holder[key], key, fields["__file__"])
                if functions or callable(holder[key]):
                    yield name, functions


def _functions_in(thing: Any, key: str, file: str) -> list[FunctionType]:
    """None that it shares with other tools, as a partial does."""
    if type(thing) in PLAIN_TYPES or str(type(thing).__module__).startswith(_COMPILERS):
        return []
    found = list(filter(is_own_function, functions_of(thing)))
    if type(thing) in (FunctionType, staticmethod, classmethod) or tool_name_of(thing):
        return [] if own_name_of(thing) and runs_as_method(thing) else found
    if named := [each for each in found if each.__code__.co_name == key]:
        return named
    # A library's decorator may have made an object of it, as Celery's does.
    is_defined = any(f"def {key}(" in line for line in linecache.getlines(file))
    under = function_under(thing) if is_defined and not is_fixture(thing) else None
    return [under] if under else []
