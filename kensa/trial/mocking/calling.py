"""Calls a tool's function by its name, with the arguments that a trace shows."""

import functools
import gc
import inspect
import os
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from kensa.capture.agent_tools import stands_for_agent
from kensa.capture.child_startup.kensa_swapping import Nested
from kensa.core.errors import UsageError
from kensa.traces.dialects.tool_spans import is_python_call
from kensa.trial.mocking.bindings import Binding
from kensa.trial.mocking.finding import Finder, code_of
from kensa.trial.tool_objects import fields_of, functions_of, is_fixture, is_own_class

T = TypeVar("T")


def bound_call(finder: Finder, name: str, arguments: Any) -> Callable[[], Any]:
    """Raises UsageError, with the reason, if it cannot be made."""
    if is_python_call(arguments):
        args, kwargs = arguments["args"], arguments["kwargs"]
    else:
        args, kwargs = ([], arguments) if isinstance(arguments, dict) else ([arguments], {})
    function = _double_of(name, finder) or _function_of(name, finder)
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:  # Such as a context that only its framework can give.
        raise UsageError(f"its function takes other arguments ({error})") from None
    return functools.partial(function, *args, **kwargs)


def _function_of(name: str, finder: Finder) -> Any:
    try:
        found = finder.find(name)
    except UsageError:
        raise UsageError("no one function of this project has that name") from None
    if isinstance(found.instance, Binding):
        raise UsageError("it is a function that is bound to values of its own")
    if stands_for_agent(place := found.places[0]):
        raise UsageError("it is an agent, which only its framework can call")
    function = _made_from(place, finder) if isinstance(place, Nested) else place
    own_name = code_of(function).co_name
    if code_of(function).co_varnames[:1] != ("self",):
        return _double_of(own_name, finder) or function
    instance = _instance_for(function, finder)
    patched = fields_of(instance).get(own_name)
    return patched if _is_double(patched) else functools.partial(function, instance)


def _double_of(name: str, finder: Finder) -> Any:
    """What a test has patched in under that name. The real function may still be found."""
    doubles = [each for each in finder.inventory.held.get(name, ()) if _is_double(each, name)]
    return _only(doubles, "patch of it") if doubles else None


def _is_double(thing: Any, name: str | None = None) -> bool:
    """A tool that a test file defines under its own name is none."""
    if mocks := sys.modules.get("unittest.mock"):
        autospec = fields_of(thing).get("mock")
        if any(isinstance(each, mocks.NonCallableMock) for each in (thing, autospec)):
            return True
    if type(thing) is not FunctionType or is_fixture(thing):
        return False
    code = code_of(functions_of(thing)[0]) if functions_of(thing) else thing.__code__
    file = os.path.basename(code.co_filename)
    is_tests = file.startswith(("test", "conftest")) or file.endswith("_test.py")
    return is_tests and code.co_qualname != name


def _made_from(place: Nested, finder: Finder) -> FunctionType:
    known = (*finder.inventory.functions, *gc.get_objects())
    made = [f for f in known if type(f) is FunctionType and code_of(f) is place.code]
    return _only(made, "copy of its function, which another function defines")


def _instance_for(method: FunctionType, finder: Finder) -> Any:
    owner = (method.__module__, method.__qualname__.rpartition(".")[0])
    known = [*finder.inventory.instances, *gc.get_objects()]
    kinds = {
        kind
        for kind in set(map(type, known))
        if any((each.__module__, each.__qualname__) == owner for each in kind.__mro__)
        and is_own_class(kind)
    }
    return _only([each for each in known if type(each) in kinds], f"instance of {owner[1]}")


def _only(found: list[T], what: str) -> T:
    if len(set(map(id, found))) != 1:
        raise UsageError(f"there is {'more than one' if found else 'no'} {what}")
    return found[0]
