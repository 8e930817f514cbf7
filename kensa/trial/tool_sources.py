"""What names a tool apart from the trace: settings, earlier runs, watches and source files."""

import ast
import contextlib
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from kensa.records.control import EarlierTools
from kensa.records.settings import Settings
from kensa.trial.project_files import source_files

_DEFINITION = re.compile(rb"^[ \t]*(?:async )?def (\w+)\(", re.MULTILINE)
_MAKES_AGENT = re.compile(r"\w*Agent|create_(react_)?agent")


@dataclass
class Uses:
    """What the project's source does with one of its functions."""

    is_used: bool = False
    is_called: bool = False
    is_spelt_out: bool = False
    """Whether its name is a text there, as it is where a model's words choose the function."""
    is_agent: bool = False
    """Whether an agent is given that name there."""
    titles: set[str] = field(default_factory=set)
    """The names that a decorator, a table or a framework's call gives it."""
    callers: set[str] = field(default_factory=set)


class ToolSources:
    """It lasts for the whole trial."""

    def __init__(self, settings: Settings, earlier: Sequence[EarlierTools] = ()) -> None:
        self.settings = settings
        self.earlier = earlier
        self.watched: dict[tuple[str, ...], int] = {}
        """The names of each function that is watched or mocked, and since when."""
        self._root = Path.cwd()  # Now, since a test may change folder.
        self._uses: dict[str, Uses] = {}

    @cached_property
    def functions(self) -> set[str]:
        """Those that the project defines outside its evals."""
        return {name.decode() for text in self._texts for name in _DEFINITION.findall(text)}

    def uses_of(self, function: str) -> Uses:
        if function not in self._uses:
            self._uses[function] = uses = Uses()
            for text in self._texts:
                for node in _nodes(text) if function.encode() in text else ():
                    _note_use(node, function, uses)
        return self._uses[function]

    @cached_property
    def _texts(self) -> list[bytes]:
        evals = {self._root / each for each in ("tests", "evals", *self.settings.paths)}
        evals -= {self._root}
        files = source_files(self._root)
        return [file.read_bytes() for file in files if evals.isdisjoint((file, *file.parents))]


def _nodes(text: bytes) -> Iterator[ast.AST]:
    unreadable = contextlib.suppress(SyntaxError, ValueError, RecursionError)
    with unreadable, warnings.catch_warnings(action="ignore"):
        return ast.walk(ast.parse(text))
    return iter(())


def _note_use(node: ast.AST, function: str, uses: Uses) -> None:
    def is_it(each: ast.AST) -> bool:
        return function in (getattr(each, "id", None), getattr(each, "attr", None))

    uses.is_spelt_out |= _text_of(node) == function
    uses.is_used |= is_it(node) or uses.is_spelt_out
    uses.is_called |= isinstance(node, ast.Call) and is_it(node.func)
    uses.is_agent |= _text_of(node) == f"invoke_agent {function}"
    if isinstance(node, ast.Call) and function in _titles(node):
        maker = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
        uses.is_agent |= _MAKES_AGENT.fullmatch(maker) is not None
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() if node.name == function:
            uses.titles.update(title for each in node.decorator_list for title in _titles(each))
        case ast.FunctionDef() | ast.AsyncFunctionDef() if any(map(is_it, ast.walk(node))):
            uses.callers.add(node.name)
        case ast.Dict():
            pairs = zip(node.keys, node.values, strict=True)
            uses.titles.update(_text_of(key) for key, value in pairs if is_it(value))
        case ast.Call() if any(map(is_it, [*node.args, *(each.value for each in node.keywords)])):
            uses.titles.update(_titles(node))


def _titles(call: ast.AST) -> Iterator[str]:
    if isinstance(call, ast.Call):
        named = (each.value for each in call.keywords if "name" in (each.arg or ""))
        yield from map(_text_of, (*call.args[:1], *named))


def _text_of(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
