"""Notices when the agent runs one of the project's functions that its eval names.

No model need ask for such a run, and it leaves no span. A tripwire records nothing in the trace,
and is gone after the function's first run.
"""

import contextlib
import re
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from kensa.capture.child_startup.kensa_swapping import diverted, real_code
from kensa.capture.sink import Owner
from kensa.core import clock
from kensa.traces.tool_names import pattern_of
from kensa.trial.project_files import own_modules
from kensa.trial.tool_objects import functions_of, is_class, is_own_function, tool_name_of

# Not a pattern such as `*`, which says nothing of a function.
_NAME = re.compile(r"\*?\w{2}[\w*]*")
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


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
        self._names_of: dict[FunctionType, set[str]] = {}

    def lay(self) -> None:
        for name, thing in _held_as(set(filter(_NAME.fullmatch, self.names))):
            for function in filter(_is_simple, _functions_in(thing)):
                self._names_of.setdefault(function, set()).add(name)
                is_recorded = real_code(function.__code__) is not function.__code__
                if not (is_recorded or function in self._laid):
                    self._lay(function)

    def covers(self, name: str) -> bool:
        """Whether no function of that name can have run unnoticed in this process."""
        found = [_functions_in(thing) for _, thing in _held_as({name})]
        return bool(found) and all(
            each and all(name in self._names_of.get(f, ()) for f in each) for each in found
        )

    def lift(self) -> None:
        for lift in self._laid.values():
            lift()

    def _lay(self, function: FunctionType) -> None:
        def trip(real: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            __tracebackhide__ = True
            if self._owner() in ("agent", "late") and function.__code__ is wire:
                now = clock.now_ns()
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


def _held_as(names: set[str]) -> Iterator[tuple[str, Any]]:
    """What the project's loaded modules, and their classes, hold under those names."""
    patterns = {name: pattern for name in names if (pattern := pattern_of(name))}
    for fields in map(vars, own_modules() if names else ()):
        classes = (each for each in list(fields.values()) if is_class(each))
        own = [vars(each) for each in classes if each.__module__ == fields.get("__name__")]
        for holder in (fields, *own):
            held = [(name, holder[name]) for name in names if name in holder]
            for name, pattern in patterns.items() if holder is fields else ():
                held += [(name, fields[key]) for key in list(fields) if pattern.search(key)]
            yield from (each for each in held if callable(each[1]) or _functions_in(each[1]))


def _functions_in(thing: Any) -> list[FunctionType]:
    """Not within just any object: a compiler's decorator reads its function's code."""
    is_known = type(thing) in (FunctionType, staticmethod, classmethod) or tool_name_of(thing)
    return list(filter(is_own_function, functions_of(thing))) if is_known else []


def _is_simple(function: FunctionType) -> bool:
    """A mock finds a nested function by its code and its parent's, so those are left alone."""
    code = real_code(function.__code__)
    inner = (each.co_name for each in code.co_consts if isinstance(each, CodeType))
    return "<" not in code.co_qualname and all(name in _COMPREHENSIONS for name in inner)
