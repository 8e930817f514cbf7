"""Lists the functions that the user's loaded modules hold, and the names that each goes by."""

import functools
import gc
import inspect
import itertools
import sys
from collections import deque
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, cast

from kensa.capture.agent_tools import function_for, is_agent_tool
from kensa.capture.child_startup.kensa_swapping import Nested, real_code
from kensa.capture.helpers import RECORDED_AS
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
_PLAIN = frozenset({str, int, float, bool, bytes, type(None), ModuleType})


def is_own_class(kind: type) -> bool:
    return _is_own_module(sys.modules.get(kind.__module__))


def _is_own_module(module: object) -> bool:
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
    return next(iter(_tool_names(thing)), None)


def own_name_of(thing: Any) -> str | None:
    """That of a tool object, if its class does not give all its instances that name."""
    name = None if _is_class(thing) else tool_name_of(thing)
    return None if name == tool_name_of(type(thing)) else name


def _tool_names(thing: Any) -> list[str]:
    kind = thing if _is_class(thing) else type(thing)
    if kind is thing:
        is_tool = _is_tool_class(kind)
    else:
        is_tool = _is_named_tool(kind) or (is_own_class(kind) and _is_described(thing))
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


def _is_class(thing: Any) -> bool:
    return issubclass(type(thing), type)


def _is_named_tool(kind: type) -> bool:
    return any("Tool" in base.__name__ for base in kind.__mro__)


def _has_tool_method(kind: type) -> bool:
    return not vars(kind).keys().isdisjoint(TOOL_METHODS)


def _is_tool_class(thing: Any) -> bool:
    if not (_is_class(thing) and _has_tool_method(thing) and is_own_class(thing)):
        return False
    return any(base.__name__.endswith("Tool") for base in thing.__mro__) or _is_described(thing)


def _is_described(thing: Any) -> bool:
    """A model is told a tool's name and description, which sets it apart from other objects."""
    if not _has_tool_method(thing if _is_class(thing) else type(thing)):
        return False
    values = (inspect.getattr_static(thing, field, None) for field in ("name", "description"))
    return all(isinstance(each, str) for each in values)


def _methods_of(kind: type, *, is_tool: bool) -> list[Any]:
    """Not those that it inherits, which serve other tools too."""
    own = vars(kind)
    is_plain = (is_tool or _is_tool_class(kind)) and own.keys() & set(_METHODS) <= {"__call__"}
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
        within = _walk([fields["on_invoke_tool"]], into_any_closure=True)
        held = next(([each] for each in within if _is_own_function(layers_of(each)[-1])), [])
    if not (held or _is_class(inner)) and (tool_name_of(inner) or is_own_class(type(inner))):
        held = _methods_of(type(inner), is_tool=bool(tool_name_of(inner)))
        held = [MethodType(each, inner) if type(each) is FunctionType else each for each in held]
    elif not held and _is_tool_class(inner):
        held = _methods_of(inner, is_tool=True)
    return [each for each in held if type(layers_of(each)[-1]) is FunctionType]


def holds(outer: FunctionType, inner: object) -> bool:
    """Whether it has that in its closure, as a decorator's wrapper does, or in a wrapper's."""
    return outer is not inner and any(each is inner for each in _walk([outer]))


def function_under(thing: Any) -> FunctionType | None:
    """The project's function that a decorator made this of, wherever it has put that.

    It is known by the name in its `def`, which now stands for one of this thing's layers."""
    layers, waiting, seen = layers_of(thing), deque([thing]), {id(thing): thing}
    while waiting and len(seen) < _MAX_OBJECTS:
        if _is_own_function(each := waiting.popleft()):
            first, *others = each.__code__.co_qualname.split(".")
            named = each.__globals__.get(first)
            for name in others:
                named = fields_of(named).get(name)
            if any(one is other for one in layers_of(named) for other in layers):
                return cast(FunctionType, each)
        for part in gc.get_referents(each):
            is_module = type(part) is dict and "__builtins__" in part
            if not (is_module or type(part) in _PLAIN or id(part) in seen):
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
            if not _is_own_function(function):
                continue
            names = function.__code__.co_names
            named = [each for cell in function.__closure__ or () for each in _contents(cell)]
            named += [function.__globals__[name] for name in names if name in function.__globals__]
            waiting += ((each, None) for each in named if callable(each))
            for holder in (owner, *named):
                fields = (inspect.getattr_static(holder, name, None) for name in names)
                waiting += ((each, holder) for each in fields if callable(each))
    return found


