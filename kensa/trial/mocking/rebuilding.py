"""Turns a recorded result or error back into the object that the tool's function gave."""

import builtins
import contextlib
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import msgspec

from kensa.capture.helpers import class_of_result, path_of_class


class NotRebuilt(Exception):
    pass


def declared_type(real: FunctionType) -> Any:
    """A generator is recorded as the list of what it yielded."""
    with contextlib.suppress(Exception):  # Such as a name that only a type checker has.
        kind = typing.get_type_hints(real).get("return")
        yields = inspect.isgeneratorfunction(real) or inspect.isasyncgenfunction(real)
        return _list_of(typing.get_args(kind)[0]) if yields else kind
    return None


def result_from(value: Any, declared: Any, recorded_class: str | None) -> Any:
    """Raises NotRebuilt if the function gave an object, and this could only give plain data."""
    result = _typed(value, declared)
    if recorded_class in (None, class_of_result(result)):
        return result
    for each in (_typed(value, _class_at(recorded_class or "")), result):
        if class_of_result(each):
            return each
    raise NotRebuilt


def _list_of(kind: Any) -> Any:
    return list[kind]


def _class_at(path: str) -> Any:
    module, _, name = path.removesuffix("[]").partition(":")
    with contextlib.suppress(KeyError, AttributeError):
        kind = functools.reduce(getattr, name.split("."), sys.modules[module])
        if isinstance(kind, type):
            return _list_of(kind) if path.endswith("[]") else kind
    return None


def _typed(value: Any, kind: Any) -> Any:
    """As that type, if it can be. ADK shows a model `{"result": ...}`."""
    if kind is None:
        return value
    from pydantic import TypeAdapter

    ways: list[Callable[[Any], Any]] = [
        # A model is recorded by its fields' names, and validated by their aliases.
        lambda each: TypeAdapter(kind).validate_python(each, by_name=True),
        lambda each: TypeAdapter(kind).validate_python(each),
        lambda each: msgspec.convert(each, kind),
    ]
    is_wrapped = isinstance(value, dict) and value.keys() == {"result"}
    for each in [value, value["result"]] if is_wrapped else [value]:
        for way in ways:
            with contextlib.suppress(Exception):
                typed = way(each)
                if isinstance(each, str) and isinstance(typed, typing.Iterator):
                    return value  # It would be read letter by letter.
                return each if type(typed) in (int, float, bool) else typed
    return value


def error_from(
    described: str, real: FunctionType, classes: Sequence[str], lacks: Callable[[str], Exception]
) -> Exception:
    """Of its own class, or the nearest base that is loaded, so the agent catches it as before.

    Only its text was recorded. `lacks` gives what to raise if one of its fields is read."""
    name, _, text = described.partition(": ")
    loaded, waiting = dict[str, Any](), [Exception]
    for each in waiting if classes else ():
        loaded.setdefault(path_of_class(each), each)
        waiting += type.__subclasses__(each)
    by_name = real.__globals__.get(name) or getattr(builtins, name, None)
    is_named = isinstance(by_name, type) and path_of_class(by_name) in classes[:1]
    kind = by_name if is_named else next(filter(None, map(loaded.get, classes)), by_name)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        kind = Exception
    return bare_error(kind, name, text, lacks)


def bare_error(
    kind: type[Exception], name: str, text: str, lacks: Callable[[str], Exception]
) -> Exception:
    """Made without its constructor, so it has its text and none of its fields."""
    inits = (vars(base).get("__init__") for base in kind.__mro__)
    fields = {n for each in inits if type(each) is FunctionType for n in each.__code__.co_names}

    def missing(error: Exception, field: str) -> Any:
        reader = sys._getframe(1)
        while reader.f_back and reader.f_locals.get("self") is error:  # One of its properties.
            reader = reader.f_back
        # Kensa itself looks at an error that the agent let out, for signs of a provider's.
        is_kensa = reader.f_globals.get("__name__", "").startswith("kensa.")
        raise lacks(field) if field in fields and not is_kensa else AttributeError(field)

    # A subclass, since the class may need other arguments, or quote its text as KeyError does.
    own = {"__init__": lambda _: None, "__str__": lambda _: text, "__getattr__": missing}
    error: Exception = type(name, (kind,), own | {"__module__": kind.__module__})()
    error.args = (text,)
    return error
