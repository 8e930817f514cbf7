"""Hears what a running trial does: writes its JSONL as it happens, and tells the host."""

import contextlib
import itertools
import os
import threading
from pathlib import Path

from kensa.core.channel import Channel
from kensa.core.errors import StorageError
from kensa.core.files import LineWriter
from kensa.records.control import StartTrial, StorageFailed, Throttled
from kensa.records.events import TrialEvent, TrialStarted
from kensa.worker.scratch import Scratch

_SHOWN_SPANS = 3


class TrialLog:
    """An `authoring.trial.Listener`, so it never raises into the agent."""

    def __init__(self, order: StartTrial, channel: Channel, scratch: Scratch) -> None:
        self._id = order.id
        self._channel = channel
        self._scratch = scratch
        self._open: dict[str, str] = {}
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._writer: LineWriter | None = None
        if order.log:
            try:
                self._writer = LineWriter(Path(order.log))
            except StorageError as error:
                channel.send(StorageFailed(message=str(error)))
            self.record(TrialStarted(id=order.id, log=os.path.basename(order.log)))

    def record(self, event: TrialEvent) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            try:
                if self._writer:
                    self._writer.write(event)
            except StorageError as error:
                self.close()
                self._channel.send(StorageFailed(message=str(error)))

    def opened(self, key: str, label: str) -> None:
        self._show(key, label)

    def closed(self, key: str) -> None:
        self._show(key, None)

    def throttled(self) -> None:
        self._channel.send(Throttled(id=self._id))

    def close(self) -> None:
        with self._lock:
            if self._writer:
                self._writer.close()
                self._writer = None

    def _show(self, key: str, label: str | None) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock, contextlib.suppress(OSError):
            if label is None:
                self._open.pop(key, None)
            else:
                self._open[key] = label
            latest = itertools.islice(reversed(self._open.values()), _SHOWN_SPANS)
            self._scratch.show(", ".join(latest))
