"""Blames an edit: live trials with some edits undone, then the suite with the named ones undone."""

import contextlib
import copy
import dataclasses
import itertools
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from kensa.capture.undoing import reversals_for, reverse
from kensa.core.errors import NothingToRun, UsageError
from kensa.core.files import KENSA_DIR
from kensa.core.text import count, dollars
from kensa.experiments.blame.differences import (
    Agent,
    Undoable,
    routes_in,
)
from kensa.experiments.blame.replies import UNCOUNTED_TO_GIVE_UP, ending
from kensa.experiments.opening import unstored_plan
from kensa.process.git import GitError, git
from kensa.records.blame import Blame, Edit, Effect
from kensa.records.comparison import Tally
from kensa.records.control import Collected, TrialSpec
from kensa.records.edits import UndoEdits
from kensa.records.plan import PlannedCase
from kensa.records.replay import ReplayPolicy
from kensa.records.run import Case, Run, Stop
from kensa.records.trial import CaseId, Trial, TrialId
from kensa.results.edit_search import NOTHING, EditResult, EditSearch, Undone, chance_of_gap
from kensa.results.selection import exact_name
from kensa.results.state import RunState
from kensa.results.verdicts import tally_of
from kensa.runner.experiment import Job, Plan
from kensa.runner.plan import Selection, select
from kensa.store.logs import exchanges_in

_TRIALS_TO_SCREEN = 3
_LEVEL = 0.025
_SHORTEST_CLUE = 16

_Order = tuple[PlannedCase, Undone]
_Work = Generator[list[_Order], list[bool | None], None]
"""Yields trials, and is sent whether each passed. None says nothing of the agent."""


class _GaveUp(Exception):
    pass


