"""Groups failed trials, so that each distinct failure is shown once."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from kensa.records.plan import CaseKey, PlannedCase
from kensa.records.run import Case
from kensa.records.trial import Trial
from kensa.reports.wording import block, line, listed, outcome, shorten

# Addresses, ids and measurements differ in every trial of what is one failure.
_VARYING = re.compile(
    r"0x[0-9a-f]+|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{16,}\b|\b\d+\.\d{4,}"
)
_TOLD_APART_BY_STACK = ("timeout", "crash")
_MESSAGE_LINES = 16
_DETAIL_LINES = 14
_OUTPUT_LINES = 8
_LINE_WIDTH = 400


@dataclass
class FailureGroup:
    """One way of failing. `trial` is the first that failed so, and `case` is its case."""

    case: PlannedCase
    trial: Trial
    indices: dict[CaseKey, list[int]] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return outcome(self.trial)

    @property
    def line_number(self) -> int | None:
        return self.trial.line or self.case.line

    @property
    def location(self) -> str:
        return line(f"{self.case.file}:{self.line_number}" if self.line_number else self.case.file)

    @property
    def message(self) -> list[str]:
        lines = _lines(self.trial.message or "No message was recorded.")
        if len(lines) <= _MESSAGE_LINES:
            return lines
        return [*lines[: _MESSAGE_LINES - 1], f"… {len(lines) - _MESSAGE_LINES + 1:,} more lines"]

    @property
    def evidence(self) -> list[tuple[str, list[str]]]:
        """For an error, its stack and the end of what it printed, each under a title."""
        if self.trial.status != "error":
            return []
        detail, output = _lines(self.trial.detail or ""), _lines(self.trial.output or "")
        title = detail.pop(0).rstrip(":") if detail[1:] and detail[0].endswith("):") else "Stack"
        if len(detail) > _DETAIL_LINES:
            # The user's own frames are at the top, and the place of the error at the bottom.
            half = _DETAIL_LINES // 2
            detail = [*detail[:half], f"… {len(detail) - 2 * half:,} more lines", *detail[-half:]]
        parts = [(title, detail), ("Last output", output[-_OUTPUT_LINES:])]
        return [(title, lines) for title, lines in parts if lines]

    def body(self) -> list[str]:
        lines = self.message
        for title, part in self.evidence:
            lines += [f"{title}:", *(f"  {text}" for text in part)]
        return lines

    def who(self, labels: Mapping[CaseKey, str]) -> str:
        return listed([f"{labels[key]} ({_trials(of)})" for key, of in self.indices.items()], 4)


def failure_key(case: PlannedCase, trial: Trial) -> tuple[object, ...]:
    message = _VARYING.sub("#", trial.message or "")
    # An error that strikes every test alike, such as a missing key, is one failure.
    place = (case.file, trial.line) if trial.status == "fail" else None
    stack = (
        _VARYING.sub("#", trial.detail or "") if trial.error_kind in _TOLD_APART_BY_STACK else None
    )
    return (outcome(trial), place, message, stack)


def distinct_failures(cases: Iterable[Case]) -> list[FailureGroup]:
    failures: dict[tuple[object, ...], FailureGroup] = {}
    for case in cases:
        for trial in case.trials:
            if trial.status in ("fail", "error"):
                failure = failures.setdefault(failure_key(case, trial), FailureGroup(case, trial))
                failure.indices.setdefault(case.key, []).append(trial.index)
    return list(failures.values())


def gist(trial: Trial) -> str:
    """The first line of a trial's message."""
    return next(iter(_lines(trial.message or "")), "")


def _lines(text: str) -> list[str]:
    shown = block(text).expandtabs(4)
    return [shorten(each, _LINE_WIDTH) for each in shown.split("\n")] if shown else []


def _trials(indices: list[int]) -> str:
    return f"trial{'s' if indices[1:] else ''} {listed([str(index) for index in indices], 6)}"
