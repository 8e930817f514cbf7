"""`kensa_trace.tools`: the checks on tool calls. None passes for lack of evidence."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from kensa.authoring.filters import UNSET, Filter
from kensa.authoring.inquiry import Inquiry
from kensa.authoring.look import Look, listed
from kensa.core.errors import UsageError
from kensa.traces.calls import ToolCall

P = ParamSpec("P")
R = TypeVar("R")


class _Check(Generic[P, R]):
    """A method that refuses to be asserted without its brackets, which would always pass."""

    def __init__(self, method: Callable[Concatenate["Tools", P], R], tools: Any = None) -> None:
        self._method = method
        self._tools = tools
        self.__doc__ = method.__doc__

    def __get__(self, tools: "Tools | None", owner: type) -> Callable[P, R]:
        return _Check(self._method, tools) if tools is not None else self

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        __tracebackhide__ = True
        return self._method(self._tools, *args, **kwargs)

    def __bool__(self) -> bool:
        __tracebackhide__ = True
        if self._tools is not None:
            self._tools._inquiry.refuse(f"{self!r} was never called. Write {self!r}(...).")
        return True

    def __repr__(self) -> str:
        return f"{self._tools!r}.{self._method.__name__}"


class _Calls(list[ToolCall]):
    """No call equals a name, so `"issue_refund" not in calls` would always pass."""

    def __contains__(self, call: object) -> bool:
        __tracebackhide__ = True
        if isinstance(call, str):
            raise UsageError(
                f"This list holds calls, not names, so {call!r} is never in it. "
                "Use tools.include(...), tools.exclude(...) or tools.names."
            )
        return super().__contains__(call)


class Tools:
    """Each call that a model asked for or that was seen to run, counted once, in start order."""

    def __init__(self, inquiry: Inquiry, *, only_executed: bool = False) -> None:
        self._inquiry = inquiry
        self._only_executed = only_executed

    def __repr__(self) -> str:
        return "tools.executed" if self._only_executed else "tools"

    def __bool__(self) -> bool:
        __tracebackhide__ = True
        self._inquiry.refuse(
            f"{self} is no check, and would always be true. "
            f"Use {self}.include(...), or {self}.names."
        )

    @property
    def executed(self) -> "Tools":
        """The same view, of calls seen to run: a tool span, or a result in a later request."""
        return Tools(self._inquiry, only_executed=True)

    @property
    def calls(self) -> list[ToolCall]:
        __tracebackhide__ = True
        look = self._look("calls")
        look.require_whole()
        return _Calls(look.calls)

    @property
    def names(self) -> list[str]:
        __tracebackhide__ = True
        look = self._look("names")
        look.require_whole()
        return look.names

    @_Check
    def include(self, names: str | Iterable[str]) -> bool:
        """All of these were called."""
        __tracebackhide__ = True
        wanted = _names(names)
        look = self._look(f"include({wanted})")
        seen = set(look.names)
        if missing := [name for name in wanted if name not in seen]:
            look.require_whole(lambda names: set(wanted) <= set(names))
            return look.answer(False, f"never called: {listed(missing)}")
        look.warn_if_only_requested(lambda names: set(wanted) <= set(names), wanted)
        return look.answer(True)

    @_Check
    def exclude(self, names: str | Iterable[str]) -> bool:
        """None of these was called."""
        __tracebackhide__ = True
        banned = _names(names)
        look = self._look(f"exclude({banned})")
        seen = set(look.names)
        if found := [name for name in banned if name in seen]:
            return look.answer(False, f"{listed(found)} was called")
        look.require_whole(lambda names: not set(banned).isdisjoint(names))
        look.warn_if_misspelt(banned)
        return look.answer(True)

    @_Check
    def order(self, names: str | Iterable[str]) -> bool:
        """These were called in this order, perhaps with others between. Repeats count."""
        __tracebackhide__ = True
        wanted = _names(names)
        look = self._look(f"order({wanted})")

        def matched(called: list[str]) -> int:
            rest = iter(called)
            return next((n for n, name in enumerate(wanted) if name not in rest), len(wanted))

        if (count := matched(look.names)) < len(wanted):
            look.require_whole(lambda names: matched(names) == len(wanted))
            after = f" after {wanted[count - 1]}" if count else ""
            return look.answer(False, f"{wanted[count]} was not called{after}")
        look.warn_if_only_requested(lambda names: matched(names) == len(wanted), wanted)
        return look.answer(True)

    @_Check
    def no_repeats(self) -> bool:
        """No tool was called twice."""
        __tracebackhide__ = True
        look = self._look("no_repeats()")
        if repeats := [f"{name} {n} times" for name, n in Counter(look.names).items() if n > 1]:
            return look.answer(False, f"called {listed(repeats)}")
        look.require_whole(lambda names: len(set(names)) < len(names))
        return look.answer(True)

    @_Check
    def called(
        self, name: str, *, arguments: Any = UNSET, result: Any = UNSET, status: str | None = None
    ) -> bool:
        """Some call of this tool fits. A dict fits one that holds its keys, at any depth."""
        __tracebackhide__ = True
        wanted = Filter(_name(name), arguments, result, status)
        look = self._look(f"called({wanted})")
        found, doubt = look.search(wanted)
        if found:
            if status is None and all(call.status == "requested" for call in found):
                look.warn_if_only_requested(lambda names: False, [name])
            return look.answer(True)
        look.require_sure(doubt)
        look.warn_if_misspelt([name])
        return look.answer(False, lambda: look.nearest(wanted))

    @_Check
    def matching(
        self,
        name: str | None = None,
        *,
        arguments: Any = UNSET,
        result: Any = UNSET,
        status: str | None = None,
    ) -> list[ToolCall]:
        """Every call that fits, with the filters of `called`."""
        __tracebackhide__ = True
        wanted = Filter(None if name is None else _name(name), arguments, result, status)
        look = self._look(f"matching({wanted})")
        found, doubt = look.search(wanted)
        look.require_sure(doubt)
        if name and not found:
            look.warn_if_misspelt([name])
        self._inquiry.answer(bool(found), lambda: look.explanation(f"found {len(found)}"))
        return _Calls(found)

    def _look(self, check: str) -> "Look":
        return Look(self._inquiry, f"{self}.{check}", only_executed=self._only_executed)


def _name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise UsageError(f"A tool's name must be text, such as 'issue_refund', not {name!r:.80}.")
    return name


def _names(names: str | Iterable[str]) -> list[str]:
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    return [_name(names)] if is_one else [_name(name) for name in names]
