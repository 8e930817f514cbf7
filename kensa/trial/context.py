"""A trial from the inside: opened before its fixtures, told of each phase, closed after teardown.

It gathers faults and warnings. `trial/outcome.py` says which of them decides the trial.
"""

import contextlib
import inspect
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from kensa.capture.connections import Watch
from kensa.capture.editing import edit_for
from kensa.capture.install import patch_libraries
from kensa.capture.remote import RemoteAgents
from kensa.capture.span_log import Listener
from kensa.capture.trial_sink import TrialSink
from kensa.core.errors import KensaError
from kensa.core.text import clip
from kensa.records.control import EarlierTools, RunValue
from kensa.records.edits import RequestEdit
from kensa.records.events import Scored
from kensa.records.plan import Marker
from kensa.records.replay import ReplayPolicy
from kensa.records.settings import Settings
from kensa.records.trial import Evidence, Fault, Judgement, Step
from kensa.records.work import Work
from kensa.replay.policy import WATCH_THE_TOOL, Replay, Responder
from kensa.traces.calls import CUT_SHORT, FILTERED, ModelCall
from kensa.trial import background_work
from kensa.trial.background_work import forget_followed, raised_in_deferred
from kensa.trial.checks import CheckLog
from kensa.trial.evidence import gather
from kensa.trial.holes import NEVER_AWAITED, UNCONSUMED, TraceSnapshot
from kensa.trial.lost_attempts import misled_fault, unrepeated_faults
from kensa.trial.mocking.recorded import RecordedTools
from kensa.trial.mocking.tools import KensaTools
from kensa.trial.outcome import Outcome, decide
from kensa.trial.provider_faults import (
    failed_last_call,
    fault_of_span,
    never_answered,
    provider_fault,
    swallowed_fault,
)
from kensa.trial.stand_in import StandIn
from kensa.trial.tool_sources import ToolSources
from kensa.trial.trace import KensaTrace
from kensa.trial.variant import HostVariant, VariantTrial
from kensa.trial.work import WorkLog
from kensa.wire.failures import chain_of

__all__ = ["TrialContext", "current_trial", "provider_fault"]

_MAX_WARNINGS = 20
_MAX_MESSAGE_CHARS = 4000
_NOT_RUN = "The test passed without running the agent. Call `case.run(kensa_run)`."

_current: "TrialContext | None" = None


def current_trial() -> "TrialContext | None":
    return _current