def _is_own_function(thing: object) -> bool:
    return type(thing) is FunctionType and is_own_file(thing.__code__.co_filename)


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
        modules = [fields_of(each) for each in list(sys.modules.values()) if _is_own_module(each)]
        self._modules = modules
        for thing in _walk([value for fields in modules for value in fields.values()]):
            self.add(thing)
        for fields in modules:
            for name, value in fields.items():
                if not callable(value):
                    continue
                self.held.setdefault(name, []).append(value)
                found = functions_of(value)
                # Such as one under a decorator that does not pass its name on.
                if found and _is_own_function(found[0]) and "<" in found[0].__qualname__:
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
        elif names := _tool_names(thing):
            functions, fields = functions_of(thing), fields_of(thing)
            held = [each for each in map(fields.get, _FUNCTION_FIELDS) if callable(each)]
            # A static method, such as smolagents' decorator makes, is not given its object.
            methods = [each for each in map(vars(type(thing)).get, TOOL_METHODS) if each]
            gets_object = methods and {staticmethod, classmethod}.isdisjoint(map(type, methods))
            for name in names:
                _note(self.named, name, functions)
                self.tool_objects.setdefault(name, []).append(thing)
                if (
                    own_name_of(thing)
                    and gets_object
                    and not (held or is_agent_tool(thing, fields))
                ):
                    self.own_names[name] = names[0]
        elif _is_tool_class(thing):  # Its name is known only once it runs, as in tau-bench.
            _note(self.called, snake_case(thing.__name__), functions_of(thing))
        elif callable(thing) and type(inner := layers_of(thing)[-1]) is FunctionType:
            for layer in layers_of(thing):
                if name := fields_of(layer).get(RECORDED_AS):
                    _note(self.named, name, [inner])
                    self._recorded.setdefault(name, set()).add(inner)
                if hasattr(type(layer), "cache_clear"):
                    self.caches[inner] = layer
            if inner is thing:
                self.functions.append(inner)
                if _is_own_function(inner) and inner not in self._fixtures:
                    _note(self.called, inner.__name__, [inner])

    def add_decorated(self, name: str) -> None:
        """A function that a library's decorator has made an object of, as Celery and click do."""
        for thing in (each[name] for each in self._modules if name in each):
            if type(thing) in _PLAIN or _is_class(thing) or is_fixture(thing):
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
        tools = {key for key, kind in kinds.items() if _is_named_tool(kind)}
        wanted = tools | {key for key, kind in kinds.items() if issubclass(kind, type)}
        for thing in itertools.compress(things, map(wanted.__contains__, keys)):
            if object.__hash__(type(thing)) in tools or _is_tool_class(thing):
                self.add(thing)

    def nested(self, name: str) -> list[Nested]:
        outers = (each for each in self.functions if _is_own_function(each))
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


def _note(table: dict[str, list[list[FunctionType]]], name: str, tool: list[FunctionType]) -> None:
    if tool and tool not in table.setdefault(name, []):
        table[name].append(tool)


def _inner_code(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield real_code(each)
            yield from _inner_code(real_code(each))


def _walk(roots: list[Any], *, into_any_closure: bool = False) -> Iterator[Any]:
    waiting = deque((each, 0, 0) for each in roots)
    seen: dict[int, Any] = {}
    while waiting and len(seen) < _MAX_OBJECTS:
        thing, depth, nesting = waiting.popleft()
        if type(thing) in _PLAIN or id(thing) in seen:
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
            waiting.extend((each, depth + 1, nesting) for each in parts if type(each) not in _PLAIN)


def is_fixture(thing: object) -> bool:
    """pytest 8.4 made fixtures objects. Before, they were marked functions."""
    is_marked = type(thing) is FunctionType and "_pytestfixturefunction" in vars(thing)
    return is_marked or type(thing).__name__ == "FixtureFunctionDefinition"


def _parts(thing: Any, into_any_closure: bool) -> list[Any]:
    kind, parts = type(thing), layers_of(thing)[1:2]
    if kind is FunctionType:
        if not parts and (into_any_closure or _is_own_function(thing)):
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
