"""The order of trials: round by round, so that a run cut short has evidence on every case."""

import heapq
import itertools
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from kensa.records.plan import PlannedCase
from kensa.records.trial import TrialId


@dataclass(frozen=True, slots=True)
class Pending:
    id: TrialId
    alone: bool


class Schedule:
    def __init__(self, trials: Iterable[tuple[PlannedCase, int]]) -> None:
        # Serial trials go last in their round, so that the others are drained only once for them.
        ordered = sorted(trials, key=lambda each: (each[1], each[0].marker.serial))
        self._ready = deque(Pending(case.trial_id(n), case.marker.serial) for case, n in ordered)
        self._waiting: list[tuple[float, int, Pending]] = []
        self._arrivals = itertools.count()

    def __len__(self) -> int:
        return len(self._ready) + len(self._waiting)

    def peek(self, now: float) -> Pending | None:
        while self._waiting and self._waiting[0][0] <= now:
            self._ready.appendleft(heapq.heappop(self._waiting)[2])
        return self._ready[0] if self._ready else None

    def pop(self) -> Pending:
        return self._ready.popleft()

    def put_back(self, pending: Pending, not_before: float) -> None:
        heapq.heappush(self._waiting, (not_before, next(self._arrivals), pending))

    def next_due(self) -> float | None:
        return self._waiting[0][0] if self._waiting else None
