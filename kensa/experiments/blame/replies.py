"""Blames a reply: one free replay to check the recording, then the search's batches."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from kensa.core.errors import NothingToRun, UsageError
from kensa.experiments.blame.brief import in_brief
from kensa.experiments.opening import recording_of, unstored_plan
from kensa.experiments.stored_requests import request_to_rerun
from kensa.records.blame import Blame, Point
from kensa.records.control import Collected, TrialSpec
from kensa.records.replay import Miss, ReplayPolicy
from kensa.records.run import Case, Run, Stop
from kensa.records.settings import Settings
from kensa.records.trial import Trial
from kensa.replay.matcher import explained
from kensa.replay.recording import agent_replies, is_stored_by_provider, read_recording
from kensa.reports.wording import doubt
from kensa.results.blame_search import Batch, Search, SearchResult
from kensa.results.state import RunState
from kensa.results.verdicts import counts_as_failed, tally_of
from kensa.runner.experiment import Job, Plan
from kensa.runner.plan import Selection, select
from kensa.store.store import Store
from kensa.wire.shapes import Reply

# Fewer may be bad luck, such as one timeout at the provider.
UNCOUNTED_TO_GIVE_UP = 3
_RECORD_AGAIN = "Record again with `kensa eval`, and blame that run."


@dataclasses.dataclass(kw_only=True)
class ReplyBlame:
    job: Job
    scratch: Path
    run_id: str
    case: Case
    trial: Trial
    recording: ReplayPolicy
    replies: list[Reply]
    search: Search
    on_batch: Callable[[Batch], None] = lambda _: None
    _kept: dict[int, int] = dataclasses.field(default_factory=dict)
    """By the index of each trial of the search. The check has the failed trial's own index."""
    _finding: SearchResult | None = None
    _problem: str | None = None
    _checked: Trial | None = None
    trials_run: list[Trial] = dataclasses.field(default_factory=list)
    stop: Stop | None = None

    @property
    def likely_trial_usd(self) -> float | None:
        """Reply n is paid for by the n points that do not keep it. Later replies cost more."""
        trial, points = self.trial, len(self.replies) + 1
        costs = [step.cost_usd or 0.0 for step in trial.steps if step.kind == "model"]
        if trial.unpriced:
            return None
        if len(costs) == len(self.replies):
            agent_usd = sum(n * cost for n, cost in enumerate(costs, 1)) / points
        else:
            agent_usd = (trial.cost_usd or sum(costs)) / 2
        # A trial that failed a free check never reached the judge, which one that recovers will.
        judge_usd = max(each.judge_cost_usd or 0.0 for each in [trial, *self.case.trials])
        return agent_usd + judge_usd + (trial.user_cost_usd or 0.0) / 2

    def select(self, collected: Collected) -> Selection:
        selection = select(collected, self.job.request, self.job.store.root)
        for each in selection.cases:
            if each.outcome and each.case.file == self.case.file:
                raise UsageError(f"{each.case.file} gave no eval to run: {each.outcome.message}")
        if not (cases := [each for each in selection.cases if each.case.key == self.case.key]):
            raise NothingToRun(f"{self.case.test} no longer has the case {self.case.id!r}.")
        case = replace(cases[0].case, configured_trials=1)
        alone = replace(cases[0], case=case, indices=[self.trial.index])
        return dataclasses.replace(selection, cases=[alone])

    def open(self, collected: Collected, selection: Selection) -> Plan:
        return unstored_plan(self.job, collected, selection, self.scratch)

    def start(self, plan: Plan) -> Iterable[TrialSpec]:
        return [self._probe(self.trial.index, replace(self.recording, exact=True))]

    def on_trial(self, spec: TrialSpec, trial: Trial) -> Iterable[TrialSpec]:
        if spec.id.index in self._kept:
            self.trials_run.append(trial)
        else:
            self._checked = trial
        return ()

    def on_idle(self) -> Iterable[TrialSpec]:
        if not self._checked or (step := self._next(self._checked)) is None:
            return ()
        self.on_batch(step)
        first = max(self._kept, default=self.trial.index) + 1
        indices = range(first, first + step.trials)
        self._kept |= dict.fromkeys(indices, step.kept)
        return [self._probe(n, replace(self.recording, keep=step.kept)) for n in indices]

    def _probe(self, index: int, replay: ReplayPolicy) -> TrialSpec:
        return TrialSpec(id=self.case.trial_id(index), purpose="probe", replay=replay)

    def finish(self, state: RunState) -> Blame:
        """Raises if the search could not begin."""
        self.stop = state.header.stop
        if self._problem and not self._kept:
            spend = doubt(state.unread) if state.unread else "Nothing was spent."
            raise UsageError(f"{self._problem}\n{spend}")
        points = self._points()
        tallies = {kept: tally_of(trials) for kept, trials in points.items()}
        finding = self._finding or SearchResult("more_trials")
        tool = said = None
        if finding.reply:
            passing = [each for each in points[finding.reply - 1] if each.status == "pass"]
            tool, said = in_brief(self.replies[finding.reply - 1].parts, passing)
        return Blame(
            case=self.case.id,
            trial=self.trial.index,
            reply=finding.reply,
            tool=tool,
            points=[Point(kept=n, passes=t.passes, trials=t.trials) for n, t in tallies.items()],
            outcome=finding.outcome,
            said=said,
            run_id=self.run_id,
            replies=len(self.replies),
            statuses={
                kept: ["fail" if counts_as_failed(each) else each.status for each in trials]
                for kept, trials in points.items()
            },
            trials=len(self.trials_run),
            known_spend_usd=state.spent_usd,
            unread=state.unread,
            stopped=self.stop.message if self.stop else self._problem,
        )

    def _next(self, checked: Trial) -> Batch | None:
        self._problem = _failed_check(checked) or _obstacle(self.trials_run)
        if self._problem:
            return None
        if checked.status == "pass" and not self._kept:
            # The replies may not be to blame at all, and keeping them all costs least.
            return Batch(len(self.replies), self.search.trials)
        tallies = {kept: tally_of(trials) for kept, trials in self._points().items()}
        if isinstance(step := self.search.next(tallies, len(self._kept)), Batch):
            return step
        self._finding = step
        return None

    def _points(self) -> dict[int, list[Trial]]:
        points = defaultdict(list)
        for trial in sorted(self.trials_run, key=lambda each: each.index):
            points[self._kept[trial.index]].append(trial)
        return dict(sorted(points.items()))


