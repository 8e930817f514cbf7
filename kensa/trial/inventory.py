"""Lists the functions that the user's loaded modules hold, and the names that each goes by."""

import functools
import gc
import inspect
import itertools
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

from kensa.capture.child_startup.kensa_swapping import Nested, real_code
from kensa.capture.helpers import RECORDED_AS
from kensa.traces.tool_names import snake_case
from kensa.trial.tool_objects import (
    PLAIN_TYPES,
    fields_of,
    function_under,
    functions_of,
    holds,
    is_class,
    is_fixture,
    is_named_tool,
    is_own_class,
    is_own_function,
    is_own_module,
    is_tool_class,
    layers_of,
    own_name_of,
    runs_as_method,
    tool_name_of,
    tool_names_of,
    walk,
)


class Inventory:
    def __init__(self) -> None:
        self.modules = len(sys.modules)
        self.functions: list[FunctionType] = []
        self.named: dict[str, list[list[FunctionType]]] = {}
        """By the name of a tool object, or of a recording."""
        self.called: dict[str, list[list[FunctionType]]] = {}
        """By the name in a `def`, or of the variable that holds it."""
        self.filed: dict[str, list[list[FunctionType]]] = {}
        """By its key in a table, which may or may not be what the model calls it."""
        self.tool_objects: dict[str, list[Any]] = {}
        self.own_names: dict[str, str] = {}
        """Of each tool object that shares its methods with its class's others, by each spelling."""
        self.held: dict[str, list[Any]] = {}
        """Whatever a module or a table has under a name and could call, function or not."""
        self.instances: list[Any] = []
        self.partials: list[Any] = []
        self._recorded: dict[str, set[FunctionType]] = {}
        self._fixtures: set[object] = set()
        self.caches: dict[FunctionType, Any] = {}
        modules = [fields_of(each) for each in list(sys.modules.values()) if is_own_module(each)]
        self._modules = modules
        for thing in walk([value for fields in modules for value in fields.values()]):
            self.add(thing)
        for fields in modules:
            for name, value in fields.items():
                if not callable(value):
                    continue
                self.held.setdefault(name, []).append(value)
                found = functions_of(value)
                # Such as one under a decorator that does not pass its name on.
                if found and is_own_function(found[0]) and "<" in found[0].__qualname__:
                    _note(self.called, name, found)

    def add(self, thing: Any) -> None:
        if is_fixture(thing):  # It is no tool, whatever it is called, though it may define one.
            self._fixtures.add(layers_of(thing)[-1])
        if is_own_class(type(owner := thing.__self__ if type(thing) is MethodType else thing)):
            self.instances.append(owner)
        if type(thing) is functools.partial:
            self.partials.append(thing)
        if type(thing) is dict:
            for key, value in thing.items():
                if isinstance(key, str) and callable(value):
                    self.held.setdefault(key, []).append(value)
                    _note(self.filed, key, functions_of(value))
                    if isinstance(name := thing.get("name"), str):
                        self.tool_objects.setdefault(name, []).append(value)
                        _note(self.filed, name, functions_of(value))
        elif names := tool_names_of(thing):
            functions = functions_of(thing)
            for name in names:
                _note(self.named, name, functions)
                self.tool_objects.setdefault(name, []).append(thing)
                if own_name_of(thing) and runs_as_method(thing):
                    self.own_names[name] = names[0]
        elif is_tool_class(thing):  # Its name is known only once it runs, as in tau-bench.
            _note(self.called, snake_case(thing.__name__), functions_of(thing))
        elif callable(thing) and type(inner := layers_of(thing)[-1]) is FunctionType:
            for layer in layers_of(thing):
                if name := fields_of(layer).get(RECORDED_AS):
                    _note(self.named, name, [inner])
                    self._recorded.setdefault(name, set()).add(inner)
                if _is_cache(layer):
                    self.caches[inner] = layer
            if inner is thing:
                self.functions.append(inner)
                if is_own_function(inner) and inner not in self._fixtures:
                    _note(self.called, inner.__name__, [inner])

    def add_decorated(self, name: str) -> None:
        """A function that a library's decorator has made an object of, as Celery and click do."""
        for thing in (each[name] for each in self._modules if name in each):
            if type(thing) in PLAIN_TYPES or is_class(thing) or is_fixture(thing):
                continue
            is_plain = any(each.__code__.co_name == name for each in functions_of(thing))
            if not (is_plain or tool_name_of(thing)) and (function := function_under(thing)):
                self.add(function)

    def add_unreachable_function(self, name: str) -> None:
        """One that only a library holds, as when its decorator returns nothing."""
        gc.unfreeze()
        for each in gc.get_objects():
            if type(each) is FunctionType and each.__code__.co_name == name:
                self.add(each)

    def add_unreachable_tools(self) -> None:
        """Those that no module leads to, such as a fixture's."""
        things = gc.get_objects()
        # There may be millions, so no Python code runs for each. `id` would call the audit hooks.
        keys = list(map(object.__hash__, map(type, things)))
        kinds = dict(zip(keys, map(type, things), strict=True))
        tools = {key for key, kind in kinds.items() if is_named_tool(kind)}
        wanted = tools | {key for key, kind in kinds.items() if issubclass(kind, type)}
        for thing in itertools.compress(things, map(wanted.__contains__, keys)):
            if object.__hash__(type(thing)) in tools or is_tool_class(thing):
                self.add(thing)

    def nested(self, name: str) -> list[Nested]:
        outers = (each for each in self.functions if is_own_function(each))
        found = {
            code: Nested(outer, code)
            for outer in sorted(outers, key=lambda each: -len(each.__code__.co_qualname))
            for code in _inner_code(real_code(outer.__code__))
            if code.co_name == name and code.co_flags & inspect.CO_NEWLOCALS
        }
        return list(found.values())

    def has_unrecorded(self, name: str) -> bool:
        """Whether some tool of this name has nothing to do with the function recorded as it."""
        recorded = self._recorded.get(name, set())
        plain = [each for each in self.called.get(name, ()) if each[0].__qualname__ == name]

        def is_linked(one: FunctionType, other: FunctionType) -> bool:
            return other.__name__ in real_code(one.__code__).co_names or holds(one, other)

        return bool(recorded) and not all(
            any(f is g or is_linked(f, g) or is_linked(g, f) for f in tool for g in recorded)
            for tool in (*self.named.get(name, ()), *plain)
        )

    def things_called(self, name: str) -> list[Any]:
        return [*self.tool_objects.get(name, ()), *self.held.get(name, ())]

    def names_of(self, function: FunctionType) -> list[str]:
        """The likeliest to be the model's first."""
        tables = (self.named, self.called, self.filed)
        return [
            name
            for table in tables
            for name, tools in table.items()
            if any(function in each for each in tools)
        ]


def _is_cache(layer: Any) -> bool:
    """Older cachetools gives a function. If its `cache` is one too, each instance has its own."""
    fields = fields_of(layer)
    is_marked = "cache_clear" in fields and not callable(fields.get("cache"))
    return is_marked or hasattr(type(layer), "cache_clear")


def _note(table: dict[str, list[list[FunctionType]]], name: str, tool: list[FunctionType]) -> None:
    if tool and tool not in table.setdefault(name, []):
        table[name].append(tool)


def _inner_code(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield real_code(each)
            yield from _inner_code(real_code(each))
