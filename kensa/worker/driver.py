"""The pytest hooks that run an item as a trial, the same in process and under the runner."""

import inspect
import time
from collections.abc import Generator, Iterable
from typing import Any

import pytest

from kensa.records.plan import PlannedCase
from kensa.records.settings import Settings
from kensa.worker import pytest_private
from kensa.worker.returning import refusing_false_return
from kensa.worker.watch import Watch

PLUGIN_NAME = "kensa-driver"


class Driver:
    """A subclass sets `watch` before a trial's item runs. Other items are left alone."""

    __name__ = PLUGIN_NAME

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.watch: Watch | None = None

    def indices_to_collect(self, case: PlannedCase) -> Iterable[int]:
        return range(1, case.configured_trials + 1)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        # Ahead of pytest-rerunfailures, which would run a failed trial until it passed.
        return pytest_private.run_once(item, nextitem) if self.watch else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        if self.watch:
            self.watch.unshare_cases()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        started = time.perf_counter()
        value = yield
        if self.watch and fixturedef.scope == "session":
            self.watch.shared_setup_s += time.perf_counter() - started
        return value

    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        """Run an async eval that no async plugin has claimed."""
        if not self.watch or not inspect.iscoroutinefunction(pyfuncitem.obj):
            return None
        from kensa.authoring.event_loop import run_to_completion

        run_to_completion(pyfuncitem.obj(**pytest_private.arguments_of(pyfuncitem)))
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if (watch := self.watch) is None:
            return (yield)
        try:
            with refusing_false_return(item):
                yield
        except BaseException as error:
            watch.end_test(error)
            raise
        watch.end_test(None)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self.watch:
            self.watch.note(report, call.excinfo.value if call.excinfo else None)
            self.noted(self.watch, report)
        return report

    def noted(self, watch: Watch, report: pytest.TestReport) -> None:
        """Called with each report of a trial."""
