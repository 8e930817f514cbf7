"""A trial from the inside: opened before fixtures, told how the test ended, then closed."""

import inspect
import traceback

import msgspec

from kensa.capture.install import patch_libraries
from kensa.capture.remote import RemoteAgents
from kensa.capture.replay import Replay
from kensa.capture.trial_sink import Listener, TrialSink
from kensa.core.errors import KensaError
from kensa.core.text import clip
from kensa.records.events import Scored
from kensa.records.plan import Marker
from kensa.records.settings import Settings
from kensa.records.trial import Evidence, FailedCheck, Fault, Judgement
from kensa.traces.calls import CUT_SHORT, FILTERED, ModelCall
from kensa.trial import background_work
from kensa.trial.background_work import forget_followed, raised_in_deferred
from kensa.trial.checks import CheckLog
from kensa.trial.evidence import gather
from kensa.trial.holes import NEVER_AWAITED, UNCONSUMED
from kensa.trial.mocking.tools import KensaTools
from kensa.trial.provider_faults import (
    failed_last_call,
    fault_of_span,
    provider_fault,
    swallowed_fault,
)
from kensa.trial.stand_in import StandIn
from kensa.trial.trace import KensaTrace
from kensa.trial.variant import VariantTrial
from kensa.wire.failures import chain_of

__all__ = ["Listener", "OpenTrial", "current_trial", "provider_fault"]

_MAX_WARNINGS = 20
_MAX_MESSAGE_CHARS = 4000

_current: "OpenTrial | None" = None


def current_trial() -> "OpenTrial | None":
    return _current


