"""Gathers the spans that saw one call, where no parent link says so: by id, then by time."""

import bisect
import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

from kensa.traces.calls import CAPTURED
from kensa.traces.dialects.model_spans import ModelSpan
from kensa.traces.dialects.tool_spans import ToolSpan

S = TypeVar("S", ModelSpan, ToolSpan)

# Keeps the search linear. Past it a call may count twice, but is never lost.
_MAX_CANDIDATES = 64


class Group(Generic[S]):
    """The spans that saw one call, the innermost first."""

    __slots__ = ("end", "id", "members", "sources", "start")

    def __init__(self, member: S) -> None:
        self.members: list[S] = [member]
        self.id: str | None = member.id
        self.sources: frozenset[str] = frozenset([member.source])
        self.start: int = member.span.start_ns
        self.end: float = math.inf if member.span.end_ns is None else member.span.end_ns

    def absorb(self, inner: "Group[S]") -> None:
        self.members[:0] = inner.members
        self.id = inner.id or self.id
        # A captured request keeps its own times, which lie within every other span of the call.
        if CAPTURED in inner.sources:
            self.start, self.end = inner.start, inner.end
        elif CAPTURED not in self.sources:
            self.start, self.end = min(self.start, inner.start), max(self.end, inner.end)
        self.sources |= inner.sources


def merge_by_id(groups: Iterable[Group[S]], key: Callable[[Group[S]], Hashable]) -> list[Group[S]]:
    """Join those that overlap and share an id. Test servers give one id to every reply."""
    kept: list[Group[S]] = []
    earlier: dict[Hashable, list[Group[S]]] = {}
    for group in _outermost_first(groups):
        if group.id is not None:
            peers = earlier.setdefault((group.id, key(group)), [])
            peers[:] = [each for each in peers[-_MAX_CANDIDATES:] if each.end > group.start]
            if outer := next((each for each in peers if _may_share(each, group)), None):
                outer.absorb(group)
                continue
            peers.append(group)
        kept.append(group)
    return kept


def _may_share(outer: Group[S], inner: Group[S]) -> bool:
    return outer.sources.isdisjoint(inner.sources) or CAPTURED not in outer.sources | inner.sources


def merge_contained(
    groups: list[Group[S]],
    key: Callable[[Group[S]], Hashable | None],
    fits: Callable[[Group[S], Group[S]], bool],
) -> list[Group[S]]:
    """Join each to the tightest one around it that has its key, other writers and no rival id."""
    if len({group.sources for group in groups}) < 2:
        return groups
    kept: list[Group[S]] = []
    shelves: dict[Hashable, _Shelf[S]] = {}
    for group in _outermost_first(groups):
        if (label := key(group)) is None:
            kept.append(group)
            continue
        shelf = shelves.get(label) or shelves.setdefault(label, _Shelf())
        if outer := shelf.take_around(group, fits):
            outer.absorb(group)
        else:
            kept.append(group)
        shelf.put(outer or group)
    return kept


class _Shelf(Generic[S]):
    """Groups that have begun, in rows of the same writers, each row in order of ending."""

    def __init__(self) -> None:
        self._rows: dict[frozenset[str], list[Group[S]]] = {}

    def put(self, group: Group[S]) -> None:
        if CAPTURED not in group.sources:  # Nothing is nearer to the wire than capture.
            row = self._rows[group.sources] = self._rows.pop(group.sources, [])
            bisect.insort(row, group, key=_end)

    def take_around(
        self, inner: Group[S], fits: Callable[[Group[S], Group[S]], bool]
    ) -> Group[S] | None:
        # A captured stream may close just after the span around it has ended.
        reach = min(inner.end, inner.start + 1) if CAPTURED in inner.sources else inner.end
        tries = _MAX_CANDIDATES
        for sources, row in itertools.islice(reversed(self._rows.items()), _MAX_CANDIDATES):
            if row and row[-1].end >= reach and sources.isdisjoint(inner.sources):
                for index in range(bisect.bisect_left(row, reach, key=_end), len(row)):
                    outer = row[index]
                    is_rival = outer.id and inner.id and outer.id != inner.id
                    if not is_rival and fits(outer, inner):
                        return row.pop(index)
                    if not (tries := tries - 1):
                        return None
        return None


def _end(group: Group[S]) -> float:
    return group.end


def _outermost_first(groups: Iterable[Group[S]]) -> list[Group[S]]:
    return sorted(groups, key=lambda each: (each.start, CAPTURED in each.sources, -each.end))
