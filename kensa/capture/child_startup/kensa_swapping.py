"""Diverts a function by swapping its `__code__`, which reaches every reference to it.

The stand-in has the same parameters, free variables and kind, since frameworks read those to
build the schema that the model is sent, and to decide whether to await it.
"""

from __future__ import annotations

import _ast
import gc
import sys
import types
from types import CodeType, FunctionType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Handler = Callable[[FunctionType, tuple[Any, ...], dict[str, Any]], Any]
    """Takes the real function and a call's arguments. Returns what calling that kind of function
    would: a value, a coroutine or a generator."""

# The flags of a code object, as `inspect` has them.
IS_FUNCTION, _VARARGS, _VARKEYWORDS = 0x1, 0x4, 0x8
_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200
_HOOK = "<the hook>"
_RELAY = """_kensa_relay = {hook!r}.relay({call})
  async for _kensa_item in _kensa_relay:
   with _kensa_relay: _kensa_relay.send((yield _kensa_item))"""


class Relay:
    """What `yield from` would do, if an async generator had it. Use it as:

    async for item in relay:
        with relay:
            relay.send((yield item))
    """

    def __init__(self, items: Any) -> None:
        self._items = items
        # Its wrapper will close it, so the event loop must not do so as well at shutdown.
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, lambda _: None)
        try:
            self.send(None)
        finally:
            sys.set_asyncgen_hooks(*hooks)

    def send(self, value: object) -> None:
        self._step = self._items.asend(value)

    def __aiter__(self) -> Relay:
        return self

    def __anext__(self) -> Any:
        return self._step

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, thrown: BaseException | None, traceback: object) -> bool:
        if thrown is not None:
            self._step = self._items.athrow(thrown)
        return True


class Nested:
    """A function that is defined inside another, which may not have made it yet."""

    def __init__(self, outer: FunctionType, code: CodeType) -> None:
        self.outer = outer
        self.code = code

    def __eq__(self, other: object) -> bool:
        return type(other) is Nested and (other.outer, other.code) == (self.outer, self.code)

    def __hash__(self) -> int:
        return hash((self.outer, self.code))


class _Hook:
    """What a stand-in calls. One that outlives its trial, in a closure, calls the real code."""

    relay = Relay

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.handler: Handler | None = None
        self.diversion = _diversion(code, self)

    def call(self, scope: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        real = FunctionType(self.code, scope.__globals__, closure=scope.__closure__)
        return self.handler(real, args, kwargs) if self.handler else real(*args, **kwargs)


# Kept, so that a closure which one trial made and the agent cached obeys the next trial too.
# By id, since the code from two loads of a file is equal.
_nested_hooks: dict[int, _Hook] = {}


def real_code(code: CodeType) -> CodeType:
    return next((each.code for each in code.co_consts if isinstance(each, _Hook)), code)


class diverted:
    """A context manager. `known` holds functions that a frozen garbage collector would not show."""

    def __init__(
        self, place: FunctionType | Nested, handler: Handler, known: list[FunctionType]
    ) -> None:
        if isinstance(place, Nested):
            hook = _nested_hooks.setdefault(id(place.code), _Hook(place.code))
            made = (*known, *gc.get_referrers(hook.code))
            functions = {f for f in made if type(f) is FunctionType and f.__code__ is hook.code}
        else:
            hook, functions = _Hook(real_code(place.__code__)), {place}
        self._hook, self._handler = hook, handler
        self._swaps = dict.fromkeys(functions, hook.diversion)
        if isinstance(place, Nested):
            self._swaps[place.outer] = _with_inner(place.outer.__code__, hook)
        self._before = {function: function.__code__ for function in self._swaps}

    def __enter__(self) -> None:
        self._hook.handler = self._handler
        for function, code in self._swaps.items():
            function.__code__ = code

    def __exit__(self, *error: object) -> None:
        self._hook.handler = None
        for function, code in self._before.items():
            function.__code__ = code


def _with_inner(code: CodeType, hook: _Hook) -> CodeType:
    if code is hook.code:
        return hook.diversion
    inner = tuple(_with_inner(c, hook) if isinstance(c, CodeType) else c for c in code.co_consts)
    is_same = list(map(id, inner)) == list(map(id, code.co_consts))
    return code if is_same else code.replace(co_consts=inner)


def _diversion(code: CodeType, hook: _Hook) -> CodeType:
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    rest = [f"*{next(names)}"] if code.co_flags & _VARARGS else []
    others = [f"**{next(names)}"] if code.co_flags & _VARKEYWORDS else []
    declared = [*positional, *(rest or ["*"] * bool(keywords)), *keywords, *others]
    if code.co_posonlyargcount:
        declared.insert(code.co_posonlyargcount, "/")
    free = "".join(f"{name}, " for name in code.co_freevars)
    args = "".join(f"{name}, " for name in (*positional, *rest))
    kwargs = ", ".join([*(f"{name!r}: {name}" for name in keywords), *others])
    # The lambda is never called: it carries the function's globals and closure to the hook.
    call = f"{_HOOK!r}.call(lambda: ({free}), ({args}), {{{kwargs}}})"
    prefix, body = "", f"return {call}"
    if code.co_flags & _ASYNC_GENERATOR:
        prefix, body = "async ", _RELAY.format(call=call, hook=_HOOK)
    elif code.co_flags & _COROUTINE:
        prefix, body = "async ", f"return await {call}"
    elif code.co_flags & _GENERATOR:
        body = f"return (yield from {call})"
    # A nested function takes its docstring, which describes the tool, from its code.
    cells = tuple(types.CellType() for _ in code.co_freevars)
    if (docstring := FunctionType(code, {}, closure=cells).__doc__) is not None:
        body = f"{docstring!r}\n  {body}"
    source = f"def outer({free}):\n {prefix}def inner({', '.join(declared)}):\n  {body}"
    tree: Any = compile(source, "", "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
    # All on the line of the `def`: a traceback that quoted the real body would say that it ran.
    nodes = [tree]
    for node in nodes:
        if isinstance(node, list):
            nodes += node
        elif isinstance(node, _ast.AST):
            # Nodes such as Load() are shared by every tree, and other tools add links to them.
            nodes += (getattr(node, field, None) for field in node._fields)
            if "lineno" in node._attributes:
                vars(node).update(lineno=1, end_lineno=1, col_offset=-1, end_col_offset=-1)
    made = compile(tree, code.co_filename, "exec", dont_inherit=True)
    for _ in range(2):
        made = next(each for each in made.co_consts if isinstance(each, CodeType))
    # A child may be older than Python 3.11.
    qualified: Any = {"co_qualname": code.co_qualname} if hasattr(code, "co_qualname") else {}
    return made.replace(
        co_consts=tuple(hook if each == _HOOK else each for each in made.co_consts),
        co_name=code.co_name,
        co_firstlineno=code.co_firstlineno,
        **qualified,
    )
