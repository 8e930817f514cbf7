"""Finds each copy of a function: those that exist, and those that a load of its code makes."""

from __future__ import annotations

import gc
import sys
from _operator import attrgetter, is_
from io import FileIO
from itertools import compress, repeat
from os import getcwd
from os.path import basename, isabs, isfile, islink, join, realpath
from types import CodeType, FrameType, FunctionType

from .kensa_swapping import IS_FUNCTION, Nested, real_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping
    from typing import Any

    from .kensa_closures import Mark

    Source = tuple[str, str, int]
    """A function's file, qualified name and first line."""
    Found = Callable[[Source, FunctionType | Nested], None]

_shapes: dict[tuple[Source, bytes], list[object]] = {}


def source_of(code: CodeType) -> Source:
    return realpath(code.co_filename), code.co_qualname, code.co_firstlineno


def absolute(path: str) -> str:
    """A sandbox may have taken `os.getcwd` away, or removed the folder that it works in."""
    try:
        return path if isabs(path) else join(getcwd(), path)
    except OSError:
        return path


def is_file(path: str, real: str) -> bool:
    """Whether `path` leads to `real`. Resolving the path of each module would slow imports."""
    if path.startswith("<"):  # As in "<string>", which unrelated functions share.
        return False
    is_likely = basename(path) == basename(real) or islink(path)
    return is_likely and realpath(absolute(path)) == real


def related_to(source: Source, objects: list[object]) -> list[FunctionType]:
    """The functions in its file, and those that have its name or that of one around it."""
    # There may be millions of objects, and each look at a function's code calls the audit hooks.
    kinds = map(is_, map(type, objects), repeat(FunctionType))
    functions: list[Any] = list(dict.fromkeys(compress(objects, kinds)))
    codes = list(map(attrgetter("__code__"), functions))
    same = {file for file in {code.co_filename for code in codes} if is_file(file, source[0])}
    names = source[1].split(".")
    return list(compress(functions, (c.co_filename in same or c.co_name in names for c in codes)))


def find_copies(sources: Iterable[Source], objects: list[Any], found: Found) -> None:
    for source in sources:
        own = [(each, real_code(each.__code__)) for each in related_to(source, objects)]
        wanted = _defining(source, [code for _, code in own])
        for function, outer in own:
            for code in _within(outer):
                if id(code) in wanted:
                    found(source, function if code is outer else Nested(function, code))


def follow_load(module: CodeType, tools: Mapping[Source, Iterable[Mark]], found: Found) -> None:
    """Call as `module` is about to run. Each function is found before the line after its `def`.

    This thread is traced until then, or to the module's end if a loop may run that `def` again.
    A debugger or coverage tool is passed every event."""
    pending: list[tuple[Source, CodeType, CodeType]] = []
    recurring: list[tuple[Source, CodeType]] = []
    for source, marks in tools.items():
        if source[1].partition(".")[0] in module.co_names or is_file(module.co_filename, source[0]):
            wanted = _defining(source, [module])
            for outer in _outermost(module):
                for code in (each for each in _within(outer) if id(each) in wanted):
                    pending.append((source, outer, code))
                    is_made_by_module = code is outer or outer.co_name.startswith("<")
                    if is_made_by_module and tuple in map(type, marks):
                        recurring.append((source, code))
    usual: Any = sys.gettrace()
    counts: dict[int, int] = {}

    def made_from(code: CodeType, surely: bool) -> list[FunctionType]:
        """A search of the heap is slow, so it waits until something new refers to the code."""
        before, counts[id(code)] = counts.get(id(code)), sys.getrefcount(code)
        holders = gc.get_referrers(code) if surely or before != counts[id(code)] else []
        return [each for each in holders if type(each) is FunctionType and each.__code__ is code]

    def search(*, surely: bool) -> None:
        outers = {id(outer): outer for _, outer, _ in pending}
        made = {key: made_from(outer, surely) for key, outer in outers.items()}
        for source, outer, code in pending:
            for function in made[id(outer)]:
                found(source, function if code is outer else Nested(function, code))
        pending[:] = [each for each in pending if not made[id(each[1])]]
        for source, code in recurring:
            # Counted twice, from two places, it would seem to change at each step.
            if id(code) in outers and not made[id(code)]:
                continue
            for function in made_from(code, surely):
                found(source, function)
                counts.pop(id(code), None)  # Diverting it has changed the count.

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        theirs = usual(frame, event, argument) if usual else None
        if sys.gettrace() is not on_call:  # Coverage puts itself back whenever it is called.
            sys.settrace(on_call)

        def on_step(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal theirs
            theirs = theirs and (theirs(frame, event, argument) or theirs)
            is_module = frame.f_code is module
            search(surely=is_module and event == "return")
            if is_module and (event == "return" or not (pending or recurring)):
                sys.settrace(usual)
                frame.f_trace = theirs
                return theirs
            return on_step

        search(surely=False)
        if frame.f_code.co_filename != module.co_filename:
            return theirs
        frame.f_trace_lines = True  # The other tracer may have no use for them.
        return on_step

    if pending:
        sys.settrace(on_call)


def _defining(source: Source, codes: list[CodeType]) -> set[int]:
    """By id. The line only tells namesakes apart, since the file may have been edited."""
    named = _named(source, codes)
    own = [code for code in named if is_file(code.co_filename, source[0])]
    others = [code for code in named if not is_file(code.co_filename, source[0])]
    return set(map(id, [*_on_line(source, own), *(c for c in others if _is_copy(c, source))]))


def _named(source: Source, codes: list[CodeType]) -> list[CodeType]:
    name = source[1].rpartition(".")[2]
    return [
        code
        for outer in codes
        for code in _within(outer)
        if code.co_name == name
        and _steps_of(getattr(code, "co_qualname", source[1])) == _steps_of(source[1])
    ]


def _steps_of(qualified: str) -> list[str]:
    """From Python 3.12, a comprehension is no part of a qualified name."""
    return [each for each in qualified.split(".") if not each.endswith("comp>")]


def _on_line(source: Source, codes: list[CodeType]) -> list[CodeType]:
    return [code for code in codes if code.co_firstlineno == source[2]] or codes


def _is_copy(code: CodeType, source: Source) -> bool:
    """Whether it is the same code, from a file that holds the whole of the tool's or from none.

    The same short function in two different files may well be two tools."""
    if code.co_name == "<lambda>" and code.co_firstlineno != source[2]:
        return False
    text, other = _text_of(source[0]), _text_of(code.co_filename)
    if not text or (other and text not in other):
        return False
    if (source, text) not in _shapes:
        try:  # Anew, since each version of Python makes other code of it.
            module = compile(text, source[0], "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            return False
        _shapes[source, text] = list(map(_shape, _on_line(source, _named(source, [module]))))
    return _shape(code) in _shapes[source, text]


def _shape(code: CodeType) -> object:
    """All of it but its file and its lines."""
    constants = [_shape(real_code(c)) if isinstance(c, CodeType) else c for c in code.co_consts]
    return code.co_code, code.co_names, code.co_varnames, constants


def _text_of(path: str) -> bytes:
    if not isfile(path):  # Reading a pipe would take what the program has yet to read.
        return b""
    try:
        with FileIO(path) as file:
            return file.read().replace(b"\r\n", b"\n").rstrip()
    except OSError:
        return b""


def _outermost(code: CodeType) -> Iterator[CodeType]:
    """The functions that running a module or a class's body defines."""
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from [each] if each.co_flags & IS_FUNCTION else _outermost(each)


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _within(real_code(each))
