"""A link to a Ray cluster. Each trial is a Ray task, which Ray places; see `cluster_node`."""

import logging
import os
import socket
import sys
import threading
from pathlib import Path
from typing import Any

from kensa.core.errors import StorageError, UsageError
from kensa.core.files import write_file
from kensa.core.text import one_line
from kensa.records.control import (
    Collect,
    HostExited,
    Order,
    StartTrial,
    StopTrials,
    StorageFailed,
)
from kensa.records.trial import TrialId
from kensa.runner import cluster_node
from kensa.runner.link import Link

# Ray also leaves out whatever .gitignore names. A .env file would forward every secret in it.
_NOT_SHIPPED = [".git", ".kensa", ".venv*", "venv", "node_modules", ".env", ".env.*"]
_CONNECT_S = 5.0


def connect(address: str, variables: list[str]) -> "ClusterLink":
    if missing := [name for name in variables if name not in os.environ]:
        # Only the name: NAME=VALUE is an easy mistake, and the value may be a secret.
        raise UsageError(f"--ray-env {missing[0].partition('=')[0]}: name a variable that is set.")
    try:
        import ray
    except ImportError as error:
        raise UsageError("--ray needs Ray. Install kensa-runner[ray] on every node.") from error
    _require_reachable(address)
    # Ray has no setting for this, and would announce a lost node on stdout, in the way of --json.
    ray._private.worker.print_to_stdstream = _print_notice
    try:
        ray.init(
            address,
            runtime_env={"working_dir": os.getcwd(), "excludes": _NOT_SHIPPED},
            log_to_driver=False,
            logging_level=logging.ERROR,
        )
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise UsageError(f"Cannot use the Ray cluster at {address}: {error}") from error
    return ClusterLink(ray, {name: os.environ[name] for name in variables})


def _print_notice(notice: dict[str, Any], ignore_prefix: bool = False) -> None:
    for line in notice["lines"]:
        print(f"Ray: {one_line(line)}", file=sys.stderr)


def _require_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or "/" in host:
        raise UsageError(f"--ray must be auto or the head node's HOST:PORT, not {address!r}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()
    except (OSError, OverflowError) as error:
        raise UsageError(
            f"No Ray cluster answers at {address}: {error}. Check it with `ray status`."
        ) from error


class ClusterLink(Link):
    """Collects here, so that a broken suite fails before anything is shipped to a node."""

    def __init__(self, ray: Any, variables: dict[str, str]) -> None:
        super().__init__()
        self._ray = ray
        self._variables = variables
        # The runner decides what is run again, so that each trial is recorded once.
        self._task = ray.remote(num_cpus=1, max_retries=0)(cluster_node.run_trial)
        self._running: dict[TrialId, Any] = {}

    def open(self, order: Collect) -> None:
        for path in order.request.settings.paths:
            if os.path.isabs(path) or os.path.normpath(path).startswith(".."):
                raise UsageError(f"--ray ships this folder only. Give {path} as a path inside it.")
        self._order = order
        super().open(order)

    def send(self, order: Order) -> None:
        if isinstance(order, StartTrial):
            # As an argument: Ray writes the variables of a runtime environment to its logs.
            task = self._running[order.id] = self._task.remote(self._order, self._variables, order)
            threading.Thread(target=self._relay, args=(order, task), daemon=True).start()
        elif isinstance(order, StopTrials):
            for task in list(self._running.values()):
                self._ray.cancel(task)
        else:
            super().send(order)

    def capacity(self) -> int:
        return max(1, int(self._ray.cluster_resources().get("CPU", 1)))

    def _relay(self, order: StartTrial, task: Any) -> None:
        try:
            for reference in task:
                news = self._ray.get(reference)
                if isinstance(news, cluster_node.Outcome):
                    self._keep_log(order, news.log)
                    self.inbox.put(news.ended)
                    break
                self.inbox.put(news)
        except Exception as error:  # Whatever went wrong out there, the loop must hear of it.
            how = f"was lost with its Ray worker ({type(error).__name__})"
            self.inbox.put(HostExited(how=how, lost=[order.id]))
        if self._running.get(order.id) is task:
            del self._running[order.id]

    def _keep_log(self, order: StartTrial, log: bytes) -> None:
        try:
            if order.log:
                write_file(Path(order.log), log)
        except StorageError as error:
            self.inbox.put(StorageFailed(message=str(error)))
