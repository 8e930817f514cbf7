"""Weighs a trial that went on from an attempt that was cut short before its checks."""

from collections.abc import Iterator, Sequence

from kensa.capture.trial_sink import TrialSink
from kensa.records.trial import Fault, Step
from kensa.replay.policy import Replay
from kensa.traces.repeats import calls_after_failure, not_repeated
from kensa.traces.steps import steps_of
from kensa.traces.tool_names import tool_name
from kensa.trial.checks import CheckLog
from kensa.trial.outcome import Outcome

_AGAIN = "Run the case again, with fewer --workers if the provider throttled it."


def unrepeated_faults(attempts: Sequence[Sequence[Step]], checks: CheckLog) -> Iterator[Fault]:
    """A test is arbitrary code, so it might have objected to anything that it was not shown."""
    if not attempts:
        return
    snapshot = checks.snapshot()
    own, known = (
        steps_of(snapshot.totals, checks.sink.ownership.runs)[0],
        checks.known_tools(snapshot)[0],
    )
    for attempt in attempts:
        if deed := not_repeated(attempt, own):
            yield _fault(
                f"In an attempt that was cut short, the agent {deed}. The retry went another "
                f"way, or got another result, so no check has seen that. {_AGAIN}"
            )
        for call in calls_after_failure(attempt):
            is_checked = any(known.fits(name, tool_name(call.name)) for name in checks.absent)
            if is_checked and not_repeated([call], [s for s in own if s.name == call.name][-1:]):
                yield _fault(
                    f"In an earlier attempt, the agent called {call.name} once its model had "
                    "failed, and the test has a check on that tool. If that is wrong, mend the "
                    f"agent's handling of errors. Else: {_AGAIN}"
                )


def misled_fault(outcome: Outcome, sink: TrialSink) -> Fault | None:
    """For a verdict that may come of a reply that no longer fits the agent's request."""
    is_failure = outcome.fault.kind == "agent" if outcome.fault else outcome.status == "fail"
    if not isinstance(replay := sink.replay, Replay):
        return None
    if replay.misled_by and (is_failure or outcome.status == "pass"):
        why = f"{replay.misled_by!r} was taken for an outdated id, so a reply may have gone astray"
    elif replay.old_time and is_failure and not outcome.is_proven:
        why = f"one of them holds the time {replay.old_time!r}, which may be why the test failed"
    else:
        return None
    return _fault(
        f"This trial got the replies of an attempt that was cut short, and {why}. {_AGAIN}"
    )


def _fault(message: str) -> Fault:
    return Fault(kind="trace", code="lost_attempt", message=message)
