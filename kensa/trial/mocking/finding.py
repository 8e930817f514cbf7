"""Turns whatever a test calls a tool into the functions that run for it."""

import difflib
import gc
import importlib
import inspect
import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

from kensa.capture.child_startup.kensa_swapping import Nested, real_code
from kensa.core.errors import UsageError
from kensa.trial.inventory import Inventory
from kensa.trial.mocking.bindings import (
    Binding,
    binding_of_name,
    binding_of_object,
    bounds_of,
    names_bound,
)
from kensa.trial.project_files import is_own_file, source_files
from kensa.trial.tool_objects import TOOL_METHODS, function_under, functions_of, holds, tool_name_of

Place = FunctionType | Nested
Instance = str | Binding | None

_SERVES_MCP = re.compile(
    rb"^\s*(?:from|import)\s+(?:fast)?mcp\.server\b|\b(?:FastMCP|MCPServer)\(|[\"']tools/list[\"']",
    re.MULTILINE,
)
_IMPORTS = re.compile(rb"^(?:from|import)\s+(?:\([^)]*\)|.)*", re.MULTILINE)
_MAX_LISTED = 12


class NoSuchFunction(UsageError):
    def __init__(self, message: str, *, is_slip: bool) -> None:
        super().__init__(message)
        self.is_slip = is_slip
        """True if the project has that name, or nearly, so it is unlikely to be an MCP tool's."""


@dataclass(frozen=True)
class FoundTool:
    places: tuple[Place, ...]
    names: tuple[str, ...]
    """All that the model may call it, the likeliest first."""
    instance: Instance = None
    """If other tools may share its functions: the name of its own object, or its bound values."""


def code_of(place: Place) -> CodeType:
    return place.code if isinstance(place, Nested) else real_code(place.__code__)


