"""What runs on a Ray node: each Ray worker keeps one host, and passes its news on."""

import contextlib
import functools
import os
import queue
import signal
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kensa.core.files import encode
from kensa.records.control import Collect, Collected, HostExited, News, StartTrial, TrialEnded
from kensa.records.trial import Trial
from kensa.runner.collection import await_plan
from kensa.runner.link import Interrupted, Link

_CANCEL_CHECK_S = 0.2


@dataclass(frozen=True)
class Outcome:
    ended: TrialEnded | HostExited
    log: bytes = b""


class _Node:
    def __init__(self) -> None:
        self.link = Link()
        self.collected: Collected | None = None

    def collect(self, order: Collect, trial: StartTrial) -> Trial | None:
        """The error, if this node cannot import what the runner's machine could."""
        if self.collected is None:
            answer = await_plan(self.link, order)
            if not isinstance(answer, Collected):
                return answer[1]
            self.collected = answer
        for each in self.collected.cases:
            if each.outcome and (
                self.collected.isolation is None or trial.id.test.startswith(f"{each.case.file}::")
            ):
                return each.outcome
        return None

    def next_news(self) -> News | Interrupted:
        """Waits in short steps, because Ray's cancellation does not wake a blocked call."""
        while True:
            with contextlib.suppress(queue.Empty):
                return self.link.inbox.get(timeout=_CANCEL_CHECK_S)

    def reset(self) -> None:
        self.link.close(patiently=False)
        self.link, self.collected = Link(), None


# Ray keeps a worker for many tasks of one job, so its host collects only once.
_node = functools.cache(_Node)


def run_trial(
    order: Collect, variables: dict[str, str], trial: StartTrial
) -> Iterator[News | Outcome]:
    # A node started in the background ignores SIGINT, and with it Ray's cancellation.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.update(variables)
    node = _node()
    try:
        if error := node.collect(order, trial):
            message = f"On a Ray node: {error.message}"
            error = replace(error, index=trial.id.index, message=message)
            yield Outcome(TrialEnded(id=trial.id, trial=error))
        else:
            yield from _follow(node, order, trial)
    except KeyboardInterrupt:  # How Ray cancels a task.
        node.reset()
        raise


def _follow(node: _Node, order: Collect, trial: StartTrial) -> Iterator[News | Outcome]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, os.path.basename(trial.log or "unrecorded"))
        log.touch()
        # A reused process keeps its slot, and this host has only one.
        slot = os.getpid() if order.request.settings.isolation == "reuse" else trial.slot
        node.link.send(replace(trial, log=str(log), slot=slot))
        while not isinstance(news := node.next_news(), TrialEnded | HostExited):
            if not isinstance(news, Interrupted):
                yield news
        if isinstance(news, HostExited):
            node.reset()
            news = replace(news, lost=[trial.id], output="")
        else:  # Only this node knows the secrets of its own environment.
            news = replace(msgspec.json.decode(encode(news), type=TrialEnded), id=trial.id)
        yield Outcome(news, log.read_bytes())
