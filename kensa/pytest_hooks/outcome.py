"""Follows one pytest item through set-up, call and teardown, and says how the trial ended."""

import dataclasses
import itertools
import os
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import pytest
from msgspec.structs import replace

from kensa.core import clock
from kensa.core.errors import KensaError, UsageError
from kensa.core.files import encode, encode_verbatim
from kensa.core.jsonable import jsonable
from kensa.core.secrets import last_found, secrets_in
from kensa.core.text import clip
from kensa.core.trial_secrets import TrialSecrets
from kensa.evals.case import KensaCase, fresh_copy
from kensa.evals.checks import CheckFailed
from kensa.evals.load_cases import loaded_files
from kensa.process.output import is_plumbing
from kensa.pytest_hooks import private
from kensa.pytest_hooks.failed_at import failed_at
from kensa.pytest_hooks.foresight import foresee
from kensa.records.plan import PlannedTrial
from kensa.records.trial import ErrorKind, Fault, Trial
from kensa.trial.context import TrialContext, current_trial
from kensa.trial.outcome import Outcome

Phase = Literal["collect", "setup", "call", "teardown"]

_UNEXPECTED = ("provider", "timeout")
_MAX_LOG_CHARS = 2000
# Room for a few tables' rows, while 10,000 trials still fit in memory.
_MAX_PROPERTIES = 50
_SLOW_FIXTURE_S = 1.0
_LIKELY_CAUSES = ("reply_filtered", "reply_cut_off", "bad_skill")
# Room for a long diff or a deep stack, while 10,000 failures still fit in memory.
MAX_MESSAGE_CHARS = 4000
MAX_DETAIL_CHARS = 6000


def trial_for(fixture: str) -> TrialContext:
    if (trial := current_trial()) is None:
        raise UsageError(f"Name {fixture} among the arguments of the test, or of its fixtures.")
    return trial