class Finder:
    def __init__(self) -> None:
        self._inventory: Inventory | None = None

    @property
    def inventory(self) -> Inventory:
        if self._inventory is None or self._inventory.modules != len(sys.modules):
            self._inventory = Inventory()
        return self._inventory

    def find(self, tool: Any, *, may_import: bool = True) -> FoundTool:
        __tracebackhide__ = True
        if not isinstance(tool, str):
            return self._of_object(tool)
        if ":" in tool:
            return self._at_path(tool)
        found = self._named(tool)
        if is_defined := not found and may_import and _import_definer(tool):
            found = self._named(tool)
        if not found:
            gc.collect()  # An earlier test's tools are not those that this agent will make.
            self.inventory.add_unreachable_tools()
            found = self._named(tool)
        if not found and is_defined:
            self.inventory.add_unreachable_function(tool)
            if not (found := self._named(tool)):
                raise NoSuchFunction(
                    f"This project has a `def {tool}`, but importing its file leaves no such "
                    "function, so Kensa cannot stand in for it. Define it at the top of a module, "
                    "or give the function that calls it.",
                    is_slip=True,
                )
        if len(found) == 1:
            binding = binding_of_name(tool, self.inventory)
            return self._narrowed(self._with_names(found[0], tool), binding, tool)
        if found:
            paths = ", ".join(sorted(_path_of(each[0]) for each in found)[:_MAX_LISTED])
            raise UsageError(
                f"{tool!r} could be any of {len(found)} functions: {paths}. "
                "Give one of those, or the function itself."
            )
        known = [*self.inventory.named, *self.inventory.called]
        known = [name for name in dict.fromkeys(known) if not name.startswith(("_", "<", "test"))]
        near = ", ".join(difflib.get_close_matches(tool, known, _MAX_LISTED, 0)) or "none"
        raise NoSuchFunction(
            f"No function in this project is called {tool!r} or recorded as that. The nearest "
            f'are: {near}. For any other function, give "module:function".',
            is_slip=bool(difflib.get_close_matches(tool, known, 1, 0.8)),
        )

    def is_shared(self, method: Place, instance: str | Binding) -> bool:
        """Whether another tool has this function too."""
        if isinstance(instance, Binding):
            return True
        names = self.inventory.names_of(method) if isinstance(method, FunctionType) else ()
        return any(self.inventory.own_names.get(each, instance) != instance for each in names)

    def names_by_now(self, place: Nested) -> list[str]:
        """Those of the tool objects that have been made from a function inside another."""
        self.inventory.add_unreachable_tools()
        return [
            name
            for name, tools in self.inventory.named.items()
            if any(code_of(function) is place.code for tool in tools for function in tool)
        ]

    def _named(self, name: str) -> list[list[Place]]:
        inventory = self.inventory
        inventory.add_decorated(name)
        nested = inventory.nested(name)
        found: list[list[Place]] = [[each] for each in nested]
        covered: set[object] = {each.code for each in nested}
        for tool in (*inventory.named.get(name, ()), *inventory.called.get(name, ())):
            if covered.isdisjoint([*tool, *map(code_of, tool)]):
                found.append([*tool])
                covered.update(tool)
        # A decorator that does not pass its name on leaves the name to both of its functions.
        functions = [each[0] for each in found if isinstance(each[0], FunctionType)]
        wrappers = [
            f for f in functions if f.__name__ != name and any(holds(f, g) for g in functions)
        ]
        found = [each for each in found if each[0] not in wrappers]
        bound = (b for b in bounds_of(inventory.held.get(name, ())) if b.values)
        functions = [b.function for b in bound if is_own_file(b.function.__code__.co_filename)]
        filed = inventory.filed.get(name) or [[each] for each in dict.fromkeys(functions)]
        return found or [[*tool] for tool in filed]

    def _narrowed(self, found: FoundTool, binding: Binding | None, given: str | None) -> FoundTool:
        """Without the names of other tools, which are its function bound to other values."""
        if found.instance:
            return found
        like = binding.own if binding else bounds_of(found.places)
        bound = names_bound(like, self.inventory)
        if not binding and len(set(bound.values())) < 2:
            return found
        own = [name for name, bounds in bound.items() if binding and bounds & binding.own]
        own.sort(key=lambda name: name != given)
        function = code_of(found.places[0]).co_name
        others = [n for n in found.names if n not in bound or n in (given, function)]
        names = tuple(dict.fromkeys([*own, *others])) or (function,)
        return FoundTool(found.places, names, binding)

    def _of_object(self, tool: Any, given: str | None = None) -> FoundTool:
        __tracebackhide__ = True
        functions = functions_of(tool)
        if inner := _hidden_by(tool, functions):
            self.inventory.add(tool)
            self.inventory.add(inner)
            # The model may know it by what a table or a tool object calls the wrapper.
            outer = (n for f in functions for n in self.inventory.names_of(f) if n != f.__name__)
            names = (tool_name_of(tool), *outer, *self._with_names([inner], None).names)
            found = FoundTool((inner,), tuple(dict.fromkeys(filter(None, names))))
            binding = binding_of_object(tool, self.inventory)
            found = self._narrowed(found, binding, given)
            return replace(found, instance=binding and binding.under(inner))
        if not functions:
            raise UsageError(
                f"{tool!r:.80} has no Python function that Kensa can stand in for. "
                'Give a function, a tool object, "module:function" or a name. '
                "For an MCP tool, give its name."
            )
        self.inventory.add(tool)
        self.inventory.add(tool.__self__ if type(tool) is MethodType else None)
        if set(self.inventory.names_of(functions[0])) <= set(TOOL_METHODS):
            self.inventory.add_unreachable_tools()
        name = tool_name_of(tool.__self__ if type(tool) is MethodType else tool)
        is_its_own = name in self.inventory.own_names and functions[0].__name__ in TOOL_METHODS
        found = self._with_names([*functions], name if is_its_own else tool_name_of(tool))
        binding = binding_of_object(tool, self.inventory)
        return self._narrowed(found, binding, tool_name_of(tool) or given)

    def _at_path(self, path: str) -> FoundTool:
        __tracebackhide__ = True
        module, _, qualified = (each.strip() for each in path.partition(":"))
        try:
            thing: Any = importlib.import_module(module)
            if "<locals>" in qualified:
                nested = self.inventory.nested(qualified.rpartition(".")[2])
                if inner := [each for each in nested if _path_of(each) == path]:
                    return self._with_names([inner[0]], None)
            for name in qualified.split("."):
                thing = getattr(thing, name)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            raise UsageError(
                f'Cannot find the tool {path!r}: {error}. Write it as in "shop.mail:send_email".'
            ) from error
        return self._of_object(thing, name)

    def _with_names(self, places: list[Place], given: str | None) -> FoundTool:
        first, inventory = places[0], self.inventory
        if instance := inventory.own_names.get(given or ""):
            spellings = (name for name, each in inventory.own_names.items() if each == instance)
            return FoundTool(tuple(places), tuple(dict.fromkeys([instance, *spellings])), instance)
        is_nested = isinstance(first, Nested)
        made = [f for f in inventory.functions if is_nested and code_of(f) is code_of(first)]
        functions = [first] if isinstance(first, FunctionType) else made
        others = [name for each in functions for name in inventory.names_of(each)]
        own = code_of(first).co_name if isinstance(first, Nested) else first.__name__
        stated = [name for name in others if name in inventory.named]
        names = [given if given in stated else None, *stated, given, *others, own]
        unique = sorted(dict.fromkeys(filter(None, names)), key=lambda name: name == "<lambda>")
        if "." in code_of(first).co_qualname.rpartition("<locals>.")[2]:  # A method.
            unique.sort(key=lambda name: name in TOOL_METHODS and name not in (*stated, given))
        return FoundTool(tuple(places), tuple(unique))


