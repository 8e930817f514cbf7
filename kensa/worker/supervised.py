"""pytest as the runner starts it: under Kensa's control, whatever the project's options say."""

import gc
import os
import sys
import warnings
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import NoReturn

import pytest

from kensa.core import platform
from kensa.core.channel import Channel
from kensa.core.text import clip
from kensa.records.control import Collect, Serve
from kensa.records.plan import PlannedCase, case_key
from kensa.records.trial import TrialId
from kensa.traces.capture.install import install
from kensa.worker import pytest_private, trial_process
from kensa.worker.driver import Driver
from kensa.worker.expand import planned_trial, shown_path
from kensa.worker.scratch import Scratch

# These would reseed or rerun trials, or take over the stack dump that explains a hang.
_OVERRULED_PLUGINS = ("pytest_randomly", "pytest_rerunfailures", "_pytest.faulthandler")
_OVERRULED_OPTIONS = {
    "numprocesses": 0,
    "distload": False,
    "looponfail": False,
    "forked": False,
    "maxfail": 0,
    "xmlpath": None,
    "lf": False,
    "failedfirst": False,
    "newfirst": False,
    "stepwise": False,
    "stepwise_skip": False,
    "trace": False,
    "collectonly": False,
    "continue_on_collection_errors": True,
}
_MAX_WARNING_CHARS = 500


class SupervisedDriver(Driver):
    def __init__(self, channel: Channel, order: Collect) -> None:
        super().__init__(order.request.settings)
        self.channel = channel
        self.order = order
        self.items: dict[TrialId, pytest.Item] = {}
        self.warnings: dict[str, None] = {}

    def command_line(self) -> list[str]:
        request = self.order.request
        return [
            *("-p", "kensa", "--capture=no"),
            *(["-k", request.keyword] if request.keyword else []),
            *request.pytest_args,
            *request.settings.paths,
        ]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        debugging = self.order.terminal is not None
        # pytest parses source files to format a traceback, at five times the cost of a trial.
        tracebacks = "short" if debugging else "no"
        vars(config.option).update(_OVERRULED_OPTIONS, usepdb=debugging, tbstyle=tracebacks)
        for plugin in config.pluginmanager.get_plugins():
            if getattr(plugin, "__name__", None) in _OVERRULED_PLUGINS:
                config.pluginmanager.unregister(plugin)
        config.addinivalue_line("markers", "flaky: ignored, since a failed trial is evidence.")
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        install()
        if self.order.terminal is None:
            pytest_private.silence_terminal(session.config)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        text = f"{warning_message.category.__name__}: {warning_message.message}"
        self.warnings[clip(text, _MAX_WARNING_CHARS)] = None

    def take_warnings(self) -> list[str]:
        taken, self.warnings = list(self.warnings), {}
        return taken

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.items = {planned_trial(item).id: item for item in session.items}

    def settle_memory(self) -> None:
        """A collection writes to every object that it visits, and so would copy shared pages."""
        gc.freeze()
        gc.enable()


class SpawnedDriver(SupervisedDriver):
    """A fresh pytest that collects one trial, or every trial if it is to be reused."""

    def __init__(self, channel: Channel, order: Serve) -> None:
        super().__init__(channel, order.collect)
        self._serve = order
        self._scratch = Scratch(Path(order.scratch))

    def run_pytest(self) -> NoReturn:
        platform.die_with_parent(tidily=False)
        self._scratch.keep_stack()
        sys.exit(pytest.main(self.command_line(), plugins=[self]))

    def command_line(self) -> list[str]:
        # pytest empties its base folder, where the other trials are at work.
        return [*super().command_line(), f"--basetemp={self._scratch.folder / 'basetemp'}"]

    def indices_to_collect(self, case: PlannedCase) -> Iterable[int]:
        """Making an item for every case in every process would be quadratic."""
        if (only := self._serve.only) is None:
            return super().indices_to_collect(case)
        return [only.index] if case.key == case_key(only) else []

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        early_config.known_args_namespace.cov_append = True  # Or pytest-cov erases the others'.
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        if self._serve.only:
            session.config.args = [os.path.abspath(self._serve.file)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        broken = shown_path(collector.config, collector.path) in self.order.broken_files
        return pytest.CollectReport(collector.nodeid, "passed", None, []) if broken else None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and self._serve.only:
            print(report.longreprtext)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        self.settle_memory()
        self.take_warnings()  # The host has reported those of collection.
        reuse = self._serve.only is None
        trial_process.serve(self, session, self.channel, self._scratch, reuse=reuse)