def new_blame(
    store: Store, stored: Run, case: Case, trial: Trial, now: Settings, trials: int, scratch: Path
) -> ReplyBlame:
    """Refuses, by name, a trial that cannot go on from its recording."""
    request = request_to_rerun(store, stored, now, variants=[case.variant], offline=False)
    if request.settings.remote_agents:
        raise UsageError("kensa blame cannot serve a remote agent: its model calls are its own.")
    policy = recording_of(store, stored, trial, now)
    recording = read_recording(policy) if trial.log else []
    if not (replies := [reply for _, reply in agent_replies(recording)]):
        raise UsageError(
            f"Trial {trial.index} has no recorded model reply to blame. If the agent runs in a "
            "child process, record it with `kensa eval --gateway`."
        )
    if any(is_stored_by_provider(each.request) for each in recording if each.actor != "judge"):
        raise UsageError(
            "kensa blame cannot go on from a conversation that the provider stores "
            "(such as by previous_response_id). Have the agent send the whole conversation, and "
            "record again."
        )
    if now.max_cost_usd is not None and trial.unpriced:
        raise UsageError(f"--max-cost cannot cap what it cannot count: {trial.unpriced[0]}")
    request = replace(request, settings=replace(request.settings, trials=1), only=[case.eval_key])
    return ReplyBlame(
        job=Job(store=store, request=request),
        scratch=scratch,
        run_id=stored.run_id,
        case=case,
        trial=trial,
        recording=policy,
        replies=replies,
        search=Search(len(replies), trials),
    )


def _failed_check(checked: Trial) -> str | None:
    """The judge will be live, and so will a request that the recording ended before."""
    miss = checked.miss
    if miss and miss.code != "unasked":
        goes_live = miss.actor == "judge" or miss.code == "not_recorded"
        return None if goes_live else _mismatch(miss)
    if not tally_of([checked]).trials:
        return f"The trial cannot be run again as it is. {ending(checked)}"
    if miss:
        ended = f"Today's agent ends before request {miss.request} of the recording."
        return f"{ended} {_RECORD_AGAIN}\n{ending(checked)}"
    return None


def _obstacle(trials: Sequence[Trial]) -> str | None:
    """What makes further trials a waste."""
    if miss := next((each.miss for each in trials if each.miss), None):
        return _mismatch(miss)
    latest = sorted(trials, key=lambda each: each.index, reverse=True)
    uncounted = list(itertools.takewhile(lambda each: not tally_of([each]).trials, latest))
    if len(uncounted) < UNCOUNTED_TO_GIVE_UP:
        return None
    return f"The last {len(uncounted)} trials say nothing of the agent. {ending(uncounted[0])}"


def ending(trial: Trial) -> str:
    how = f"{trial.error_kind} error" if trial.error_kind else trial.status
    return f"Outcome: {how}" + (f": {trial.message}" if trial.message else ".")


def _mismatch(miss: Miss) -> str:
    if miss.code != "differs":
        return explained(miss, "its model")
    title = f"Request {miss.request} by {miss.whose} no longer matches the recording:"
    cure = miss.cure if miss.patterns else f"{_RECORD_AGAIN} If it always varies, use --ignore."
    return "\n".join([title, *miss.lines, cure])