class TrialOutcome:
    def __init__(self, item: pytest.Item, planned: PlannedTrial, trial: TrialContext) -> None:
        self.item = item
        self.planned = planned
        self.trial = trial
        trial.eval_files += [item.path, *loaded_files()]
        foresee(item, trial.checks)
        if "kensa_tools" in getattr(item, "fixturenames", ()):
            trial.tools._expect_mocks()
        self.timeout_s = planned.case.marker.timeout_s or trial.settings.trial_timeout_s
        self.shared_setup_s: dict[str, float] = {}
        self.cases: list[KensaCase] = []
        self.secrets: list[str] = []
        """Once it has finished: those that its own texts held."""
        self._last_found = last_found()
        self._phases: list[Outcome] = []
        self._shown: Fault | None = None
        self._log = ""
        self._started = clock.monotonic()

    def unshare_cases(self) -> None:
        params = self.item.callspec.params if hasattr(self.item, "callspec") else {}
        for name, value in params.items():
            if isinstance(value, KensaCase):
                params[name] = fresh_copy(value)
                self.cases.append(params[name])
                self.trial.takes_case = True

    def end_test(self, error: BaseException | None) -> None:
        fixtures = list(private.fixtures_of(self.item))
        # An autouse fixture that holds the trace does not make an eval of a plain test.
        asked = [*private.argument_names(self.item)]
        asked += [each.argname for each in fixtures if self.trial.takes_case]
        self.trial.asks_for_agent = not {"kensa_run", "kensa_trace"}.isdisjoint(asked)
        holds_trace = any("kensa_trace" in each.argnames for each in fixtures)
        self.trial.end_test(error, checks_follow=holds_trace)

    def read(self, when: Phase, error: BaseException | None) -> list[Outcome]:
        """Called before pytest's report is made, since a check adds its explanation to `error`."""
        may_fail = when != "teardown" or self.trial.end_teardown()
        # The errors of several fixtures come as one group.
        errors: Sequence[BaseException | None] = [error]
        if error and (when == "teardown" or is_assertion(error)) and not self._in_agent(error):
            errors = _leaves(error)
        return [_completed(self.trial.outcome_of(each), when, may_fail) for each in errors]

    def note(self, report: pytest.TestReport, read: list[Outcome]) -> None:
        """Take in the report of a phase or of a subtest, and have it show the trial's fault."""
        self._log = report.caplog
        if report.skipped:
            self._phases.append(Outcome("skip", _skip_reason(report)))
            # A mark may expect the agent to fail. It cannot expect that of the provider.
            self._phases += [each for each in read if each.fault and each.fault.kind in _UNEXPECTED]
        elif report.failed:
            # With nothing raised, it is a strict xfail that passed, or a plugin's own verdict.
            failures = [each for each in read if each.status in ("fail", "error")]
            self._phases += failures or [Outcome("fail", report.longreprtext)]
        elif report.when == "call":
            self._phases.append(Outcome("pass"))
        if self._phases:
            self._show(self.trial.decide(self._phases).fault, report)

    def _show(self, fault: Fault | None, report: pytest.TestReport) -> None:
        if fault is None or fault == self._shown:
            return
        self._shown = fault
        if code := fault.code:
            report.sections.append(("Kensa", f"{fault.kind} error [{code}]"))
        if not report.failed:
            vars(report).pop("wasxfail", None)
            report.outcome = "failed"
            report.longrepr = f"{fault.kind} error: {fault.message}"

    def abort(self, error: BaseException) -> None:
        """pytest lets KeyboardInterrupt and pytest.exit through, with no report."""
        self._phases.append(_error("agent" if self._in_agent(error) else "test", error))

    def _in_agent(self, error: BaseException) -> bool:
        return any(run.error is error for run in self.trial.sink.ownership.runs)

    def finish(self) -> tuple[Trial, Fault | None]:
        outcome = self.trial.decide(self._phases)
        evidence = self.trial.close()
        error, message = outcome.error, outcome.message
        if message and outcome.status != "skip":  # Often the whole cause, so it goes everywhere.
            warned = zip(evidence.warning_codes, evidence.warnings, strict=True)
            message = "\n".join(
                [message, *(text for code, text in warned if code in _LIKELY_CAUSES)]
            )
            if evidence.work and evidence.work.refused:
                message += f"\nThe workspace refused {'; '.join(evidence.work.refused)}."
        trial = Trial(
            **msgspec.structs.asdict(evidence),
            index=self.planned.index,
            status=outcome.status,
            error_kind=outcome.fault.kind if outcome.fault else None,
            error_code=outcome.fault.code if outcome.fault else None,
            failed_check=outcome.check,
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
            if check and error.check:  # By the row's own key, whichever question it asked.
                check = replace(check, check=error.check.check)
            trial = replace(trial, file=error.file, line=error.line, failed_check=check)
        if outcome.status == "fail":
            trial = replace(trial, failed_at=failed_at(self.item, outcome, trial.failed_check))
        return self._without_own_secrets(trial, outcome.fault)

    def _without_own_secrets(self, trial: Trial, fault: Fault | None) -> tuple[Trial, Fault | None]:
        documents = map(encode_verbatim, self._texts(trial))
        own = TrialSecrets(secret for each in documents for secret in secrets_in(each))
        self.secrets = own.values
        said = ("message", "detail", "output", "properties")
        trial = replace(trial, **{name: own.scrub_value(getattr(trial, name)) for name in said})
        return trial, fault and replace(fault, message=own.scrub(fault.message))

    def _texts(self, trial: Trial) -> Iterator[object]:
        """From the spans, since a trial's steps are already cut and masked."""
        sink = self.trial.sink
        # Each span was searched as it was logged, so most trials need no second search.
        if trial.message or trial.properties or last_found() is not self._last_found:
            for span in (*sink.log.spans("agent"), *sink.log.spans("late")):
                yield [span.attributes, span.error]
        values = (each for run in sink.ownership.runs for each in (run.said, run.output))
        # Anything else may be a stream, which reading would use up.
        yield [jsonable(each) for each in values if isinstance(each, str | list | dict)]
        yield [trial.message, trial.detail, self._log, trial.properties]


def _completed(outcome: Outcome, when: Phase, may_fail: bool) -> Outcome:
    """With what only pytest knows: the phase, and its own kinds of exception."""
    if (error := outcome.error) is None:
        return outcome
    if isinstance(error, pytest.fail.Exception) and _is_pytest_timeout(str(error)):
        return Outcome.of(Fault(kind="timeout", message=str(error)), error)
    if isinstance(error, pytest.FixtureLookupError):
        message = f"No fixture is named {error.argname!r}. Define it, or correct the name."
        return Outcome.of(Fault(kind="setup", message=message))
    if when == "setup" and not (outcome.fault and outcome.fault.kind == "provider"):
        return _error("setup", error)
    # An assertion in a teardown that checked nothing of the agent's is the fixture's own trouble.
    if outcome.status == "fail" and (may_fail or outcome.check or outcome.is_proven):
        return dataclasses.replace(outcome, message=message_of(error))
    return outcome if outcome.fault else _error("teardown" if when == "teardown" else "test", error)


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for each in error.exceptions for leaf in _leaves(each)]
    return [error]


def _error(kind: ErrorKind, error: BaseException) -> Outcome:
    return Outcome.of(Fault(kind=kind, message=message_of(error)), error)


def properties_of(item: pytest.Item) -> dict[str, Any]:
    """From `record_property`. Of a name that was recorded twice, the later value."""
    recorded = jsonable({str(name): value for name, value in item.user_properties})
    kept = itertools.islice(recorded.items(), _MAX_PROPERTIES)
    return {clip(name, 200): _bounded(value) for name, value in kept}


def _bounded(value: Any) -> Any:
    text = value if isinstance(value, str) else encode(value).decode()
    return clip(text, MAX_MESSAGE_CHARS) if len(text) > MAX_MESSAGE_CHARS else value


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
