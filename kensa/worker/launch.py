"""Starts trial processes: forked from the collected host, or spawned afresh."""

import gc
import os
import signal
import traceback
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pytest

from kensa.core import platform
from kensa.core.channel import Channel
from kensa.core.output import Output
from kensa.core.secrets import share_secrets
from kensa.records.control import News, Order, SecretLearned, Serve, StartTrial
from kensa.worker import flushing, trial_process
from kensa.worker.expand import planned_trial
from kensa.worker.generators import Generators
from kensa.worker.scratch import Scratch
from kensa.worker.supervised import SupervisedDriver
from kensa.worker.warm import Warmth


@dataclass
class Process:
    pid: int
    channel: Channel
    output: Output
    scratch: Scratch
    spawned: Any = None


class Launcher:
    """Forks if it is given the generators to refresh in each child; else spawns."""

    def __init__(
        self,
        driver: SupervisedDriver,
        session: pytest.Session,
        generators: Generators | None,
        host_descriptors: Callable[[], Iterable[int]],
    ) -> None:
        self._driver = driver
        self._session = session
        self._generators = generators
        self._host_descriptors = host_descriptors
        self._warmth = Warmth()
        self.reuses = driver.settings.isolation == "reuse"
        if generators:
            objects = gc.get_objects()
            generators.settle(objects)
            flushing.flush_before_fork(objects)
            if len(driver.items) > 1:
                self._warmth.anticipate()
        driver.settle_memory()

    def learn(self, imported: list[str]) -> None:
        """Spare later trials the imports that one had to make."""
        if self._generators and imported and len(self._driver.items) > 2:
            self._warmth.learn(imported)
            self._driver.settle_memory()

    def launch(self, order: StartTrial, scratch: Scratch) -> Process:
        scratch.clear()
        output = Output()
        if self._generators:
            return self._fork(self._generators, output, scratch)
        spawned, incoming, outgoing = platform.start_worker(
            output.file, self._driver.order.terminal or ()
        )
        channel = Channel(incoming, outgoing, News)
        channel.send(
            Serve(
                collect=self._driver.order,
                scratch=str(scratch.folder),
                only=None if self.reuses else order.id,
                file=planned_trial(self._driver.items[order.id]).case.file,
            )
        )
        return Process(spawned.pid, channel, output, scratch, spawned)

    def _fork(self, generators: Generators, output: Output, scratch: Scratch) -> Process:
        from_child, to_host = os.pipe()
        from_host, to_child = os.pipe()
        with warnings.catch_warnings():
            # Python 3.12 warns of any thread. Those that are left know how to be forked.
            warnings.simplefilter("ignore", DeprecationWarning)
            pid = os.fork()
        if pid:
            os.close(to_host)
            os.close(from_host)
            return Process(pid, Channel(from_child, to_child, News), output, scratch)
        try:
            os.setsid()
            platform.restore_signals(on_term=signal.SIG_DFL)
            platform.die_with_parent(tidily=False)
            for descriptor in (from_child, to_child, *self._host_descriptors()):
                os.close(descriptor)
            os.dup2(output.file.fileno(), 1)
            os.dup2(output.file.fileno(), 2)
            scratch.keep_stack()
            flushing.forget_exit_handlers()
            generators.refresh_after_fork()
            channel = Channel(from_host, to_host, Order)
            share_secrets(lambda secret: channel.send(SecretLearned(secret=secret)))
            trial_process.serve(self._driver, self._session, channel, scratch, reuse=self.reuses)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
