"""The one loop that changes a run's state. Hosts, timers and signals all reach it as messages."""

import contextlib
import queue
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kensa.core.errors import StorageError
from kensa.records.control import (
    HostExited,
    News,
    StorageFailed,
    Throttled,
    TrialEnded,
    TrialLaunched,
    TrialSpec,
)
from kensa.records.events import (
    AttemptLost,
    Hinted,
    RunEvent,
    RunStopped,
    TrialFinished,
    TrialMoved,
    TrialStarted,
    Warned,
    WidthChanged,
)
from kensa.records.run import Stop
from kensa.records.trial import TrialId
from kensa.runner.collection import CollectionInterrupted
from kensa.runner.concurrency import Concurrency
from kensa.runner.experiment import Experiment, Plan
from kensa.runner.link import Interrupted
from kensa.runner.plan import Pending, Schedule
from kensa.runner.pool import HostPool, NoHost
from kensa.runner.retries import Retries
from kensa.runner.stopping import Budget, StopRules, interrupted_by
from kensa.store.lost_trials import recover_trial

_RAMP_INTERVAL_S = 0.01
# Each holds the agent's imports in memory while it waits.
_MAX_AHEAD = 8


@dataclass
class _Flight:
    pending: Pending
    log: Path | None
    pid: int | None = None


