"""The runner's line to a host: orders go down it, and news arrives in the runner's inbox."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from queue import SimpleQueue

from msgspec.structs import replace

from kensa.core.secrets import remember
from kensa.core.unvaried import with_variables
from kensa.process import platform
from kensa.process.channel import Channel
from kensa.process.guard import STACK_DUMP_S, end_tree
from kensa.records.control import Collect, Finish, HostExited, News, Order, SecretLearned
from kensa.runner.host_process import HostProcess

_FINISH_S = 90.0
"""For reused workers to end their session fixtures, and for coverage to be combined."""


@dataclass(frozen=True)
class Interrupted:
    signal: int


Inbox = SimpleQueue[News | Interrupted]


@contextlib.contextmanager
def signals_to(link: "Link") -> Iterator[None]:
    """Ctrl-C and SIGTERM reach the loop as messages, like everything else."""

    def interrupt(received: int, _: object) -> None:
        link.interrupt(received)
        if link.is_finishing:  # The loop has ended, and no longer listens.
            link.kill()

    previous = {each: signal.signal(each, interrupt) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class Link:
    has_other_hosts = False
    """True if trials do not run on the host that collects."""

    def __init__(
        self,
        started_early: HostProcess | None = None,
        *,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._environment = environment
        self.inbox: Inbox = SimpleQueue()
        self.is_finishing = False
        self._spare = started_early
        self._terminal = started_early.terminal if started_early else None
        self._host: HostProcess | None = None

    def open(self, order: Collect) -> None:
        """Start a host, in place of any that has exited."""
        self.send(replace(order, terminal=self.connect().terminal))

    def connect(self) -> HostProcess:
        """Its first order decides what the process becomes."""
        self.close(patiently=False)
        self._host, self._spare = self._spare or HostProcess(environment=self._environment), None
        self._channel = Channel(self._host.incoming, self._host.outgoing, News)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self._ended = threading.Thread(target=self._await_exit, args=(self._host,), daemon=True)
        self._ended.start()
        return self._host

    def send(self, order: Order) -> None:
        self._channel.send(order)

    def interrupt(self, signal: int) -> None:
        self.inbox.put(Interrupted(signal))

    def with_variables(self, variables: Mapping[str, str]) -> "Link":
        """Another link like this one, whose hosts start with these set."""
        environment = with_variables(self._environment or os.environ, variables)
        if self._spare and not variables:
            host, self._spare = self._spare, None
        else:
            host = HostProcess(environment=environment, terminal=self._terminal)
        return Link(host, environment=environment)

    def discard_spare(self) -> None:
        if self._spare:
            self.connect()
            self.close(patiently=False)

    def capacity(self) -> int | None:
        """How many trials the far side runs at once, if that is its own decision."""
        return None

    def kill(self) -> None:
        """End the host and all that it started. HostExited follows."""
        if self._host:
            self._host.process.terminate()  # It answers with its stack.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._host.process.wait(STACK_DUMP_S)
            end_tree(self._host.process)

    def close(self, *, patiently: bool) -> None:
        if self._host:
            if patiently:
                self.is_finishing = True
                self.send(Finish())
                self._ended.join(_FINISH_S)
            end_tree(self._host.process)
            self._ended.join()
            self._channel.close()
            self._host.output.file.close()
            self._host = None

    def _read(self) -> None:
        while (news := self._channel.receive()) is not None:
            if isinstance(news, SecretLearned):
                remember(news.secret)
            else:
                self.inbox.put(news)

    def _await_exit(self, host: HostProcess) -> None:
        code = host.process.wait()
        self._reader.join()
        self.inbox.put(HostExited(how=platform.describe_exit(code), output=host.output.take()))
