"""Leads each call of a tool's function, or of a copy of it, to the tool that controls it."""

import contextlib
import functools
import gc
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from kensa.capture.child_guard import Key, ambiguous_closure
from kensa.capture.child_startup.kensa_closures import tool_of
from kensa.capture.child_startup.kensa_copies import find_copies, follow_load, related_to, source_of
from kensa.capture.child_startup.kensa_swapping import Nested
from kensa.core.errors import KensaError
from kensa.records.trial import Fault
from kensa.trial.mocking import left_work
from kensa.trial.mocking.bindings import Binding
from kensa.trial.mocking.finding import Finder, FoundTool, Instance, Place, code_of
from kensa.trial.mocking.marks import mark_of, never_sure
from kensa.trial.mocking.mocks import ControlledTool
from kensa.trial.tool_objects import own_name_of

_Source = tuple[str, str, int]

_on_load: list[Callable[[CodeType], None]] = []
"""Given the code of each module that is about to run."""


class Diversions:
    def __init__(
        self, finder: Finder, undoing: contextlib.ExitStack, report: Callable[[Fault], None]
    ) -> None:
        self.places: dict[Place, ControlledTool] = {}
        self._finder = finder
        self._undoing = undoing
        self._report = report
        self._tools: dict[tuple[object, Instance], ControlledTool] = {}
        """By a function, its code or an MCP tool's name, and then by which of its tools it is."""
        self._sources: dict[_Source, dict[Any, ControlledTool]] = {}
        """Each tool by its `def`, and then by its mark."""
        self._keys: dict[tuple[Place, Instance], Key] = {}
        self._caches: list[tuple[ControlledTool, Any]] = []
        self._has_instances = False
        self._known_functions: list[FunctionType] = []

    def tools(self) -> list[ControlledTool]:
        return list(dict.fromkeys(self._tools.values()))

    def tool_of(self, found: FoundTool) -> ControlledTool | None:
        functions = (*map(_function_of, found.places), *map(code_of, found.places))
        keys = [*((each, found.instance) for each in functions), *((n, None) for n in found.names)]
        return next(filter(None, map(self._tools.get, keys)), None)

    def keys_of(self, found: FoundTool) -> list[Key]:
        """For children. A function that is not in `_keys` is a copy of a tool, and has no mark."""
        return [
            self._keys.get((each, found.instance)) or (source_of(code_of(each)), "")
            for each in found.places
        ]

    def add(self, found: FoundTool, tool: ControlledTool) -> None:
        inventory = self._finder.inventory
        self._known_functions = inventory.functions
        self._has_instances |= isinstance(found.instance, str)
        if not found.places:
            self._tools[found.names[0], None] = tool
        for place in found.places:
            if (_function_of(place), found.instance) in self._tools:
                continue
            self._divert_copies(place, tool, found.instance)
            self._divert(place, tool, found.instance)
            # A cache in front of it would answer in the mock's place, and later as the mock did.
            if isinstance(place, FunctionType) and (cache := inventory.caches.get(place)):
                cache.cache_clear()
                self._undoing.callback(cache.cache_clear)
                self._caches.append((tool, cache))

    def clear_caches(self) -> None:
        """So that a mock's `times` counts calls. A watched tool's cache is left to do its work."""
        for tool, cache in self._caches:
            if tool.has_mocks:
                cache.cache_clear()

    def _divert(self, place: Place, tool: ControlledTool, instance: Instance = None) -> None:
        function = _function_of(place)
        self._tools[function, instance] = tool
        if isinstance(place, FunctionType):
            tool.add_function(code_of(place), place)
        if place not in self.places or not self.places[place].may_stop:
            self.places[place] = tool

        # The narrowest first, since a call may fit several.
        bindings = [key for f, key in self._tools if f is function and isinstance(key, Binding)]
        bindings.sort(key=lambda each: -each.size)

        def tool_for(
            _: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
        ) -> ControlledTool | None:
            name = own_name_of(args[0]) if self._has_instances and args else None
            fits = {each: each.fits(function, args, kwargs) for each in bindings}
            keys: list[Instance] = [*(each for each in fits if fits[each]), name, None]
            if not any(fits.values()):
                for each in (self._tools[function, b] for b in fits if fits[b] is None):
                    self._doubt(each, _ambiguous_binding(each.name))
            fitting = filter(None, (self._tools.get((function, key)) for key in keys))
            return max(fitting, key=lambda each: each.may_stop, default=None)

        left_work.divert(place, tool_for, self._known_functions)

    def _divert_copies(self, place: Place, tool: ControlledTool, instance: Instance) -> None:
        """A file may be loaded twice: under two names, as a plugin, as text, or by a reload."""

        def found(source: _Source, copy: Place) -> None:
            # Not the closures of one load, which may be different tools.
            if code_of(copy) is not code_of(place) and copy not in self.places:
                self._divert_copy(source, copy)

        if not self._sources:
            _hear_loads()
            _on_load.append(self._follow_load)
            self._undoing.callback(_on_load.remove, self._follow_load)
        source = source_of(code_of(place))
        objects = related_to(source, [*self._known_functions, *gc.get_objects()])
        mark = mark_of(place, tool.names[0], objects)
        if instance and self._finder.is_shared(place, instance):
            mark = never_sure(instance if isinstance(instance, str) else str(hash(instance)))
        self._keys[place, instance] = source, mark
        self._sources.setdefault(source, {})[mark] = tool
        find_copies([source], objects, found)

    def _follow_load(self, module: CodeType) -> None:
        follow_load(module, self._sources, self._divert_copy)

    def _divert_copy(self, source: _Source, copy: Place) -> None:
        tools = self._sources[source]

        def tool_for(function: FunctionType, *_: object) -> ControlledTool | None:
            tool, is_sure = tool_of(function, tools)
            if tool and not is_sure:
                self._doubt(tool, ambiguous_closure(tool.name))
            return tool if is_sure else None

        if list(tools) == [""]:
            self._divert(copy, tools[""])
        else:
            left_work.divert(copy, tool_for, self._known_functions)

    def _doubt(self, tool: ControlledTool, fault: Fault) -> None:
        self._report(fault)
        if tool.may_stop:
            raise KensaError(fault.message)


def _ambiguous_binding(tool: str) -> Fault:
    message = (
        f"{tool} is mocked or watched, and is one of several bindings of a function. That was "
        f"called with an object or a value that none of them had, so it may or may not be {tool}. "
        'To control every call, give the function itself, as "module:Class.method". '
        "Or else give the tool a `def` of its own."
    )
    return Fault(kind="test", code="ambiguous_closure", message=message)


def _function_of(place: Place) -> object:
    return place.code if isinstance(place, Nested) else place


@functools.cache
def _hear_loads() -> None:
    def hear(event: str, args: tuple[Any, ...]) -> None:
        if event == "exec" and type(args[0]) is CodeType:
            for each in _on_load:
                each(args[0])

    sys.addaudithook(hear)
