"""Weighs a trial that went on from an attempt that was cut short before its checks."""

from collections.abc import Iterator, Sequence

from kensa.capture.trial_sink import TrialSink
from kensa.records.trial import Fault, Step
from kensa.replay.policy import Replay
from kensa.traces.repeats import not_repeated
from kensa.traces.steps import steps_of
from kensa.trial.holes import TraceSnapshot
from kensa.trial.outcome import Outcome


def unrepeated_faults(
    attempts: Sequence[Sequence[Step]], snapshot: TraceSnapshot, sink: TrialSink
) -> Iterator[Fault]:
    """A test is arbitrary code, so it might have objected to anything that it was not shown."""
    own = steps_of(snapshot.totals, sink.ownership.runs)[0] if attempts else []
    for deed in filter(None, (not_repeated(each, own) for each in attempts)):
        yield _fault(
            f"In an attempt that was cut short, the agent {deed}. No recording could lead it "
            "there again, so no check has seen that. Run the case again, with fewer --workers "
            "if the provider throttled it."
        )


def misled_fault(outcome: Outcome, sink: TrialSink) -> Fault | None:
    """For a failure that may come of a reply to a request that is no longer the agent's."""
    overlooked = sink.replay.overlooked if isinstance(sink.replay, Replay) else ""
    is_failure = outcome.fault.kind == "agent" if outcome.fault else outcome.status == "fail"
    if not (overlooked and is_failure) or outcome.is_proven:
        return None
    return _fault(
        "This trial went on from an attempt that was cut short, and failed. That may not be the "
        f"agent's fault: it got that attempt's replies, although {overlooked}. Run the case again."
    )


def _fault(message: str) -> Fault:
    return Fault(kind="trace", code="lost_attempt", message=message)