class Loop:
    def __init__(
        self, experiment: Experiment[Any], plan: Plan, pool: HostPool, began: float
    ) -> None:
        self._experiment = experiment
        self._state = state = plan.state
        self._journal = plan.journal
        self._logs = plan.logs
        self._pool = pool
        self._schedule = Schedule()
        self._last_exit = ""
        self._settings = state.request.settings
        self._rules = StopRules(state)
        self._retries = Retries(state, plan.logs)
        self._budget = Budget(self._settings.max_cost_usd, len(state.header.variant_names))
        self._flights: dict[TrialId, _Flight] = {}
        self._tried_alone: set[TrialId] = set()
        self._show: Callable[[RunEvent], None] = lambda _: None
        self._began = began - state.header.duration_s
        self._next_ramp = 0.0
        self._interrupted = False
        self._spawns = state.header.isolation == "spawn" and pool.capacity() is None
        self._ahead: list[TrialId] = []
        self.most_at_once = 0
        self.start_up_s = 0.0
        for key, trial in state.ended():
            self._budget.note(trial, key.variant)

    @property
    def elapsed_s(self) -> float:
        return round(time.monotonic() - self._began, 3)

    def emit(self, event: RunEvent) -> None:
        self._state.apply(event)
        self._show(event)
        if self._journal and not isinstance(event, TrialMoved | WidthChanged):
            try:
                self._journal.write(event)
            except StorageError as error:
                self._journal = None
                self.stop(Stop(reason="storage", message=str(error)))

    def stop(self, stop: Stop) -> None:
        """Start nothing more. Trials in flight are paid for, and may finish."""
        earlier = self._state.header.stop
        urgent = stop.reason in ("sigint", "sigterm", "storage", "internal")
        if earlier is None or (urgent and earlier.reason != stop.reason):
            self.emit(RunStopped(stop=stop))

    def run(
        self, first: Iterable[TrialSpec], concurrency: Concurrency, show: Callable[[RunEvent], None]
    ) -> None:
        schedule, self._concurrency, self._show = self._schedule, concurrency, show
        self._order(first)
        while True:
            if not (self._flights or schedule or self._state.header.stop):
                self._order(self._experiment.on_idle())
            wake_at = self._start_what_fits()
            self._spawn_ahead()
            if not self._flights and (self._state.header.stop or not schedule):
                break
            timeout_s = None if wake_at is None else max(0.0, wake_at - time.monotonic())
            with contextlib.suppress(queue.Empty):
                self._hear(self._pool.inbox.get(timeout=timeout_s))
        self._show = lambda _: None

    def drain_notices(self) -> None:
        while not self._pool.inbox.empty():
            if isinstance(news := self._pool.inbox.get(), Warned | Hinted):
                self.emit(news)

    def _order(self, specs: Iterable[TrialSpec]) -> None:
        cases = self._state.cases
        self._schedule.extend(Pending(spec, cases[spec.id.key].marker.serial) for spec in specs)

    def _start_what_fits(self) -> float | None:
        """Returns when to try again, if no message comes first."""
        flights, concurrency = self._flights, self._concurrency
        while not self._state.header.stop:
            if (concurrency.value, concurrency.reason) != (
                self._state.width,
                self._state.width_reason,
            ):
                self.emit(WidthChanged(width=concurrency.value, reason=concurrency.reason))
            now = time.monotonic()
            if (pending := self._schedule.peek(now)) is None:
                return self._schedule.next_due()
            if (flights and pending.alone) or self._runs_alone():
                break
            variants = [each.variant for each in flights]
            if not self._budget.allows(self._state.spent_usd, variants, pending.id.variant):
                if not flights:
                    self.stop(self._rules.over_budget())
                break
            if len(flights) < concurrency.value:
                if self._has_host(pending):
                    self._start(self._schedule.pop())
            elif not concurrency.may_grow:
                break
            elif now < self._next_ramp:
                return self._next_ramp
            else:
                self._next_ramp = now + _RAMP_INTERVAL_S
                concurrency.grow([flight.pid for flight in flights.values()])
        return None

    def _spawn_ahead(self) -> None:
        """Only while trials run side by side anyway, since an import may touch what they share."""
        width = self._concurrency.value
        is_full = len(self._flights) >= width > 1 and not self._concurrency.may_grow
        if not self._spawns or self._state.header.stop or self._runs_alone():
            ahead = []
        elif is_full:
            ahead = self._schedule.upcoming(min(width, _MAX_AHEAD))
        else:
            return
        if ahead != self._ahead:
            self._ahead = ahead
            self._pool.prepare(ahead)

    def _runs_alone(self) -> bool:
        return bool(self._flights) and next(iter(self._flights.values())).pending.alone

    def _has_host(self, pending: Pending) -> bool:
        try:
            self._pool.make_ready(pending.id)
        except NoHost as problem:
            self.stop(Stop(reason="internal", message=f"{self._last_exit} {problem}".strip()))
        except CollectionInterrupted as interruption:
            self.stop(interrupted_by(interruption.exit_code - 128))
        return not self._state.header.stop

    def _start(self, pending: Pending) -> None:
        name = f"{self._state.started + 1:06}.jsonl"  # An id may hold anything, so it is no path.
        log = self._logs / name if self._logs else None
        self.emit(TrialStarted(id=pending.id, log=name, purpose=pending.spec.purpose))
        self._flights[pending.id] = _Flight(pending, log)
        self.most_at_once = max(self.most_at_once, len(self._flights))
        self._pool.start(self._retries.going_on(pending.spec), log)

    def _hear(self, news: News | Interrupted) -> None:
        match news:
            case TrialLaunched() if news.id in self._flights:
                self._flights[news.id].pid = news.pid
            case TrialEnded() if news.id in self._flights:
                self._on_trial_end(news)
            case Throttled() if news.id in self._flights:
                self._concurrency.throttled(news.id, len(self._flights))
            case TrialMoved() | Warned() | Hinted():
                self.emit(news)
            case StorageFailed():
                self.stop(Stop(reason="storage", message=news.message))
            case HostExited():
                self._survive(news)
            case Interrupted():
                self._interrupt(news.signal)

    def _on_trial_end(self, ended: TrialEnded) -> None:
        flight = self._flights.pop(ended.id)
        self._concurrency.ended(ended)
        self.start_up_s += ended.start_up_s
        if ended.abandoned:
            self.emit(AttemptLost(id=ended.id, trial=ended.trial, retried=False))
        elif retry := self._retries.after(flight.pending.spec, ended):
            self.emit(AttemptLost(id=ended.id, trial=ended.trial, retried=retry.is_counted))
            if retry.warning:
                self.emit(retry.warning)
            again = replace(flight.pending, spec=retry.spec)
            self._schedule.put_back(again, time.monotonic() + retry.wait_s)
        else:
            self._budget.note(ended.trial, ended.id.variant)
            self.emit(
                TrialFinished(
                    id=ended.id, trial=ended.trial, fault=ended.fault, elapsed_s=self.elapsed_s
                )
            )
            self._order(self._experiment.on_trial(flight.pending.spec, ended.trial))
            stop = self._rules.after(ended)
            if stop and (self._schedule or stop.reason == "unpriced"):
                self.stop(stop)

    def _interrupt(self, signal: int) -> None:
        self.stop(interrupted_by(signal))
        if self._interrupted:
            self._pool.close(patiently=False)
        else:
            self._pool.stop_trials()
        self._interrupted = True

    def _survive(self, exit: HostExited) -> None:
        """Any trial in flight may have killed the host. Each is tried alone to find which."""
        self._last_exit = message = f"The pytest process that held this trial {exit.how}."
        for trial_id in filter(self._flights.__contains__, exit.lost):
            flight = self._flights.pop(trial_id)
            event = recover_trial(trial_id, flight.log, self._settings, message)
            if isinstance(event, AttemptLost) and not self._interrupted:
                if trial_id in self._tried_alone:
                    event = TrialFinished(id=trial_id, trial=event.trial, elapsed_s=self.elapsed_s)
                else:
                    self._tried_alone.add(trial_id)
                    alone = flight.pending.alone or self._pool.shares_hosts
                    self._schedule.put_back(replace(flight.pending, alone=alone), 0.0)
            self.emit(event)
            if isinstance(event, TrialFinished):
                self._order(self._experiment.on_trial(flight.pending.spec, event.trial))