class TrialContext:
    def __init__(
        self,
        settings: Settings,
        marker: Marker,
        *,
        listener: Listener | None = None,
        replay: Responder | None = None,
        policy: ReplayPolicy | None = None,
        stand_in: StandIn | None = None,
        variant: HostVariant | None = None,
        edits: Sequence[RequestEdit] = (),
        earlier_tools: Sequence[EarlierTools] = (),
        lost_attempts: Sequence[Sequence[Step]] = (),
        run_values: Mapping[str, RunValue] | None = None,
        ends_process: bool = False,
        watch: Watch | None = None,
    ) -> None:
        """With no `run_values`, run fixtures run where they are asked for."""
        global _current
        patch_libraries()
        self.settings = settings
        self.policy = policy
        self.takes_case = False
        self.asks_for_agent = False
        """Whether the test asks for `kensa_run` or `kensa_trace`."""
        self._is_over = False
        self.stand_in = stand_in
        self.run_values = run_values
        self.scores: dict[str, bool | float] = {}
        self.closing = contextlib.ExitStack()
        """What a harness keeps open for the whole trial."""
        self._marker = marker
        self._listener = listener
        self._faults: dict[tuple[str, str | None], Fault] = {}
        self._agent_failed = self._skipped = False
        self._reviewed = (0, 0, 0)
        """How many answers, runs of the agent and judgements the last review covered."""
        self._warnings: dict[str, str] = {}
        """The code of each message."""
        self._judgements: list[Judgement] = []
        self.sink = TrialSink(
            listener,
            stand_in or replay,
            self.add_fault,
            gateway=settings.gateway if marker.gateway is None else marker.gateway,
            model_hosts=settings.model_hosts,
            remote=RemoteAgents(settings) if settings.remote_agents else None,
            watch=watch,
            has_no_reply=isinstance(replay, Replay) and replay.is_empty and not marker.trust_trace,
        )
        sources = ToolSources(settings, earlier_tools)
        self.checks = CheckLog(
            self.sink, settings, marker, sources, add_fault=self.add_fault, warn=self.warn
        )
        self._lost_attempts = lost_attempts
        self.root = Path.cwd()
        self.eval_files: list[Path] = []
        """The test's own file and its case files, which no workspace gets."""
        self.varied_files = variant and variant.files
        self.varied_variables = variant.variant.env if variant else {}
        self.work = WorkLog(self.sink)
        self.trace = KensaTrace(self.checks, self.work)
        self.tools = KensaTools(self.sink, sources, self.add_fault, keep_mocks=ends_process)
        if self.stand_in:
            self.stand_in.tools, self.stand_in.work = self.tools, self.work
        self._variant = variant and VariantTrial(variant, self.sink, marker)
        self.sink.request_edits += map(edit_for, edits)
        _current = self

    def prepare_run(self) -> None:
        """Before each call of the harness."""
        __tracebackhide__ = True
        if self.policy and self.policy.answers_tools and not self.sink.ownership.runs:
            ignored = self.settings.replay_ignore
            recorded = RecordedTools(self.policy, ignored, self.sink.owner, self.tools._report)
            self.tools._answer_from(recorded)
        if self.work.workspace:
            self.work.workspace.begin_turn()
        if not self.stand_in:
            self.checks.tripwires.lay()
            if not self._marker.trust_trace:
                self.checks.caught.start()

    def add_judgement(self, judgement: Judgement) -> None:
        self._judgements.append(judgement)

    def add_score(self, name: str, value: bool | float) -> None:
        self.scores[name] = value
        if self._listener:
            self._listener.record(Scored(name=name, value=value))

    def add_fault(self, fault: Fault) -> None:
        """Make the trial an error, even if the test goes on to pass."""
        self._faults.setdefault((fault.kind, fault.code), fault)

    def warn(self, code: str, message: str) -> None:
        if len(self._warnings) < _MAX_WARNINGS:
            self._warnings[clip(message, _MAX_MESSAGE_CHARS)] = code

    def outcome_of(self, error: BaseException | None) -> Outcome:
        """Of a phase that raised this. An error of the test's own comes with no fault."""
        if error is None:
            return Outcome("pass")
        if _is_a(error, "Skipped", "XFailed"):
            self._skipped = True
            return Outcome("skip")
        if fault := self._raised(error):
            self._agent_failed = True
            return Outcome.of(fault, error)
        if not _is_a(error, "AssertionError", "Failed"):
            return Outcome("error", error=error)
        check, is_proven = self.checks.explain(error)
        if self.checks.found_failed_call and (self._lost_attempts or self._swallowed()):
            is_proven = False  # The provider or the retry may be why that tool failed.
        return Outcome("fail", error=error, check=check, is_proven=is_proven)

    def compared(self, operator: str, left: object, right: object) -> None:
        """An `assert` with this comparison in it is about to fail."""
        self.checks.comparison = (operator, left, right)

    def provider_failed(self, error: BaseException | None) -> bool:
        """Whether the agent raised a model API's failure, or swallowed one."""
        fault = (self._raised(error) if error else None) or self._swallowed()
        return fault is not None and fault.kind == "provider"

    def end_test(self, error: BaseException | None, *, checks_follow: bool = False) -> None:
        """`checks_follow` if a fixture holds the trace, and so may check it in its teardown."""
        if self.stand_in:
            self.stand_in.test_raised(error)
        is_verdict = error is None or _is_a(error, "AssertionError", "Failed")
        if is_verdict and self.checks.relied_on:
            self._recheck(self.checks.relied_on)
        elif is_verdict and checks_follow:  # Now, while the agent's event loop is still open.
            self._wait_for_late_work()
        self._review()
        self._is_over = not checks_follow
        if error is None:
            self._warn_if_unfinished()

    def end_teardown(self) -> bool:
        """Returns whether a fixture's teardown relied on the trace, or asked the judge."""
        self._is_over = True
        answers, runs, judgements = self._reviewed
        has_checked = self.checks.reliances > answers or len(self._judgements) > judgements
        if self.checks.relied_on and self.checks.reliances > answers:
            self._recheck(self.checks.relied_on)
        if len(self.sink.ownership.runs) > runs:
            self._review()
        return has_checked

    def decide(self, phases: Sequence[Outcome]) -> Outcome:
        """As things stand. It is final once `end_teardown` has been called."""
        self.sink.catch_up()
        faults = [*self._faults.values(), *self.tools._faults_in_children()]
        if not (self._skipped or self._agent_failed) and (swallowed := self._swallowed()):
            faults.append(swallowed)
        if not self._skipped and any(run.unawaited for run in self.sink.ownership.runs):
            faults.append(Fault(kind="trace", code="unfinished_run", message=NEVER_AWAITED))
        idle = list(self._what_did_nothing()) if self._is_over and not self.stand_in else []
        outcome = decide(phases, faults, self._warnings if self.settings.strict else {}, idle)
        misled = misled_fault(outcome, self._lost_attempts, self.checks)
        return Outcome.of(misled, outcome.error) if misled else outcome

    def close(self) -> Evidence:
        global _current
        self.checks.caught.stop()
        try:
            snapshot = self.checks.snapshot()
            evidence = gather(snapshot, self.sink, self.settings, only_spend=bool(self.stand_in))
            use = self._variant.use(snapshot) if self._variant and not self.stand_in else None
            work = self.work.summary(snapshot)
            self._score_skills(snapshot, work)
            self._warn_of_endings(snapshot.totals.calls.turns)
        finally:
            for run in self.sink.ownership.runs:
                for unawaited in filter(inspect.iscoroutine, run.unawaited):
                    unawaited.close()
            forget_followed()
            self.closing.close()
            self.tools._undo()
            self.checks.tripwires.close()
            self.sink.close()
            _current = None
        return msgspec.structs.replace(
            evidence,
            first_request=self._variant and self._variant.first_request(self.settings),
            variant_use=use,
            work=work,
            judgements=self._judgements,
            scores=self.scores,
            warnings=list(self._warnings),
            warning_codes=list(self._warnings.values()),
        )

    def _score_skills(self, snapshot: TraceSnapshot, work: Work | None) -> None:
        """So that every report says how often each was used."""
        is_known = snapshot.totals.saw_model and not snapshot.why_unknown("turns")
        for name in self.work.added_skills if work else ():
            if (is_used := bool(work and name in work.skills)) or is_known:
                self.add_score(f"used {name}", is_used)
            if not is_used and (problem := self.work.skill_problems.get(name)):
                self.warn("bad_skill", f"The skill was not used, and {problem}. Mend that file.")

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
            for run in self.sink.ownership.runs
            if any(each is run.error for each in chain) or raised_in_deferred(run, error)
        ]
        if not runs:
            return None if isinstance(error, AssertionError) else provider_fault(error)
        # An agent may raise an error of its own for a failed call, or use no SDK to make it.
        failed = failed_last_call(self.checks.snapshot().totals, runs)
        said = "".join(traceback.format_exception_only(error)).strip()
        if "KensaCase" in said:
            said += "\nThe harness is given the whole case. Pass case.input on to the agent."
        if (
            self.policy
            and self.policy.answers_tools
            and _is_a(error, "TypeError", "AttributeError")
        ):
            said += WATCH_THE_TOOL
        return (
            provider_fault(error, failed)
            or (
                fault_of_span(failed) if failed and not self._marker.allow_provider_errors else None
            )
            or Fault(kind="agent", message=clip(said, _MAX_MESSAGE_CHARS))
        )

    def _swallowed(self) -> Fault | None:
        if self._marker.allow_provider_errors:
            return None
        totals = self.checks.snapshot().totals
        failed = failed_last_call(totals, self.sink.ownership.runs)
        failed = failed or never_answered(totals, self.sink.log.sent)
        return swallowed_fault(failed) if failed else None

    def _review(self) -> None:
        self._reviewed = (
            self.checks.reliances,
            len(self.sink.ownership.runs),
            len(self._judgements),
        )
        self._wait_while_mocked()
        snapshot = self.checks.snapshot()
        self.tools._review(snapshot.totals)
        variant = None if self.stand_in else self._variant  # A stand-in sends and reads nothing.
        if variant and (fault := variant.review(snapshot, self.warn)):
            self.add_fault(fault)

    def _wait_for_late_work(self) -> str | None:
        return background_work.wait_for(
            self.sink.leftovers, until=lambda: self.sink.log.spans("late")
        )

    def _recheck(self, question: str) -> None:
        """An answer that relied on a whole trace is void if the agent was still at work."""
        running = self._wait_for_late_work()
        snapshot = self.checks.snapshot()
        if late := snapshot.late or self.work.late_command(snapshot):
            message = f"{question} was read too early. {late}"
            self.add_fault(Fault(kind="trace", code="late_work", message=message))
        elif busy := self._still_to_act():
            self.checks.doubt(
                "late_work",
                f"{question} was read too early. The agent left {busy} at work. Have kensa_run "
                "wait for it. If it calls no tool or model, mark the test trust_trace=True.",
            )
        elif running:
            self.warn(
                "left_running",
                f"The agent left {running} running, and what it does after the test is not "
                "checked. Have kensa_run wait for it.",
            )

    def _still_to_act(self) -> str | None:
        return None if self.checks.is_trusted else background_work.still_to_act(self.sink.leftovers)

    def _wait_while_mocked(self) -> None:
        if not self.tools._has_mocks_to_undo:
            return
        if running := background_work.wait_for(self.sink.leftovers, until=lambda: False):
            self.warn(
                "left_running",
                f"The agent left {running} running. Once the test is over, its calls of the mocked "
                "tools raise. Have kensa_run wait for it, or give each trial its own process.",
            )

    def _warn_if_unfinished(self) -> None:
        """Of what may have done nothing. `_what_did_nothing` has what surely did."""
        if self.takes_case and not (self.sink.ownership.runs or self._left_agent_alone):
            self.warn("agent_not_run", _NOT_RUN)
        if any(run.unobservable for run in self.sink.ownership.unfinished_runs()):
            self.warn("unfinished_run", UNCONSUMED)

    @property
    def _left_agent_alone(self) -> bool:
        return self.asks_for_agent and not (self.sink.ownership.runs or self.sink.tests_own_calls)

    def _what_did_nothing(self) -> Iterator[Fault]:
        if self._left_agent_alone:
            yield Fault(kind="trace", code="agent_not_run", message=_NOT_RUN)
        unfinished = self.sink.ownership.unfinished_runs()
        if any(run.deferred and not run.unobservable for run in unfinished):
            yield Fault(kind="trace", code="unfinished_run", message=UNCONSUMED)
        yield from self.checks.unfounded
        yield from self.tools._idle()
        yield from unrepeated_faults(self._lost_attempts, self.checks)


def _is_a(error: BaseException | None, *names: str) -> bool:
    """By name, so that a case can be built without importing pytest."""
    return any(kind.__name__ in names for kind in type(error).__mro__)
