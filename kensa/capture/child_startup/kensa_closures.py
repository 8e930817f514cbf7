"""Tells apart the functions that one `def` made, in any process and any load of its file.

A decorator's wrappers differ in the function that they wrap, and a factory's closures in what
their cells hold. `trial/mocking/marks.py` chooses the mark that a tool is known by.
"""

from __future__ import annotations

import gc
from itertools import islice
from os.path import basename
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType

from .kensa_swapping import real_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, TypeVar

    T = TypeVar("T")
    Mark = str | tuple[int, tuple[str, ...], int, tuple[int, ...]]
    """Empty for every function of the `def`, or the label of a wrapped function. Or else: the
    `depth` and `skipped` of a digest, the tool's digest, and those of the other closures."""

_MAX_ITEMS = 50
_PRIME = 0xD1B54A32D192ED2D


def held_by(function: FunctionType) -> list[FunctionType]:
    """Itself, and each function in its closure or in one of theirs."""
    found = [function]
    for each in found:
        held = gc.get_referents(*each.__closure__ or ())
        found += [f for f in held if type(f) is FunctionType and f not in found]
    return found


def label_of(function: FunctionType) -> str:
    """The same in any process."""
    return f"{basename(function.__code__.co_filename)}:{function.__qualname__}"


def digest_of(function: FunctionType, depth: int, skipped: tuple[str, ...]) -> int:
    """Of what its cells hold, `depth` levels into objects. A cell's text may be a secret."""
    cells = [
        (name, [_described(value, depth) for value in gc.get_referents(cell)])
        for each in held_by(function)
        for name, cell in zip(each.__code__.co_freevars, each.__closure__ or ())  # noqa: B905
        if name not in skipped
    ]
    code = real_code(function.__code__)
    # Two lambdas on one line differ in their code.
    is_lambda = depth and code.co_name == "<lambda>"
    body = [code.co_code, code.co_names, _described(code.co_consts, depth)] if is_lambda else []
    return int.from_bytes(ascii([*cells, *body]).encode(), "big") % _PRIME


def tool_of(function: FunctionType, tools: Mapping[Mark, T]) -> tuple[T | None, bool]:
    """The tool that it is or may be, and whether that is sure."""
    labels = list(map(label_of, held_by(function)))
    wrapped = [tools[each] for each in labels if each in tools]
    sure, unsure = [], []
    for mark, tool in tools.items():
        if isinstance(mark, tuple):
            depth, skipped, own, others = mark
            digest = digest_of(function, depth, skipped)
            if digest == own and digest not in others:
                sure.append(tool)
            elif digest == own or digest not in others:
                unsure.append(tool)
    found = [*sure, *wrapped, *([tools[""]] if "" in tools else [])]
    return (found[0], True) if found else (unsure[-1] if unsure else None, not unsure)


def _described(value: Any, depth: int) -> object:
    """Without its address, which is another in each process."""
    try:
        return _parts_of(value, depth)
    except Exception:  # A proxy may raise for any attribute, and the tool must run all the same.
        return type(value).__name__


def _parts_of(value: Any, depth: int) -> object:
    kind = type(value)
    if value is None or kind in (bool, int, float, str, bytes):
        return value
    if kind is FunctionType:
        return value.__code__.co_name, value.__code__.co_firstlineno
    if issubclass(kind, (type, ModuleType, BuiltinFunctionType)):
        return value.__name__
    if hasattr(kind, "_member_map_"):  # An enum.
        return value._name_
    if hasattr(kind, "__fspath__"):
        return value.__fspath__()
    if kind is MethodType:
        return _described(value.__func__, depth), _described(value.__self__, depth)
    if not depth:
        return kind.__name__
    if issubclass(kind, dict):
        parts = [part for pair in list(islice(dict.items(value), _MAX_ITEMS)) for part in pair]
    elif kind in (list, tuple):
        parts = list(value[:_MAX_ITEMS])
    elif kind in (set, frozenset):
        return sorted(ascii(_described(each, 0)) for each in list(value))
    elif hasattr(kind, "keywords"):  # A partial.
        parts = [getattr(value, name, None) for name in ("func", "args", "keywords")]
    else:
        return kind.__name__, _described(value.__dict__, depth) if kind.__dictoffset__ else None
    return [_described(each, depth - 1) for each in parts]
