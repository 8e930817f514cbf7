"""Chooses what a tool is known by in a child or a second load, if others share its `def`."""

import dis
from collections.abc import Iterable
from types import FunctionType
from typing import TYPE_CHECKING

from kensa.capture.child_startup.kensa_closures import digest_of, held_by, label_of
from kensa.capture.child_startup.kensa_swapping import Nested, real_code
from kensa.trial.mocking.finding import Place, code_of

if TYPE_CHECKING:
    from kensa.capture.child_startup.kensa_closures import Mark

# Enough for a tool's name or address in a dict within an object.
_DEPTH = 3


def mark_of(place: Place, name: str, objects: Iterable[object]) -> "Mark":
    """`name` is what its calls are recorded as, and `objects` hold the other closures."""
    if isinstance(place, Nested):
        return ""
    if decorated := next(filter(_is_decorated, held_by(place)[1:]), None):
        return label_of(decorated)
    code = code_of(place)
    functions = {each for each in objects if type(each) is FunctionType} - {place}
    namesakes = [each for each in functions if each.__code__.co_name == code.co_name]
    others = [f for f in namesakes if code_of(f) is code or _shares_line(f, place)]
    if "<" not in code.co_qualname:
        # A diverted call makes a bare copy, which an earlier trial may have left to the collector.
        others = [f for f in others if f.__defaults__ or f.__kwdefaults__ or f.__closure__]
    if not others and (name == code.co_name or "<" not in code.co_qualname):
        return ""
    # A cell that the function assigns to, such as a count of its calls, says nothing of its name.
    steps = (s for each in held_by(place) for s in dis.get_instructions(real_code(each.__code__)))
    skipped = tuple(sorted({step.argval for step in steps if step.opname == "STORE_DEREF"}))
    # What objects hold may change as the agent works, so it counts only if nothing else will do.
    for depth in (0, _DEPTH):
        own, *theirs = (digest_of(each, depth, skipped) for each in (place, *others))
        if theirs and own not in theirs:
            break
    return depth, skipped, own, tuple(sorted(set(theirs)))


def never_sure(name: str) -> "Mark":
    """For a tool that only a call's arguments could tell from others. No digest is negative."""
    return 0, (name,), -1, ()


def _shares_line(one: FunctionType, other: FunctionType) -> bool:
    """Whether they are two lambdas that a file and a line do not tell apart."""
    first, second = code_of(one), code_of(other)
    is_near = one.__globals__ is other.__globals__ and first.co_firstlineno == second.co_firstlineno
    return is_near and first.co_name == "<lambda>" and first != second


def _is_decorated(function: FunctionType) -> bool:
    """Whether the name in its `def` now stands for something that holds it."""
    first, *others = function.__qualname__.split(".")
    named = function.__globals__.get(first)
    for name in others:
        named = getattr(named, name, None)
    return type(named) is FunctionType and function in held_by(named)[1:]
