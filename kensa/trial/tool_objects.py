"""Finds what a tool object or a callable is called, and the functions that run for it."""

import functools
import gc
import inspect
import sys
from collections import deque
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any, cast

from kensa.capture.agent_tools import function_for, is_agent_tool
from kensa.traces.tool_names import snake_case
from kensa.trial.project_files import is_own_file

# Packages whose objects hold tools. Those of any other library are not looked into.
_FRAMEWORKS = (
    *("agents", "langchain", "langgraph", "pydantic_ai", "strands", "google.adk"),
    *("crewai", "llama_index", "smolagents", "autogen", "mcp", "fastmcp", "anthropic.lib.tools"),
)
_FUNCTION_FIELDS = ("func", "coroutine", "function", "fn", "_fn", "_func", "_tool_func")
_METHODS = ("_run", "_arun", "run_async", "forward", "__call__")
# Frameworks use these for their own plumbing, so they count only in a class with none of those.
_PLAIN_METHODS = ("invoke", "ainvoke", "run", "arun", "execute", "call")
TOOL_METHODS = (*_METHODS, *_PLAIN_METHODS)
# From a module to a tool inside a compiled graph is about ten steps.
_MAX_DEPTH = 14
# A collection that is larger, or nested deeper in others, is data and no table of tools.
_MAX_ITEMS = 2000
_MAX_NESTING = 3
# About a tenth of a second. Breadth first, so what is left out lies furthest from any module.
_MAX_OBJECTS = 50_000
PLAIN_TYPES = frozenset({str, int, float, bool, bytes, type(None), ModuleType})


def is_own_class(kind: type) -> bool:
    return is_own_module(sys.modules.get(kind.__module__))


def is_own_module(module: object) -> bool:
    file = fields_of(module).get("__file__")
    return isinstance(file, str) and is_own_file(file)


