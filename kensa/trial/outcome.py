"""Decides how a trial ended, from all that happened in it. One table says what outranks what."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kensa.capture.editing import REFUSAL_CODES
from kensa.records.trial import FailedCheck, Fault, Status

_NEVER_RAN = Fault(kind="test", message="The test never ran. Remove --setup-only.")


@dataclass(frozen=True)
class Outcome:
    """Of a phase (set-up, body, subtest or teardown), or of the whole trial."""

    status: Status
    message: str | None = None
    fault: Fault | None = None
    error: BaseException | None = None
    check: FailedCheck | None = None
    is_proven: bool = False
    """True if a check failed on a call that was seen, which no further call could undo."""

    @classmethod
    def of(cls, fault: Fault, error: BaseException | None = None) -> "Outcome":
        return cls("error", fault.message, fault, error)


def _kind(kind: str) -> Callable[[Outcome], bool]:
    return lambda each: each.fault is not None and each.fault.kind == kind


def _code(*codes: str) -> Callable[[Outcome], bool]:
    return lambda each: each.fault is not None and each.fault.code in codes


_MOCK_CODES: tuple[str, ...] = ("mock_in_child", "unguarded_child", "call_from_left_work")
_MOCK_CODES += ("unmatched_mock", "unfit_mock", "unknown_mock", "ambiguous_closure")

_PRECEDENCE: tuple[Callable[[Outcome], bool], ...] = (
    # The agent did not run as the eval meant it to, so nothing that it did is evidence.
    _kind("replay"),
    _code("breakpoint", *REFUSAL_CODES),
    _kind("setup"),
    # Above every fault that is retried, since a second attempt would erase it.
    lambda each: each.is_proven,
    _kind("timeout"),
    _kind("provider"),
    # The agent was given an error that its tool never gave, and is not to blame if it raised.
    _code(*_MOCK_CODES),
    _kind("agent"),
    lambda each: each.status == "error",
    lambda each: each.status == "fail",
    lambda each: each.status == "skip",
    lambda each: each.status == "pass",
)


def decide(
    phases: Sequence[Outcome],
    faults: Sequence[Fault],
    warnings: Mapping[str, str],
    idle: Sequence[Fault] = (),
) -> Outcome:
    """`warnings` are those that forbid a pass, as under --strict: the code of each message.

    `idle` says what did nothing, which also forbids a pass and leaves a failure as it is.
    Among equals the first wins, and a fault comes before the exception that it led to.
    """
    raised = next((each.error for each in phases if each.error and each.status != "skip"), None)
    found = [*(Outcome.of(fault, raised) for fault in faults), *phases]
    ranked = (each for fits in _PRECEDENCE for each in found if fits(each))
    outcome = next(ranked, Outcome.of(_NEVER_RAN))
    if outcome.status == "pass" and idle:
        return Outcome.of(idle[0])
    if outcome.status == "pass" and warnings:
        message, code = next(iter(warnings.items()))
        return Outcome.of(Fault(kind="trace", code=code, message=f"--strict: {message}"))
    return outcome
