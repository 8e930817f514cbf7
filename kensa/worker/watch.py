"""Follows one pytest item through set-up, call and teardown, and says how the trial ended."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import pytest

from kensa.authoring.case import KensaCase, fresh_copy
from kensa.authoring.trace import KensaTrace
from kensa.authoring.trial import Listener, OpenTrial, current_trial, provider_fault
from kensa.core.errors import UsageError
from kensa.core.text import clip
from kensa.records.settings import Settings
from kensa.records.span import Exchange
from kensa.records.trial import ErrorKind, Fault, Status, Trial
from kensa.worker import failures
from kensa.worker.expand import PlannedTrial

_MAX_LOG_CHARS = 2000
_PRECEDENCE: list[Status] = ["error", "fail", "skip", "pass"]


def current_trace() -> KensaTrace:
    if (trial := current_trial()) is None:
        raise UsageError("Name kensa_trace among the arguments of the test, or of its fixtures.")
    return trial.trace


@dataclass(frozen=True)
class _Outcome:
    status: Status
    message: str | None = None
    fault: Fault | None = None
    error: BaseException | None = None


class Watch:
    def __init__(
        self,
        item: pytest.Item,
        planned: PlannedTrial,
        settings: Settings,
        listener: Listener | None = None,
        recording: Sequence[Exchange] | None = None,
    ) -> None:
        self.item = item
        self.planned = planned
        self.timeout_s = planned.case.marker.timeout_s or settings.trial_timeout_s
        self.shared_setup_s = 0.0
        self.fault: Fault | None = None
        """What makes the test's body an error, whether or not it raised."""
        self._outcomes: list[_Outcome] = []
        self._log = ""
        self._started = time.perf_counter()
        self.trial = OpenTrial(
            settings, planned.case.marker, listener=listener, recording=recording
        )

    def unshare_cases(self) -> None:
        params = self.item.callspec.params if hasattr(self.item, "callspec") else {}
        for name, value in params.items():
            if isinstance(value, KensaCase):
                params[name] = fresh_copy(value)
                self.trial.takes_case = True

    def end_test(self, error: BaseException | None) -> None:
        fault = self.trial.end_test(error)
        if isinstance(error, pytest.fail.Exception) and _is_pytest_timeout(str(error)):
            fault = Fault(kind="timeout", message=str(error))
        self.fault = fault

    def note(self, report: pytest.TestReport, error: BaseException | None) -> None:
        """Take in the report of a phase or of a subtest."""
        self._log = report.caplog
        expected = hasattr(report, "wasxfail") and self.fault and self.fault.kind == "agent"
        if report.when == "call" and self.fault and not expected:
            self._outcomes.append(_Outcome("error", self.fault.message, self.fault, error))
            if not report.failed:
                vars(report).pop("wasxfail", None)
                report.outcome = "failed"
                report.longrepr = f"{self.fault.kind} error: {self.fault.message}"
        elif report.skipped:
            self._outcomes.append(_Outcome("skip", _skip_reason(report)))
        elif report.failed:
            self._outcomes.append(_failure(report, error))
        elif report.when == "call":
            self._outcomes.append(_Outcome("pass"))

    def abort(self, error: BaseException) -> None:
        """pytest lets KeyboardInterrupt and pytest.exit through, with no report."""
        in_agent = any(run.error is error for run in self.trial.recorder.runs)
        self._outcomes.append(_error("agent" if in_agent else "test", error))

    def finish(self) -> tuple[Trial, Fault | None]:
        evidence = self.trial.close()
        never_ran = Fault(kind="test", message="The test never ran. Remove --setup-only.")
        outcome = min(
            self._outcomes or [_Outcome("error", never_ran.message, never_ran)],
            key=lambda each: _PRECEDENCE.index(each.status),
        )
        error = outcome.error
        trial = Trial(
            **msgspec.structs.asdict(evidence),
            index=self.planned.index,
            status=outcome.status,
            error_kind=outcome.fault.kind if outcome.fault else None,
            message=outcome.message and clip(outcome.message, failures.MAX_MESSAGE_CHARS),
            detail=failures.detail_of(error) if error else None,
            line=failures.line_in(self.item.path, error) if error else None,
            output=clip(self._log, _MAX_LOG_CHARS) or None,
            wall_ms=round((time.perf_counter() - self._started) * 1000, 1),
            shared_setup_ms=round(self.shared_setup_s * 1000, 1),
        )
        return trial, outcome.fault


def _failure(report: pytest.TestReport, error: BaseException | None) -> _Outcome:
    if error is None:  # A strict xfail that passed, or a plugin's own verdict.
        return _Outcome("fail", report.longreprtext)
    if report.when == "call" and failures.is_assertion(error):
        return _Outcome("fail", failures.message_of(error), error=error)
    if isinstance(error, pytest.FixtureLookupError):
        message = f"No fixture is named {error.argname!r}. Define it, or correct the name."
        return _Outcome("error", message, Fault(kind="setup", message=message))
    if report.when == "setup" and (fault := provider_fault(error)):
        return _Outcome("error", fault.message, fault, error)
    return _error("test" if report.when == "call" else report.when, error)


def _error(kind: ErrorKind, error: BaseException) -> _Outcome:
    message = failures.message_of(error)
    return _Outcome("error", message, Fault(kind=kind, message=message), error)


def _skip_reason(report: pytest.TestReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    return f"Expected to fail. {getattr(report, 'wasxfail', '')}".strip()


def _is_pytest_timeout(message: str) -> bool:
    return message.startswith("Timeout >") or "from pytest-timeout" in message
