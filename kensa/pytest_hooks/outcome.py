"""Follows one pytest item through set-up, call and teardown, and says how the trial ended."""

import os
import traceback
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from kensa.capture.replay import Replay
from kensa.core import clock
from kensa.core.errors import KensaError, UsageError
from kensa.core.text import clip
from kensa.evals.case import KensaCase, fresh_copy
from kensa.evals.checks import CheckFailed
from kensa.process.output import is_plumbing
from kensa.pytest_hooks import private
from kensa.pytest_hooks.properties import properties_of
from kensa.records.plan import PlannedTrial
from kensa.records.settings import Settings
from kensa.records.trial import ErrorKind, Fault, Status, Trial
from kensa.trial.open_trial import Listener, OpenTrial, current_trial, provider_fault

_MAX_LOG_CHARS = 2000
_SLOW_FIXTURE_S = 1.0
_ENDINGS = ("reply_filtered", "reply_cut_off")
_PRECEDENCE: list[Status] = ["error", "fail", "skip", "pass"]
# Room for a long diff or a deep stack, while 10,000 failures still fit in memory.
MAX_MESSAGE_CHARS = 4000
MAX_DETAIL_CHARS = 6000


def trial_for(fixture: str) -> OpenTrial:
    if (trial := current_trial()) is None:
        raise UsageError(f"Name {fixture} among the arguments of the test, or of its fixtures.")
    return trial


@dataclass(frozen=True)
class _Phase:
    status: Status
    message: str | None = None
    fault: Fault | None = None
    error: BaseException | None = None


class TrialOutcome:
    def __init__(
        self,
        item: pytest.Item,
        planned: PlannedTrial,
        settings: Settings,
        listener: Listener | None = None,
        replay: Replay | None = None,
    ) -> None:
        self.item = item
        self.planned = planned
        self.timeout_s = planned.case.marker.timeout_s or settings.trial_timeout_s
        self.shared_setup_s: dict[str, float] = {}
        self.fault: Fault | None = None
        """What makes the test's body an error, whether or not it raised."""
        self.cases: list[KensaCase] = []
        self._phases: list[_Phase] = []
        self._log = ""
        self._started = clock.monotonic()
        self.trial = OpenTrial(settings, planned.case.marker, listener=listener, replay=replay)

    def unshare_cases(self) -> None:
        params = self.item.callspec.params if hasattr(self.item, "callspec") else {}
        for name, value in params.items():
            if isinstance(value, KensaCase):
                params[name] = fresh_copy(value)
                self.cases.append(params[name])
                self.trial.takes_case = True

    def overrule(self, fault: Fault) -> None:
        """Make the trial this error, whatever it goes on to do."""
        self._phases.append(_Phase("error", fault.message, fault))

    def end_test(self, error: BaseException | None) -> None:
        fault = self.trial.end_test(error)
        if isinstance(error, pytest.fail.Exception) and _is_pytest_timeout(str(error)):
            fault = Fault(kind="timeout", message=str(error))
        self.fault = fault

    def note(self, report: pytest.TestReport, error: BaseException | None) -> None:
        """Take in the report of a phase or of a subtest."""
        self._log = report.caplog
        expected = hasattr(report, "wasxfail") and self.fault and self.fault.kind == "agent"
        fault = self.fault if report.when == "call" and not expected else None
        if report.when == "teardown" and all(each.status == "pass" for each in self._phases):
            fault = self.trial.test_fault  # A fixture may score, or call a mock, after the test.
        if fault:
            self._phases.append(_Phase("error", fault.message, fault, error))
            if code := fault.code:
                report.sections.append(("Kensa", f"{fault.kind} error [{code}]"))
            if not report.failed:
                vars(report).pop("wasxfail", None)
                report.outcome = "failed"
                report.longrepr = f"{fault.kind} error: {fault.message}"
        elif report.skipped:
            self._phases.append(_Phase("skip", _skip_reason(report)))
        elif report.failed:
            self._phases.append(_failure(report, error))
        elif report.when == "call":
            self._phases.append(_Phase("pass"))

    def abort(self, error: BaseException) -> None:
        """pytest lets KeyboardInterrupt and pytest.exit through, with no report."""
        in_agent = any(run.error is error for run in self.trial.sink.runs)
        self._phases.append(_error("agent" if in_agent else "test", error))

    def finish(self) -> tuple[Trial, Fault | None]:
        evidence = self.trial.close()
        never_ran = Fault(kind="test", message="The test never ran. Remove --setup-only.")
        outcome = min(
            self._phases or [_Phase("error", never_ran.message, never_ran)],
            key=lambda each: _PRECEDENCE.index(each.status),
        )
        error, message = outcome.error, outcome.message
        if message and outcome.status != "skip":  # Often the whole cause, so it goes everywhere.
            warned = zip(evidence.warning_codes, evidence.warnings, strict=True)
            message = "\n".join([message, *(text for code, text in warned if code in _ENDINGS)])
        trial = Trial(
            **msgspec.structs.asdict(evidence),
            index=self.planned.index,
            status=outcome.status,
            error_kind=outcome.fault.kind if outcome.fault else None,
            error_code=outcome.fault.code if outcome.fault else None,
            failed_check=self.trial.failed_check if outcome.status == "fail" else None,
            message=message and clip(message, MAX_MESSAGE_CHARS),
            detail=detail_of(error) if error else None,
            line=line_in(self.item.path, error) if error else None,
            properties=properties_of(self.item),
            output=clip(self._log, _MAX_LOG_CHARS) or None,
            wall_ms=round((clock.monotonic() - self._started) * 1000, 1),
            shared_setup_ms=round(sum(self.shared_setup_s.values()) * 1000, 1),
            slow_fixtures=[name for name, s in self.shared_setup_s.items() if s > _SLOW_FIXTURE_S],
        )
        if isinstance(error, CheckFailed):
            check = trial.failed_check or error.check
            trial = replace(trial, file=error.file, line=error.line, failed_check=check)
        return trial, outcome.fault