def _hidden_by(tool: Any, functions: list[FunctionType]) -> FunctionType | None:
    """A wrapper that takes any arguments does not know their names, and may serve other tools."""
    takes_any = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    if functions[1:] or not all(each.__code__.co_flags & takes_any for each in functions):
        return None
    inner = next(filter(None, map(function_under, (tool, *functions))), None)
    inner = inner and functions_of(inner)[0]
    return None if inner in functions else inner


def _path_of(place: Place) -> str:
    function = place.outer if isinstance(place, Nested) else place
    return f"{function.__globals__.get('__name__')}:{code_of(place).co_qualname}"


def _import_definer(name: str) -> bool:
    """A harness may import its agent only as it runs. Whether the one file to define it loaded."""
    defines = re.compile(rf"^\s*(?:async )?def {re.escape(name)}\(".encode(), re.MULTILINE)
    sources = {file: file.read_bytes() for file in source_files(Path.cwd())}
    files = [file for file, source in sources.items() if defines.search(source)]
    files = sorted(set(files) - _servers_files(sources)) if files else []
    files = [f for f in files if all(map(str.isidentifier, f.relative_to(Path.cwd()).parts[:-1]))]
    roots = [Path(each).resolve() for each in sys.path]
    paths = [file.relative_to(root) for file in files for root in roots if root in file.parents]
    if len(files) > 1:
        shown = ", ".join(sorted(os.path.relpath(file) for file in files)[:_MAX_LISTED])
        raise UsageError(
            f"{name!r} is defined in {len(files)} files that are not imported yet: {shown}. "
            'Give "module:function".'
        )
    if not paths:
        return False
    parts = min(paths, key=lambda path: len(path.parts)).with_suffix("").parts
    importlib.import_module(".".join(parts).removesuffix(".__init__"))
    return True


def _servers_files(sources: dict[Path, bytes]) -> set[Path]:
    """Those of an MCP server, and those that would import one. Importing may start the server."""
    found = new = {file for file, source in sources.items() if _SERVES_MCP.search(source)}
    imported = {
        file: set(re.findall(r"\w+", b" ".join(_IMPORTS.findall(source)).decode("latin-1")))
        for file, source in (sources.items() if found else ())
    }
    while new:
        modules = {file.parent.name if file.stem == "__init__" else file.stem for file in new}
        packages = {file.parent for file in new if file.stem == "__init__"}
        new = {f for f, names in imported.items() if names & modules or packages & {*f.parents}}
        new, found = new - found, found | new
    return found
