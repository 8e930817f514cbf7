"""Tells apart the tools that are one function bound to different values, by a call's arguments.

They are partials, the methods of two objects, or two callable objects of one class.
"""

import enum
import functools
import gc
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from types import FunctionType, MethodType
from typing import Any

from kensa.capture.child_startup.kensa_swapping import real_code
from kensa.trial.inventory import Inventory
from kensa.trial.tool_objects import callables_of, layers_of, tool_name_of

_PLAIN = (str, bytes, int, float, enum.Enum, type(None))

_Values = frozenset[tuple[int | str, object]]
"""Each argument's place or keyword, with what its value is compared by."""


@dataclass(frozen=True)
class Bound:
    function: FunctionType
    values: _Values
    fixed: _Values = field(compare=False)
    """The plain values that every call has, since no caller or decorator can replace them."""
    holder: object = field(compare=False, repr=False)
    """Keeps alive the objects that are compared by identity."""


@dataclass(frozen=True)
class Binding:
    own: frozenset[Bound]
    rivals: frozenset[Bound] = field(compare=False)

    def fits(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool | None:
        """Whether the call is this tool's. None if it may be, and may be another's."""
        given = _values_of({**dict(enumerate(args)), **kwargs})
        own = [each for each in self.own if each.function is function]
        if not own or any(each.values <= given for each in own):
            return True
        rivals = [each for each in self.rivals if each.function is function]
        if any(r.values <= given for r in rivals) or not any(o.fixed <= given for o in own):
            return False
        # The agent may make its object anew, or replace a keyword, and a mock must still hold.
        return None if rivals else True

    def under(self, inner: FunctionType) -> "Binding":
        """For the function that the bound one is a decorator of."""

        def moved(bounds: frozenset[Bound]) -> frozenset[Bound]:
            return frozenset(replace(b, function=inner, fixed=frozenset()) for b in bounds)

        return Binding(moved(self.own), moved(self.rivals))

    @property
    def size(self) -> int:
        return max(len(each.values) for each in self.own)


def binding_of_object(tool: Any, inventory: Inventory) -> Binding | None:
    """Its rivals are whatever else there now is of the same function."""
    if not (own := _narrow(bounds_of([tool]))):
        return None
    # A frozen collector does not show what the modules hold.
    held = _others(own, [*inventory.instances, *inventory.partials])
    if _others(own, gc.get_objects()) <= held:
        return _binding(own, held)
    gc.collect()  # An earlier test's objects are no rivals.
    return _binding(own, held | _others(own, gc.get_objects()))


def binding_of_name(name: str, inventory: Inventory) -> Binding | None:
    """Its rivals are the same function under other names."""
    own = _narrow(bounds_of(inventory.things_called(name)))
    if not own or any(each.function.__name__ == name for each in own):
        return None
    return _binding(own, frozenset().union(*names_bound(own, inventory).values()))


def names_bound(like: Iterable[Bound], inventory: Inventory) -> dict[str, frozenset[Bound]]:
    """Each name that stands for one of these functions, bound to some values."""
    functions = {each.function for each in like}
    names = dict.fromkeys([*inventory.tool_objects, *inventory.held]) if functions else {}
    found = {name: _narrow(bounds_of(inventory.things_called(name))) for name in names}
    return {n: bounds for n, bounds in found.items() if functions & {b.function for b in bounds}}


def bounds_of(things: Iterable[Any]) -> frozenset[Bound]:
    return frozenset(_bound(thing, each) for thing in things for each in callables_of(thing))


def _bound(thing: Any, called: Any) -> Bound:
    layers = layers_of(thing)
    layers += [] if called is thing else layers_of(called)
    args: list[Any] = []
    keywords: dict[str, Any] = {}
    for layer in layers:
        if type(layer) is functools.partial:
            args, keywords = [*layer.args, *args], layer.keywords | keywords
        elif type(layer) is MethodType:
            args = [layer.__self__, *args]
    function = layers[-1]
    code = real_code(function.__code__)
    places = {name: at for at, name in enumerate(code.co_varnames[: code.co_argcount])}
    given: dict[Any, Any] = dict(enumerate(args))
    # A method that is named through its class serves all, and a named tool goes by its name.
    is_method = MethodType in map(type, layers)
    if is_method and (issubclass(type(args[0]), type) or tool_name_of(args[0])):
        del given[0]
    is_decorated = any(type(each) is FunctionType for each in layers[:-1])
    fixed = {at: v for at, v in given.items() if issubclass(type(v), _PLAIN) and not is_decorated}
    given |= {places.get(name, name): value for name, value in keywords.items()}
    return Bound(function, _values_of(given), _values_of(fixed), given)


def _values_of(given: dict[Any, Any]) -> _Values:
    return frozenset(
        (key, (type(value), value) if issubclass(type(value), _PLAIN) else id(value))
        for key, value in given.items()
    )


def _narrow(bounds: frozenset[Bound]) -> frozenset[Bound]:
    """Nothing if one of them is bound to no value, and so takes every call."""
    return bounds if all(each.values for each in bounds) else frozenset()


def _binding(own: frozenset[Bound], others: frozenset[Bound]) -> Binding | None:
    """None for a tool with no rival, whose mock then holds however the agent binds it."""
    rivals = frozenset(each for each in others - own if each.values)
    return Binding(own, rivals) if rivals else None


def _others(own: frozenset[Bound], things: list[Any]) -> frozenset[Bound]:
    functions = {each.function for each in own}
    # There may be millions of things, so no Python code runs for each.
    keys = list(map(object.__hash__, map(type, things)))
    wanted: dict[int, Any] = {object.__hash__(functools.partial): None}
    for key, kind in dict(zip(keys, map(type, things), strict=True)).items():
        for function in functions:
            method = next(filter(None, (_own_method(b, function) for b in kind.__mro__)), None)
            if method and layers_of(method)[-1] is function:
                wanted[key] = method
    found = [
        MethodType(method, each) if (method := wanted[object.__hash__(type(each))]) else each
        for each in itertools.compress(things, map(wanted.__contains__, keys))
    ]
    bounds = bounds_of(each for each in found if _may_run(each, functions))
    return frozenset(each for each in bounds - own if each.function in functions and each.values)


def _own_method(kind: type, function: FunctionType) -> FunctionType | None:
    method = vars(kind).get(function.__name__)
    return method if type(method) is FunctionType else None


def _may_run(thing: Any, functions: set[FunctionType]) -> bool:
    return type(inner := layers_of(thing)[-1]) is not FunctionType or inner in functions
