"""Weighs a trial that went on from an attempt that was cut short before its checks."""

from collections.abc import Iterator, Sequence

from kensa.records.trial import Fault, Step
from kensa.replay.policy import Replay
from kensa.replay.varying import curing_patterns
from kensa.traces.briefs import brief_of, spelling, with_omitted_calls
from kensa.traces.repeats import not_repeated
from kensa.traces.steps import steps_of
from kensa.traces.tool_names import tool_name
from kensa.trial.checks import CheckLog
from kensa.trial.outcome import Outcome

Attempts = Sequence[Sequence[Step]]

_AGAIN = "run the case again, with fewer --workers if the provider throttled it."


def unrepeated_faults(attempts: Attempts, checks: CheckLog) -> Iterator[Fault]:
    """A test is arbitrary code, so it might have objected to anything that it was not shown."""
    if not attempts:
        return
    own, (known, _) = _steps(checks), checks.known_tools(checks.snapshot())
    called = {each.name for each in _calls(own)}
    for call in (each for attempt in attempts for each in _calls(attempt)):
        tool = tool_name(call.name)
        if call.name not in called and any(known.fits(name, tool) for name in checks.absent):
            yield _fault(
                f"In an attempt that was cut short, the agent called {call.name} with "
                f"{spelling(brief_of(call).arguments)}. The retry did not, and a check rests on "
                f"that. Mend the agent or, if that call was right, {_AGAIN}"
            )
    for attempt in attempts:
        if deed := not_repeated(attempt, own, by_result=checks.has_read_results):
            yield _fault(
                f"In an attempt that was cut short, the agent {deed}. The retry went another "
                f"way, or got another result, so no check has seen that. For a verdict, {_AGAIN}"
            )


def misled_fault(outcome: Outcome, attempts: Attempts, checks: CheckLog) -> Fault | None:
    """For a verdict that may come of the retry itself."""
    is_failure = outcome.fault.kind == "agent" if outcome.fault else outcome.status == "fail"
    replay = checks.sink.replay if isinstance(checks.sink.replay, Replay) else None
    if replay and replay.misled_by and (is_failure or outcome.status == "pass"):
        why = f"{replay.misled_by!r} was taken for an outdated id, so a reply may have gone astray"
    elif not is_failure or outcome.is_proven:
        return None
    elif replay and replay.old_time:
        why = f"a reply holds the time {replay.old_time!r}, which may be why the test failed"
    elif attempts and (tool := _answered_otherwise(attempts[0], _steps(checks))):
        why = f"{tool} gave another result when it ran again, which may be why the test failed"
    else:
        return None
    lead = "This trial went on from an attempt that was cut short"
    return _fault(f"{lead}, and {why}. For a verdict, {_AGAIN}")


def _answered_otherwise(earlier: Sequence[Step], later: Sequence[Step]) -> str | None:
    """A tool that writes may refuse to do the same twice."""
    for before, now in zip(_calls(earlier), _calls(later), strict=False):
        old, new = (spelling([each.result, each.text]) for each in (before, now))
        is_new = before.status != now.status or not (
            old == new or curing_patterns([("", old, new)])
        )
        if before.name == now.name and before.status == "ok" and is_new:
            return now.name
    return None


def _steps(checks: CheckLog) -> list[Step]:
    return steps_of(checks.snapshot().totals, checks.sink.ownership.runs)[0]


def _calls(steps: Sequence[Step]) -> list[Step]:
    return [each for each in with_omitted_calls([*steps]) if each.kind == "tool"]


def _fault(message: str) -> Fault:
    return Fault(kind="trace", code="lost_attempt", message=message)