@dataclasses.dataclass(kw_only=True)
class EditBlame:
    job: Job
    scratch: Path
    stored: Run
    case: Case
    trial: Trial
    agents: list[Agent]
    edits: list[Undoable]
    found: Blame
    """So far."""
    trials: int
    checks: bool
    say: Callable[[str], None] = lambda _: None
    replay: ReplayPolicy | None = None
    """For what a recording may answer in these live trials. It serves no model's reply."""
    trials_run: list[Trial] = dataclasses.field(default_factory=list)
    stop: Stop | None = None
    _batch: dict[TrialId, bool | None] = dataclasses.field(default_factory=dict)
    _numbers: Iterator[int] = dataclasses.field(default_factory=lambda: itertools.count(1))

    _has_looked: bool = False
    _problem: str = ""

    def __post_init__(self) -> None:
        sentences = self.found.searched == "sentences"
        # Most of what a coding agent is told is its maker's, and not the user's to mend.
        skills = {n for n, each in enumerate(self.edits) if sentences and each.is_of_a_skill}
        self.search = EditSearch(
            len(self.edits), sentences=sentences, trials=self.trials, favoured=skills
        )

    @property
    def likely_trial_usd(self) -> float | None:
        if self.trial.unpriced:
            return None
        judge_usd = max(each.judge_cost_usd or 0.0 for each in [self.trial, *self.case.trials])
        return (self.trial.cost_usd or 0.0) + judge_usd + (self.trial.user_cost_usd or 0.0)

    def select(self, collected: Collected) -> Selection:
        selection = select(collected, self.job.request, self.job.store.root)
        for each in selection.cases:
            is_needed = self.checks or each.case.file == self.case.file
            if each.outcome and each.outcome.status == "error" and is_needed:
                raise UsageError(f"{each.case.file} gave no eval to run: {each.outcome.message}")
        cases = [each for each in selection.cases if each.case.is_eval and not each.outcome]
        if all(each.case.key != self.case.key for each in cases):
            raise NothingToRun(f"{self.case.test} no longer has the case {self.case.id!r}.")
        return dataclasses.replace(selection, cases=cases)

    def open(self, collected: Collected, selection: Selection) -> Plan:
        return unstored_plan(self.job, collected, selection, self.scratch)

    def start(self, plan: Plan) -> Iterable[TrialSpec]:
        self._work = self._search(list(plan.state.cases.values()))
        return self._specs(next(self._work))

    def on_trial(self, spec: TrialSpec, trial: Trial) -> Iterable[TrialSpec]:
        self.trials_run.append(trial)
        self._batch[spec.id] = trial.status == "pass" if tally_of([trial]).trials else None
        if not spec.edits and not self._has_looked and trial.log:
            self._look_at_todays(self.scratch / trial.log)
        return ()

    def on_idle(self) -> Iterable[TrialSpec]:
        try:
            return self._specs(self._work.send(list(self._batch.values())))
        except _GaveUp as reason:
            self.found = replace(self.found, stopped=str(reason))
        except StopIteration:
            pass
        return ()

    def finish(self, state: RunState) -> Blame:
        self.stop = state.header.stop
        return replace(
            self.found,
            trials=len(self.trials_run),
            known_spend_usd=state.spent_usd,
            unread=state.unread,
            stopped=self.stop.message if self.stop else self.found.stopped,
        )

    def _specs(self, orders: list[_Order]) -> list[TrialSpec]:
        specs = [
            TrialSpec(
                id=case.trial_id(next(self._numbers)),
                purpose="probe",
                edits=(self._undoing(undone),) if undone else (),
                replay=self.replay if case.key == self.case.key else None,
            )
            for case, undone in orders
        ]
        self._batch = {spec.id: None for spec in specs}
        return specs

    def _undoing(self, undone: Iterable[int]) -> UndoEdits:
        return UndoEdits(
            agents=[sorted(agent.marks) for agent in self.agents],
            reversals=[each for number in sorted(undone) for each in self.edits[number].reversals],
            ignore=self.job.request.settings.replay_ignore,
        )

    def _search(self, cases: list[PlannedCase]) -> _Work:
        steps, passes = self.search.run(), None
        while True:
            try:
                batch = steps.send(passes)  # type: ignore[arg-type]
            except StopIteration as end:
                result: EditResult = end.value
                break
            passes = yield from self._counted([(self.case, undone) for undone in batch])
            if self._problem:
                raise _GaveUp(self._problem)
        root = self.job.store.root
        self.found = replace(
            self.found,
            outcome=result.outcome,
            edits=[_with_place(self.edits[number], root) for number in sorted(result.edits)],
            effect=_effect(self.case, result.undone, result.as_it_is),
        )
        if self.checks and result.edits:
            yield from self._check(cases, result.edits)

    def _counted(
        self, orders: list[_Order]
    ) -> Generator[list[_Order], list[bool | None], list[bool]]:
        """A trial that says nothing of the agent is ordered again."""
        passes: dict[int, bool] = {}
        for _ in range(UNCOUNTED_TO_GIVE_UP):
            due = [place for place in range(len(orders)) if place not in passes]
            ended = yield [orders[place] for place in due]
            passes |= {
                place: each for place, each in zip(due, ended, strict=True) if each is not None
            }
            if len(passes) == len(orders):
                return [passes[place] for place in range(len(orders))]
            if not any(tally_of([each]).trials for each in self.trials_run):
                break
        last = next(each for each in reversed(self.trials_run) if not tally_of([each]).trials)
        raise _GaveUp(f"Trials say nothing of the agent. {ending(last)}")

    def _check(self, cases: list[PlannedCase], edits: Undone) -> _Work:
        """A case that fares otherwise than in the stored run gets fresh trials both ways."""
        others = [case for case in cases if case.key != self.case.key]
        usd = sum(t.known_spend_usd / len(c.trials) for c in self.stored.cases for t in c.trials)
        spend = dollars(usd * _TRIALS_TO_SCREEN / len(self.stored.every_variant))
        self.say(f"Checking the cure on {count(len(others), 'more case')}, for {spend} or more.")
        stored = {case.key: tally_of(case.trials) for case in self.stored.cases}
        orders = [(case, edits) for case in others for _ in range(_TRIALS_TO_SCREEN)]
        ended = (yield orders) if orders else []
        passes: dict[CaseId, list[bool]] = {case.key: [] for case in others}
        for (case, _), passed in zip(orders, ended, strict=True):
            passes[case.key] += [] if passed is None else [passed]
        moved = [
            case
            for case in others
            if passes[case.key] and not _is_as_before(passes[case.key], stored.get(case.key))
        ]
        orders = [
            (c, undone) for c in moved for _ in range(self.trials) for undone in (edits, NOTHING)
        ]
        ended = (yield orders) if orders else []
        effects = [self.found.effect] if self.found.effect else []
        for number, case in enumerate(moved):
            own_ended = ended[number * 2 * self.trials : (number + 1) * 2 * self.trials]
            sides = ([each for each in own_ended[side::2] if each is not None] for side in (0, 1))
            effects.append(_effect(case, *sides))
        self.found = replace(
            self.found,
            checked=1 + sum(map(bool, passes.values())),
            mends=[each for each in effects if chance_of_gap(each.undone, each.as_it_is) <= _LEVEL],
            breaks=[
                each for each in effects if chance_of_gap(each.as_it_is, each.undone) <= _LEVEL
            ],
        )

    def _look_at_todays(self, log: Path) -> None:
        """An edit that today's code no longer sends would seem not to matter."""
        if not (routes := [route for _, route in routes_in(exchanges_in(log))]):
            return
        self._has_looked, ignore = True, self.job.request.settings.replay_ignore
        for number, undoable in enumerate(self.edits):
            undoing, changes = self._undoing([number]), []
            for route in routes:
                if own := reversals_for(route.body, undoing):
                    reverse(body := copy.deepcopy(route.body), own, ignore)
                    swaps = any(each.kind == "model" and each.name == route.model for each in own)
                    changes.append(swaps or body != route.body)
            if changes and not any(changes) and not undoable.is_of_a_skill:
                self._problem = (
                    f"Today's agent has changed since run {self.stored.run_id}, in "
                    f"{undoable.edit.place}. "
                    "Run `kensa eval` again, and blame that run."
                )
                return


def _is_as_before(passes: list[bool], was: Tally | None) -> bool:
    """It always passed or never did, in the stored run and now."""
    return was is not None and was.trials > 0 and set(passes) == {was.passes / was.trials}


def _effect(case: PlannedCase, undone: Sequence[bool], as_it_is: Sequence[bool]) -> Effect:
    return Effect(case=exact_name(case), undone=list(undone), as_it_is=list(as_it_is))


def _with_place(each: Undoable, root: Path) -> Edit:
    """In source, a sentence may be wrapped or hold a field, so its start and end are tried too."""
    words = each.clue.split()
    sizes = [size for size in (len(words), 8, 5, 3) if 0 < size <= len(words)]
    for clue in (" ".join(part) for size in sizes for part in (words[:size], words[-size:])):
        if len(clue) < _SHORTEST_CLUE and clue != " ".join(words):
            continue
        with contextlib.suppress(GitError):  # No repository, or no such text.
            found = git(root, "grep", "-nIFz", "-e", clue, "--", ".", f":(exclude){KENSA_DIR}")
            places = re.findall(r"^([^\0\n]+)\0(\d+)\0", found.decode(errors="replace"), re.M)
            own = [place for place in places if not place[0].startswith("tests/")] or places
            if len(own) == 1:
                return replace(each.edit, file=own[0][0], line=int(own[0][1]))
    return each.edit