def fields_of(thing: object) -> dict[str, Any]:
    """Without waking a lazy proxy or module."""
    try:
        return dict(object.__getattribute__(thing, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def layers_of(thing: Any) -> list[Any]:
    """From a callable, through its decorators and bindings, to the innermost."""
    layers = [thing]
    while len(layers) < _MAX_DEPTH:
        if type(thing) in (MethodType, staticmethod, classmethod):
            thing = thing.__func__
        elif type(thing) is functools.partial:
            thing = thing.func
        elif (thing := fields_of(thing).get("__wrapped__")) is None:
            break
        layers.append(thing)
    return layers


def tool_name_of(thing: Any) -> str | None:
    """The name by which a tool object, or a tool's class, is offered to the model."""
    return next(iter(tool_names_of(thing)), None)


def own_name_of(thing: Any) -> str | None:
    """That of a tool object, if the class that has its method gives no such name to all."""
    name = None if is_class(thing) else tool_name_of(thing)
    return None if name == tool_name_of(_with_method(type(thing))) else name


def tool_names_of(thing: Any) -> list[str]:
    kind = thing if is_class(thing) else type(thing)
    if kind is thing:
        is_tool = is_tool_class(kind)
    else:
        is_tool = is_named_tool(kind) or (is_own_class(kind) and _is_described(thing))
    for field in ("name", "_tool_name", "_name") if is_tool else ():
        name = inspect.getattr_static(thing, field, None)
        if name is None and kind is thing:  # pydantic takes a field's default off its class.
            declared = fields_of(kind).get("__pydantic_fields__", {}).get(field)
            name = getattr(declared, "default", None)
        if isinstance(name, str):
            # CrewAI offers "Issue Refund" as issue_refund.
            is_respelt = any(str(base.__module__).startswith("crewai") for base in kind.__mro__)
            return [_as_crewai_offers(name), name] if is_respelt else [name]
    return []


def _as_crewai_offers(name: str) -> str:
    """Its own function knows its rules for digits, accents and long names."""
    module = sys.modules.get("crewai.utilities.string_utils")
    return str(getattr(module, "sanitize_tool_name", snake_case)(name))


def is_class(thing: Any) -> bool:
    return issubclass(type(thing), type)


def is_named_tool(kind: type) -> bool:
    return any("Tool" in base.__name__ for base in kind.__mro__)


def _has_tool_method(kind: type) -> bool:
    return not vars(kind).keys().isdisjoint(TOOL_METHODS)


def _with_method(kind: type) -> type:
    """The project's base class from which it inherits its tool's method, or else itself."""
    base = next(filter(_has_tool_method, kind.__mro__), kind)
    return base if is_own_class(base) else kind


def is_tool_class(thing: Any) -> bool:
    if not (is_class(thing) and _has_tool_method(thing) and is_own_class(thing)):
        return False
    return any(base.__name__.endswith("Tool") for base in thing.__mro__) or _is_described(thing)


def _is_described(thing: Any) -> bool:
    """A model is told a tool's name and description, which sets it apart from other objects."""
    if not _has_tool_method(thing if is_class(thing) else type(thing)):
        return False
    values = (inspect.getattr_static(thing, field, None) for field in ("name", "description"))
    return all(isinstance(each, str) for each in values)


def _methods_of(kind: type, *, is_tool: bool) -> list[Any]:
    """Not those that it inherits, which serve other tools too."""
    own = vars(kind)
    is_plain = (is_tool or is_tool_class(kind)) and own.keys() & set(_METHODS) <= {"__call__"}
    names = TOOL_METHODS if is_plain and is_own_class(kind) else _METHODS
    return [own[name] for name in names if name in own]


def functions_of(thing: Any) -> list[FunctionType]:
    """What runs when this is called as a tool. An object may have one sync and one async."""
    return list(dict.fromkeys(layers_of(each)[-1] for each in callables_of(thing)))


def callables_of(thing: Any) -> list[Any]:
    """Those functions, each with its decorators and the values that it is bound to."""
    if type(inner := layers_of(thing)[-1]) is FunctionType:
        return [thing]
    fields = fields_of(inner)
    if is_agent_tool(inner, fields) and (tool := tool_name_of(inner)):
        return [function_for(tool)]
    held = [fields[name] for name in _FUNCTION_FIELDS if callable(fields.get(name))]
    # CrewAI wraps each tool in another, whose function is the first one's `_run`.
    owner = held[0].__self__ if len(held) == 1 and type(held[0]) is MethodType else inner
    if owner is not inner and held[0].__name__ == "_run" and tool_name_of(owner):
        return callables_of(owner)
    if not held and "on_invoke_tool" in fields:  # OpenAI Agents keeps it in closures.
        within = walk([fields["on_invoke_tool"]], into_any_closure=True)
        held = next(([each] for each in within if is_own_function(layers_of(each)[-1])), [])
    if not (held or is_class(inner)) and (tool_name_of(inner) or is_own_class(type(inner))):
        is_tool = bool(tool_name_of(inner))
        held = _methods_of(_with_method(type(inner)) if is_tool else type(inner), is_tool=is_tool)
        held = [MethodType(each, inner) if type(each) is FunctionType else each for each in held]
    elif not held and is_tool_class(inner):
        held = _methods_of(inner, is_tool=True)
    return [each for each in held if type(layers_of(each)[-1]) is FunctionType]


def holds(outer: FunctionType, inner: object) -> bool:
    """Whether it has that in its closure, as a decorator's wrapper does, or in a wrapper's."""
    return outer is not inner and any(each is inner for each in walk([outer]))


def function_under(thing: Any) -> FunctionType | None:
    """The project's function that a decorator made this of, wherever it has put that.

    It is known by the name in its `def`, which now stands for one of this thing's layers."""
    layers, waiting, seen = layers_of(thing), deque([thing]), {id(thing): thing}
    while waiting and len(seen) < _MAX_OBJECTS:
        if is_own_function(each := waiting.popleft()):
            first, *others = each.__code__.co_qualname.split(".")
            named = each.__globals__.get(first)
            for name in others:
                named = fields_of(named).get(name)
            if any(one is other for one in layers_of(named) for other in layers):
                return cast(FunctionType, each)
        for part in gc.get_referents(each):
            is_module = type(part) is dict and "__builtins__" in part
            if not (is_module or type(part) in PLAIN_TYPES or id(part) in seen):
                seen[id(part)] = part
                waiting.append(part)
    return None


def functions_named_from(callables: list[Any]) -> set[FunctionType]:
    """Their functions, and those that the project's code names from there on."""
    found: set[FunctionType] = set()
    waiting: deque[tuple[Any, Any]] = deque((each, None) for each in callables if callable(each))
    while waiting:
        thing, owner = waiting.popleft()
        layers = layers_of(thing)
        owner = next((each.__self__ for each in layers if type(each) is MethodType), owner)
        for function in (*layers, *functions_of(thing)):
            if type(function) is not FunctionType or function in found:
                continue
            found.add(function)
            if not is_own_function(function):
                continue
            names = function.__code__.co_names
            named = [each for cell in function.__closure__ or () for each in _contents(cell)]
            named += [function.__globals__[name] for name in names if name in function.__globals__]
            waiting += ((each, None) for each in named if callable(each))
            for holder in (owner, *named):
                fields = (inspect.getattr_static(holder, name, None) for name in names)
                waiting += ((each, holder) for each in fields if callable(each))
    return found


def is_own_function(thing: object) -> bool:
    return type(thing) is FunctionType and is_own_file(thing.__code__.co_filename)


def runs_as_method(tool: Any) -> bool:
    """A static method, such as smolagents' decorator makes, is not given its object."""
    fields = fields_of(tool)
    if is_agent_tool(tool, fields) or any(map(callable, map(fields.get, _FUNCTION_FIELDS))):
        return False
    methods = [*filter(None, map(vars(_with_method(type(tool))).get, TOOL_METHODS))]
    return bool(methods) and {staticmethod, classmethod}.isdisjoint(map(type, methods))


def walk(roots: list[Any], *, into_any_closure: bool = False) -> Iterator[Any]:
    waiting = deque((each, 0, 0) for each in roots)
    seen: dict[int, Any] = {}
    while waiting and len(seen) < _MAX_OBJECTS:
        thing, depth, nesting = waiting.popleft()
        if type(thing) in PLAIN_TYPES or id(thing) in seen:
            continue
        seen[id(thing)] = thing
        if type(thing) in (dict, list, tuple, set, frozenset):
            if len(thing) > _MAX_ITEMS or nesting >= _MAX_NESTING:
                continue
            parts, nesting = list(thing.values() if type(thing) is dict else thing), nesting + 1
        else:
            parts, nesting = _parts(thing, into_any_closure), 0
        yield thing
        if depth < _MAX_DEPTH:
            waiting.extend(
                (each, depth + 1, nesting) for each in parts if type(each) not in PLAIN_TYPES
            )


def is_fixture(thing: object) -> bool:
    """pytest 8.4 made fixtures objects. Before, they were marked functions."""
    is_marked = type(thing) is FunctionType and "_pytestfixturefunction" in vars(thing)
    return is_marked or type(thing).__name__ == "FixtureFunctionDefinition"


def _parts(thing: Any, into_any_closure: bool) -> list[Any]:
    kind, parts = type(thing), layers_of(thing)[1:2]
    if kind is FunctionType:
        if not parts and (into_any_closure or is_own_function(thing)):
            parts += [each for cell in thing.__closure__ or () for each in _contents(cell)]
    elif issubclass(kind, type):
        parts += vars(thing).values() if is_own_class(thing) else ()
    elif str(kind.__module__).startswith(_FRAMEWORKS) or is_own_class(kind):
        parts += fields_of(thing).values()
    return parts


def _contents(cell: Any) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # Not assigned yet.
        return []
