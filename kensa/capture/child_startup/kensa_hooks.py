"""Keeps the guard's own work from a child's audit hooks, which may forbid a file or a compile.

A hook is still given every event that the child's own code raises.
"""

from __future__ import annotations

import sys
from _thread import get_ident
from sys import _getframe, modules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Not `kensa_commands` and `kensa_launch`, which start and run programs on the child's behalf.
_OWN = [
    f"{__package__}.kensa_{name}"
    for name in ("closures", "copies", "guard", "requests", "swapping", "watching")
]
_hidden_threads: set[int] = set()


def spare_later_hooks() -> None:
    usual = sys.addaudithook

    def addaudithook(hook: Callable[[str, Any], object]) -> None:
        usual(_Spared(hook))

    vars(sys)["addaudithook"] = addaudithook


def hidden(function: Callable[..., Any], *args: object) -> Any:
    """Calls it, and the hooks hear nothing of this thread meanwhile."""
    if (thread := get_ident()) in _hidden_threads:
        return function(*args)
    _hidden_threads.add(thread)
    try:
        return function(*args)
    finally:
        _hidden_threads.discard(thread)


class _Spared:
    def __init__(self, hook: Callable[[str, Any], object]) -> None:
        self._hook = hook
        self.__cantrace__ = getattr(hook, "__cantrace__", False)

    # A property leaves no frame between the hook and its caller, whom a hook may look up.
    @property
    def __call__(self) -> Callable[[str, Any], object]:
        if get_ident() in _hidden_threads:
            return _ignore
        caller = hidden(_getframe, 1).f_back  # Asking for a frame is an event too.
        scope = caller.f_globals if caller else {}
        name = scope.get("__name__")
        is_own = name in _OWN and getattr(modules.get(name), "__dict__", None) is scope
        return _ignore if is_own else self._hook


def _ignore(event: str, args: object) -> None:
    pass
