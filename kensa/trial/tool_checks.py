"""`kensa_trace.tools`: the checks on tool calls. None passes for lack of evidence."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, TypeVar

from kensa.core.errors import UsageError
from kensa.traces.calls import ToolCall
from kensa.traces.tool_names import Name, ToolName, as_name, spelt
from kensa.trial.checks import CheckLog, asking_line, is_negated
from kensa.trial.filters import UNSET, Filter
from kensa.trial.holes import TraceSnapshot
from kensa.trial.scope import Scope, Turns
from kensa.trial.tool_query import ToolQuery, listed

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
            self._tools._checks.refuse(
                "check_not_called", f"{self!r} was never called. Write {self!r}(...)."
            )
        return True

    def __repr__(self) -> str:
        return f"{self._tools!r}.{self._method.__name__}"


class _Calls(list[ToolCall]):
    """No call equals a name, so `"issue_refund" not in calls` would always pass."""

    def __contains__(self, call: object) -> bool:
        __tracebackhide__ = True
        return self.count(call) > 0

    def count(self, call: Any) -> int:
        __tracebackhide__ = True
        if not isinstance(call, ToolCall):
            raise UsageError(
                f"This list holds calls, not names, so {call!r:.80} is never in it. "
                "Use tools.include(...), tools.exclude(...), tools.count(...) or tools.names."
            )
        return super().count(call)


class Names(list[str]):
    """`in` and `count` read a name as the checks do."""

    def __init__(self, names: Iterable[str], count: Callable[[Name], int]) -> None:
        super().__init__(names)
        self._count = count

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __contains__(self, name: object) -> bool:
        __tracebackhide__ = True
        return super().__contains__(name) or self.count(name) > 0

    def count(self, name: Any) -> int:
        __tracebackhide__ = True
        return 0 if name in (None, "") else self._count(_name(name))  # A case may forbid no tool.


class Tools:
    """Each call that a model asked for or that was seen to run, counted once, in start order."""

    def __init__(self, checks: CheckLog, scope: Scope, *, only_executed: bool = False) -> None:
        self._scope = scope
        self._checks = checks
        self._only_executed = only_executed

    def __repr__(self) -> str:
        return f"{self._scope}tools{'.executed' * self._only_executed}"

    def __bool__(self) -> bool:
        __tracebackhide__ = True
        self._checks.refuse(
            "check_not_called",
            f"{self} is no check, and would always be true. "
            f"Use {self}.include(...), or {self}.names.",
        )

    def __contains__(self, name: object) -> NoReturn:
        __tracebackhide__ = True
        raise UsageError(
            f"{self} is no list. Use {self}.include(...), {self}.exclude(...) or {self}.names."
        )

    @property
    def executed(self) -> "Tools":
        """The same view, of calls seen to run: a tool span, or a result in a later request."""
        return Tools(self._checks, self._scope, only_executed=True)

    @property
    def calls(self) -> list[ToolCall]:
        __tracebackhide__ = True
        query = self._query("calls")
        query.require_whole()
        return self._with_turns(query.calls)

    @property
    def names(self) -> list[str]:
        __tracebackhide__ = True
        query = self._query("names")
        query.require_whole()
        names = (call.name for call in query.calls)
        return self._checks.reading(Names(names, lambda name: self._count(name, query.snapshot)))

    @_Check
    def count(self, name: Name) -> int:
        """How many times this tool was called."""
        __tracebackhide__ = True
        return self._count(_name(name), self._checks.snapshot())

    @_Check
    def include(self, names: Name | Iterable[Name]) -> bool:
        """All of these were called."""
        __tracebackhide__ = True
        wanted = self._names("include", names)
        query = self._query("include", f"({wanted})", wanted)

        def holds(tools: list[ToolName]) -> bool:
            return all(query.has(name, tools) for name in wanted)

        if missing := [name for name in wanted if not query.has(name, query.tools)]:
            query.require_whole(holds, missing)
            if is_negated("include"):
                query.require_meant(missing)
            query.doubt_if_misspelt(missing)
            said = f"never {query.verb}: {listed(missing)}"
            return query.answer(False, said, decided_by=missing)
        query.warn_if_only_requested(holds)
        return query.answer(True)

    @_Check
    def exclude(self, names: Name | Iterable[Name]) -> bool:
        """None of these was called."""
        __tracebackhide__ = True
        banned = self._names("exclude", names)
        query = self._query("exclude", f"({banned})", banned)
        if found := [call.name for name in banned for call in query.calls_of(name)]:
            return query.answer(False, f"{listed(found)} was called", decided_by=found)
        query.require_whole(lambda tools: any(query.has(name, tools) for name in banned))
        query.require_meant(banned)
        self._checks.forbidden.update(banned)
        return query.answer(True)

    @_Check
    def order(self, names: Name | Iterable[Name]) -> bool:
        """These were called in this order, perhaps with others between. Repeats count."""
        __tracebackhide__ = True
        wanted = self._names("order", names)
        query = self._query("order", f"({wanted})", wanted)

        def matched(tools: list[ToolName]) -> int:
            rest = iter(tools)
            missing = (n for n, name in enumerate(wanted) if not query.has(name, rest))
            return next(missing, len(wanted))

        if (count := matched(query.tools)) < len(wanted):
            query.require_whole(lambda tools: matched(tools) == len(wanted))
            if is_negated("order"):
                query.require_meant(wanted)
            query.doubt_if_misspelt(wanted)
            after = f" after {spelt(wanted[count - 1])}" if count else ""
            return query.answer(
                False, f"{spelt(wanted[count])} was not called{after}", decided_by=[wanted[count]]
            )
        query.warn_if_only_requested(lambda tools: matched(tools) == len(wanted))
        return query.answer(True)

    @_Check
    def no_repeats(self) -> bool:
        """No tool was called twice."""
        __tracebackhide__ = True
        query = self._query("no_repeats", "()")
        tools = Counter(replace(tool, alias=None) for tool in query.tools)
        if repeats := [(tool.written, n) for tool, n in tools.items() if n > 1]:
            counts = [f"{name} {n} times" for name, n in repeats]
            return query.answer(False, f"called {listed(counts)}", decided_by=list(dict(repeats)))
        query.require_whole(lambda tools: len(set(tools)) < len(tools))
        return query.answer(True)

    @_Check
    def called(
        self,
        name: Name,
        *,
        arguments: Any = UNSET,
        result: Any = UNSET,
        status: str | None = None,
        whole_values: bool = False,
    ) -> bool:
        """Some call of this tool fits. A dict fits one that holds its keys, at any depth.

        Unless `whole_values`, a value that is only part of a call's proves no absence.
        """
        __tracebackhide__ = True
        wanted = Filter(name := _name(name), arguments, result, status, whole_values)
        query = self._query("called", f"({wanted})", [name])
        found, doubt = query.search(wanted)
        if found:
            if status is None and all(call.status == "requested" for call in found):
                query.warn_if_only_requested(lambda tools: False)
            return query.answer(True)
        query.require_sure(doubt)
        query.require_meant([name], wanted)
        if arguments is UNSET and result is UNSET and status in (None, "error"):
            self._checks.forbidden.add(name)
        return query.answer(False, lambda: query.nearest(wanted))

    @_Check
    def matching(
        self,
        name: Name | None = None,
        *,
        arguments: Any = UNSET,
        result: Any = UNSET,
        status: str | None = None,
        whole_values: bool = False,
    ) -> list[ToolCall]:
        """Every call that fits, with the filters of `called`."""
        __tracebackhide__ = True
        name = None if name is None else _name(name)
        wanted = Filter(name, arguments, result, status, whole_values)
        query = self._query("matching", f"({wanted})", [name] if name else [])
        found, doubt = query.search(wanted)
        query.require_sure(doubt)
        if not found:
            query.require_meant([name] if name else [], wanted)
        query.conclude(bool(found), lambda: f"found {len(found)}", [call.name for call in found])
        return self._with_turns(found)

    def _names(self, check: str, names: Name | Iterable[Name]) -> list[Name]:
        __tracebackhide__ = True
        if isinstance(names, str) or not isinstance(names, Iterable):
            return [_name(names)]
        if not (found := [_name(name) for name in names]):
            said = f"{self}.{check}([]) names no tool, so nothing could fail it."
            if re.search(rf"\.{check}\((?:\[\]|\(\)|\{{\}})\)", asking_line()):
                cure = "Name a tool or, to forbid every tool, write `not tools.names`."
                self._checks.refuse("empty_check", f"{said} {cure}")
            # A list that comes from a case may rightly be empty for some cases.
            cure = "If a case may have no names, make the check only when it has some."
            self._checks.warn("empty_check", f"{said} {cure}")
        return found

    def _count(self, name: Name, snapshot: TraceSnapshot) -> int:
        __tracebackhide__ = True
        query = self._query("count", f"({name!r})", [name], snapshot)
        count = len(query.calls_of(name))
        query.require_whole(lambda tools: sum(query.fits(name, each) for each in tools) != count)
        query.require_meant([name])
        return self._checks.reading(count)

    def _for_judge(self) -> tuple[list[ToolCall], str | None]:
        """The calls, and what they may lack."""
        __tracebackhide__ = True
        query = self._query("calls", ", which the judge is shown,")
        return query.calls, query.caveat()

    def _with_turns(self, calls: list[ToolCall]) -> list[ToolCall]:
        self._checks.has_read_results |= bool(calls)
        turns = Turns(self._checks.sink.ownership.runs)
        placed = (replace(call, turn=call.turn or turns.at(call.start_ns)) for call in calls)
        return self._checks.reading(_Calls(placed))

    def _query(
        self,
        check: str,
        given: str = "",
        about: Sequence[Name] = (),
        snapshot: TraceSnapshot | None = None,
    ) -> ToolQuery:
        checks, snapshot = self._checks, snapshot or self._checks.snapshot()
        return ToolQuery(
            checks, snapshot, check, given, about, self._scope, only_executed=self._only_executed
        )


def _name(name: object) -> Name:
    name = as_name(name)
    if isinstance(name, re.Pattern) and isinstance(name.pattern, str):
        return name
    if not isinstance(name, str) or not name:
        raise UsageError(
            "A tool's name must be text, such as 'issue_refund', or a compiled regular "
            f"expression, not {name!r:.80}."
        )
    return name