class OpenTrial:
    def __init__(
        self,
        settings: Settings,
        marker: Marker,
        *,
        listener: Listener | None = None,
        replay: Replay | None = None,
    ) -> None:
        global _current
        patch_libraries()
        self.settings = settings
        self.takes_case = False
        self.stand_in = replay if isinstance(replay, StandIn) else None
        self.scores: dict[str, bool | float] = {}
        self._marker = marker
        self._listener = listener
        self._faults: dict[str, Fault] = {}
        self._warnings: dict[str, str] = {}
        """The code of each message."""
        self._judgements: list[Judgement] = []
        self.sink = TrialSink(
            listener,
            replay,
            self.blame,
            gateway=settings.gateway if marker.gateway is None else marker.gateway,
            remote=RemoteAgents(settings) if settings.remote_agents else None,
        )
        self._checks = CheckLog(self.sink, settings, marker, blame=self.blame, warn=self.warn)
        self.trace = KensaTrace(self._checks)
        self.tools = KensaTools(self.sink, self.blame, self.warn)
        if self.stand_in:
            self.stand_in.tools = self.tools
        self._variant = VariantTrial.adopted and VariantTrial(
            *VariantTrial.adopted, self.sink, marker
        )
        _current = self

    def add_judgement(self, judgement: Judgement) -> None:
        self._judgements.append(judgement)

    def add_score(self, name: str, value: bool | float) -> None:
        self.scores[name] = value
        if self._listener:
            self._listener.record(Scored(name=name, value=value))

    def blame(self, fault: Fault) -> None:
        """Decide the trial, whatever the test does next."""
        self._faults.setdefault(fault.kind, fault)

    def warn(self, code: str, message: str) -> None:
        if len(self._warnings) < _MAX_WARNINGS:
            self._warnings[clip(message, _MAX_MESSAGE_CHARS)] = code

    def end_test(self, error: BaseException | None) -> Fault | None:
        """Given what the test's body raised, the fault that makes the trial an error, if any."""
        is_verdict = error is None or _is_a(error, "AssertionError", "Failed")
        if error is not None and is_verdict:
            self._checks.explain(error)
        if self.stand_in:
            self.stand_in.test_raised(error)
        late = self._recheck() if is_verdict else None
        self._wait_while_mocked()
        self.tools._review(self._checks.snapshot().totals)
        variant = None if self.stand_in else self._variant  # A stand-in sends and reads nothing.
        unvaried = variant and variant.review(self._checks.snapshot(), self.warn)
        fault = (
            self._faults.get("replay")
            or self._refused_edit()
            or unvaried
            or (self._raised(error) if error is not None else None)
            or (None if _is_a(error, "Skipped", "XFailed") else self._swallowed())
            or next(iter(self._faults.values()), None)
            or self._never_awaited(error)
            or late
        )
        return fault or (self._vet_pass() if error is None else None)

    def close(self) -> Evidence:
        global _current
        try:
            snapshot = self._checks.snapshot()
            evidence = gather(snapshot, self.sink, self.settings, only_spend=bool(self.stand_in))
            self._warn_of_endings(snapshot.totals.calls.turns)
        finally:
            for run in self.sink.runs:
                for unawaited in filter(inspect.iscoroutine, run.unawaited):
                    unawaited.close()
            forget_followed()
            self.tools._undo()
            self.sink.close()
            _current = None
        return msgspec.structs.replace(
            evidence,
            first_request=self._variant and self._variant.first_request(self.settings),
            judgements=self._judgements,
            scores=self.scores,
            warnings=list(self._warnings),
            warning_codes=list(self._warnings.values()),
        )

    @property
    def test_fault(self) -> Fault | None:
        return self._faults.get("test")

    @property
    def failed_check(self) -> FailedCheck | None:
        return self._checks.failed

    def _warn_of_endings(self, turns: list[ModelCall]) -> None:
        """After the verdict, so --strict leaves these alone: the trace itself is whole."""
        for turn in turns:
            model = turn.model or "the model"
            for reason in FILTERED.intersection(turn.finish_reasons):
                self.warn("reply_filtered", f"A reply from {model} was filtered ({reason}).")
            for reason in CUT_SHORT.intersection(turn.finish_reasons):
                cure = "Raise the agent's limit on tokens, or send less."
                self.warn("reply_cut_off", f"A reply from {model} was cut off ({reason}). {cure}")

    def _raised(self, error: BaseException) -> Fault | None:
        if _is_a(error, "Skipped", "Failed", "KeyboardInterrupt"):
            return None
        if isinstance(error, KensaError) and self._faults:
            return None
        chain = [error] if isinstance(error, AssertionError) else list(chain_of(error))
        runs = [
            run
            for run in self.sink.runs
            if any(each is run.error for each in chain) or raised_in_deferred(run, error)
        ]
        if not runs:
            return None if isinstance(error, AssertionError) else provider_fault(error)
        # An agent may raise an error of its own for a failed call, or use no SDK to make it.
        failed = failed_last_call(self._checks.snapshot().totals, runs)
        said = "".join(traceback.format_exception_only(error)).strip()
        if "KensaCase" in said:
            said += "\nThe harness is given the whole case. Pass case.input on to the agent."
        return (
            provider_fault(error)
            or (
                fault_of_span(failed) if failed and not self._marker.allow_provider_errors else None
            )
            or Fault(kind="agent", message=clip(said, _MAX_MESSAGE_CHARS))
        )

    def _refused_edit(self) -> Fault | None:
        """It outranks whatever the agent made of the refusal."""
        error = self.sink.refused_edit
        return Fault(kind="test", code=error.code, message=str(error)) if error else None

    def _swallowed(self) -> Fault | None:
        if self._marker.allow_provider_errors:
            return None
        failed = failed_last_call(self._checks.snapshot().totals, self.sink.runs)
        return swallowed_fault(failed) if failed else None

    def _never_awaited(self, error: BaseException | None) -> Fault | None:
        if not _is_a(error, "Skipped") and any(run.unawaited for run in self.sink.runs):
            return Fault(kind="trace", code="unfinished_run", message=NEVER_AWAITED)
        return None

    def _recheck(self) -> Fault | None:
        """An answer that relied on a whole trace is void if the agent was still at work."""
        if (question := self._checks.relied_on) is None:
            return None
        running = background_work.wait_for(
            self.sink.leftovers, until=lambda: self.sink.spans("late")
        )
        if late := self._checks.snapshot().late:
            return Fault(
                kind="trace", code="late_work", message=f"{question} was read too early. {late}"
            )
        if running:
            self.warn(
                "left_running",
                f"The agent left {running} running, and what it does after the test is not "
                "checked. Have kensa_run wait for it.",
            )
        return None

    def _wait_while_mocked(self) -> None:
        if not self.tools._has_mocks_to_undo:
            return
        if running := background_work.wait_for(self.sink.leftovers, until=lambda: False):
            self.warn(
                "left_running",
                f"The agent left {running} running, which gets the real tools once the test's "
                "mocks are undone. Have kensa_run wait for it, or give each trial its own process.",
            )

    def _vet_pass(self) -> Fault | None:
        if self.takes_case and not self.sink.runs:
            self.warn(
                "agent_not_run",
                "The test passed without running the agent. Call `case.run(kensa_run)`.",
            )
        if any(run.deferred for run in self.sink.unfinished_runs()):
            self.warn("unfinished_run", UNCONSUMED)
        if self.settings.strict and self._warnings:
            message, code = next(iter(self._warnings.items()))
            return Fault(kind="trace", code=code, message=f"--strict: {message}")
        return None


def _is_a(error: BaseException | None, *names: str) -> bool:
    """By name, so that a case can be built without importing pytest."""
    return any(kind.__name__ in names for kind in type(error).__mro__)