def _failure(report: pytest.TestReport, error: BaseException | None) -> _Phase:
    if error is None:  # A strict xfail that passed, or a plugin's own verdict.
        return _Phase("fail", report.longreprtext)
    if report.when == "call" and is_assertion(error):
        return _Phase("fail", message_of(error), error=error)
    if isinstance(error, pytest.FixtureLookupError):
        message = f"No fixture is named {error.argname!r}. Define it, or correct the name."
        return _Phase("error", message, Fault(kind="setup", message=message))
    if report.when == "setup" and (fault := provider_fault(error)):
        return _Phase("error", fault.message, fault, error)
    return _error("test" if report.when == "call" else report.when, error)


def _error(kind: ErrorKind, error: BaseException) -> _Phase:
    message = message_of(error)
    return _Phase("error", message, Fault(kind=kind, message=message), error)


def _skip_reason(report: pytest.TestReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    return f"Expected to fail. {getattr(report, 'wasxfail', '')}".strip()


def _is_pytest_timeout(message: str) -> bool:
    return message.startswith("Timeout >") or "from pytest-timeout" in message


def is_assertion(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(is_assertion(inner) for inner in error.exceptions)
    return isinstance(error, AssertionError | pytest.fail.Exception)


def message_of(error: BaseException) -> str:
    if isinstance(error, AssertionError | KensaError | pytest.fail.Exception) and error.args:
        notes = getattr(error, "__notes__", [])
        lines = str(error).splitlines()
        if notes:  # A check's own explanation says more than pytest's chain of reprs.
            lines = [line for line in lines if not line.lstrip(" +").startswith("where ")]
        text = "\n".join([*notes, *lines] if lines == ["assert False"] else [*lines, *notes])
        text = text.removesuffix("\nassert False")
    else:
        text = "".join(traceback.format_exception_only(error))
    return clip(text.strip(), MAX_MESSAGE_CHARS)


def detail_of(error: BaseException) -> str | None:
    """The traceback, or None for an error whose message says it all."""
    if isinstance(error, KensaError) or not getattr(error, "pytrace", True):
        return None
    parts = traceback.format_exception(error)
    text = "".join(part for part in parts if not is_plumbing(part.partition("\n")[0]))
    return clip(text.replace(f'File "{os.getcwd()}{os.sep}', 'File "').strip(), MAX_DETAIL_CHARS)


def line_in(path: Path, error: BaseException) -> int | None:
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == str(path)]
    return lines[-1] if lines else None


def shorten_expected_error(report: pytest.CollectReport) -> None:
    """A bad case or case file needs its place and cause, not a traceback."""
    error = private.collection_error(report)
    if isinstance(error, KensaError):
        report.longrepr = placed(error)


def placed(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not is_plumbing(f'File "{frame.filename}"')]
    place = f"{os.path.relpath(own[-1].filename)}:{own[-1].lineno}: " if own else ""
    return place + message_of(error)
