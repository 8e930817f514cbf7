"""One call of the harness: when it began, whether it is at work, and whether it is over."""

import bisect
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from kensa.core import clock
from kensa.records.span import Span
from kensa.traces.dialects.messages import ToolRequest


class Deferred(Protocol):
    """Work that a harness handed back undone, such as a generator."""

    @property
    def is_working(self) -> bool: ...

    @property
    def is_done(self) -> bool: ...


class AgentCall:
    def __init__(self, said: Any, supplied: Sequence[ToolRequest] = ()) -> None:
        self.reopen: Callable[[], None] = lambda: None
        """Called when more deferred work turns up, perhaps after the run was over."""
        self.said = said
        self.supplied = supplied
        """The tool calls in the case's own messages."""
        self.output: Any = None
        self.error: BaseException | None = None
        self.start_ns = clock.now_ns()
        self.returned_ns: int | None = None
        self.over_ns: int | None = None
        """When the harness had returned, and what it deferred was first seen to be done."""
        self.in_harness = True
        self.unawaited: list[Any] = []
        self.deferred: list[Deferred] = []
        self.unobservable: str | None = None
        """The type of a returned iterator whose progress cannot be seen."""

    @property
    def is_working(self) -> bool:
        return self.in_harness or any(each.is_working for each in self.deferred)

    @property
    def is_over(self) -> bool:
        could_be = self.over_ns is None and self.returned_ns and not self.unobservable
        if could_be and all(each.is_done for each in self.deferred):
            self.over_ns = clock.now_ns()
        return self.over_ns is not None

    def covers(self, time_ns: int) -> bool:
        return self.start_ns <= time_ns and (self.over_ns is None or time_ns <= self.over_ns)

    def duration_ms(self, spans: Sequence[Span]) -> float:
        """`spans` are in start order. A stream's work ends with the last span that it began."""
        end_ns = self.returned_ns or clock.now_ns()
        first = bisect.bisect_left(spans, self.start_ns, key=lambda span: span.start_ns)
        for index in range(first, len(spans)):
            if not self.covers(spans[index].start_ns):
                break
            end_ns = max(end_ns, spans[index].end_ns or 0)
        return (end_ns - self.start_ns) / 1e6
