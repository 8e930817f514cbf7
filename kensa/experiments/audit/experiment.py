"""The run of an audit, in rounds: unbroken stand-ins, their mutants, then any to pay for."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from kensa.core.errors import NothingToRun, UsageError
from kensa.core.secrets import MASK
from kensa.core.text import clip
from kensa.experiments.audit.mutants import MAX_MUTANTS, Candidate, Mutation
from kensa.experiments.audit.stored_trial import StoredTrial
from kensa.experiments.audit.suggestions import suggestion_for
from kensa.experiments.opening import unstored_plan
from kensa.records.audit import Audit, AuditedCase, Mutant, Outcome, Unaudited
from kensa.records.control import Collected, TrialSpec
from kensa.records.plan import PlannedCase
from kensa.records.replay import ReplayPolicy
from kensa.records.run import Case, Run
from kensa.records.script import REPORT, Script, StandInResult
from kensa.records.trial import CaseId, Trial, TrialId
from kensa.reports.failures import gist
from kensa.results.state import RunState
from kensa.runner.experiment import Job, Plan
from kensa.runner.plan import Selection, select

# These say nothing of whether the test's checks would notice.
_INCONCLUSIVE = ("setup", "collection", "crash", "provider", "trace")
_SHARED_STATE = (
    "The unbroken stand-in passed, and then failed beside the mutants, so they prove nothing. "
    "Give each trial a database of its own. It ended with: "
)


@dataclass
class Subject:
    recorded: StoredTrial
    mutations: list[Mutation]
    untried: list[Candidate]
    unbroken: Trial | None = None
    trials: list[Trial] = field(default_factory=list)
    """Those after the unbroken one."""
    ordered: dict[int, int] = field(default_factory=dict)
    """For each further trial, the place of its mutation."""
    paid: set[int] = field(default_factory=set)
    control: int | None = None
    """The trial that plays it unbroken again, after its mutants have run the tools."""

    @property
    def passed(self) -> bool:
        return self.unbroken is not None and self.unbroken.status == "pass"


@dataclass(kw_only=True)
class Auditing:
    job: Job
    stored: Run
    subjects: dict[CaseId, Subject]
    unaudited: list[Unaudited]
    pays: bool
    run_tools: bool
    planned: int = 0
    """How many trials there are likely to be."""
    _selected: dict[CaseId, Subject] = field(default_factory=dict)
    _is_paying: bool = False

    def select(self, collected: Collected) -> Selection:
        selection = select(collected, self.job.request, self.job.store.root)
        for each in selection.cases:
            if each.outcome and each.outcome.status == "error":
                raise UsageError(f"{each.case.file} cannot be collected: {each.outcome.message}")
        today = {key for each in selection.cases for key in (each.case.key, each.case.eval_key)}
        self._selected = {key: each for key, each in self.subjects.items() if key in today}
        gone = [key for key in self.subjects if key not in today and not self.job.request.keyword]
        self.unaudited = [
            *(each for each in self.unaudited if each.key in today),
            *(unaudited_for(key, "It is no longer in the suite.") for key in gone),
        ]
        if not self._selected:
            why = f" {self.unaudited[0].id}: {self.unaudited[0].reason}" if self.unaudited else ""
            raise NothingToRun(f"Run {self.stored.run_id} has no selected eval to audit.{why}")
        self.planned = sum(1 + len(each.mutations) for each in self._selected.values())
        cases = [
            replace(each, case=replace(each.case, configured_trials=1), indices=[1])
            for each in selection.cases
            if each.case.key in self._selected
        ]
        return dataclasses.replace(selection, cases=cases)

    def tools_to_run(self) -> tuple[list[str], list[str]]:
        """Those that will get arguments which the agent never gave them, and the others."""
        subjects = self._selected.values()
        aims = {(m.kind, m.tool) for each in subjects for m in each.mutations}
        aims |= {(m.kind, m.tool) for each in subjects for m in each.untried}
        altered = {tool for kind, tool in aims if tool and kind in ("change_argument", "add_call")}
        calls = (call for subject in self._selected.values() for call in subject.recorded.calls)
        return sorted(altered), sorted({call.name for call in calls} - altered)

    def open(self, collected: Collected, selection: Selection) -> Plan:
        return unstored_plan(self.job, collected, selection, None)

    def start(self, plan: Plan) -> Iterable[TrialSpec]:
        self._state = plan.state
        self._stages = iter((self._chosen, self._second_chance, self._unjudged))
        return self._specs(case.trial_id(1) for case in plan.state.cases.values())

    def on_trial(self, spec: TrialSpec, trial: Trial) -> Iterable[TrialSpec]:
        subject = self.subjects[spec.id.key]
        if spec.id.index == 1:
            subject.unbroken = trial
        else:
            subject.trials.append(trial)
        return ()

    def on_idle(self) -> Iterable[TrialSpec]:
        further: list[TrialId] = []
        while not further and (stage := next(self._stages, None)):
            self._is_paying = stage == self._unjudged
            chosen = {key: stage(subject) for key, subject in self._selected.items()}
            for key, subject in self._selected.items():
                first = max(subject.control or 1, *subject.ordered, 1) + 1
                added = dict(enumerate(chosen[key], first))
                subject.ordered |= added
                subject.paid.update(added if self._is_paying else ())
                indices = [*added]
                if self.run_tools and subject.passed and not subject.control:
                    subject.control = first + len(added)
                    indices.append(subject.control)
                further += map(self._state.cases[key].trial_id, indices)
        self.planned = self._state.finished + len(further)
        return self._specs(further)

    def _chosen(self, subject: Subject) -> Sequence[int]:
        return range(len(subject.mutations) if subject.passed else 1)

    def _second_chance(self, subject: Subject) -> Sequence[int]:
        """Before an eval is said to catch nothing, it meets what its test caught in other cases."""
        outcomes = {outcome for outcome, _ in self._outcomes(subject).values()}
        if not (subject.passed and subject.untried) or "caught" in outcomes:
            return ()
        caught = Counter(
            (mutation.kind, mutation.tool, mutation.argument)
            for other in self._selected.values()
            if other.recorded.test == subject.recorded.test
            for place, (outcome, _) in self._outcomes(other).items()
            if outcome == "caught" and (mutation := other.mutations[place])
        )
        ranked, first = (
            sorted(subject.untried, key=lambda e: -caught[e.aim]),
            len(subject.mutations),
        )
        subject.mutations += [each.make() for each in ranked[:MAX_MUTANTS]]
        subject.untried = ranked[MAX_MUTANTS:]
        return range(first, len(subject.mutations))

    def _unjudged(self, subject: Subject) -> Sequence[int]:
        tried = self._outcomes(subject) if self.pays else {}
        return [place for place, (outcome, _) in tried.items() if outcome == "unjudged"]

    def _specs(self, trials: Iterable[TrialId]) -> list[TrialSpec]:
        """Round by round, so that a cap on spend leaves no case without a judgement."""
        cases = self._state.cases
        ordered = sorted(trials, key=lambda each: (cases[each.key].marker.serial, each.index))
        return [self._spec(trial) for trial in ordered]

    def _spec(self, trial: TrialId) -> TrialSpec:
        subject, index = self.subjects[trial.key], trial.index
        recorded, is_mutant = subject.recorded, index in subject.ordered
        agent_turns = (
            subject.mutations[subject.ordered[index]].agent_turns
            if is_mutant
            else recorded.agent_turns
        )
        script = Script(
            turns=recorded.turns(agent_turns, run_tools=self.run_tools),
            judgements=recorded.trial.judgements,
            judged=_played(subject.unbroken).judged if is_mutant else None,
            pays=index in subject.paid,
        )
        return TrialSpec(
            id=trial, purpose="mutant", replay=ReplayPolicy(log=recorded.log), script=script
        )

    def finish(self, state: RunState) -> Audit:
        run = self.job.store.build(state, None)
        cases, unaudited = [], list(self.unaudited)
        for case in run.cases:
            subject = self.subjects[case.key]
            places = self._outcomes(subject)
            if not places or len(places) < len(set(subject.ordered.values())):
                unaudited.append(unaudited_for(case.key, "The audit stopped before it was done."))
            elif not subject.unbroken or subject.unbroken.status == "skip":
                unaudited.append(unaudited_for(case.key, "It is skipped now."))
            else:
                cases.append(self._audited(case, subject, subject.unbroken))
        is_weak = any(each.catches_nothing for each in cases)
        # A spent cap leaves mutants unjudged, which is an outcome like any other.
        is_cut_short = run.stop and (run.stop.reason != "budget" or not self._is_paying)
        return Audit(
            run_id=self.stored.run_id,
            exit_code=run.exit_code if is_cut_short else int(is_weak),
            cases=cases,
            unaudited=unaudited,
            known_spend_usd=state.spent_usd,
            # Otherwise none of the agent's code ran, and a fixture's connection is the test's.
            unread=state.unread if self.run_tools else None,
            warnings=run.warnings,
            stop=run.stop,
        )

    def _audited(self, case: Case, subject: Subject, unbroken: Trial) -> AuditedCase:
        played = _played(unbroken)
        mutants, notes = [], list(played.notes)
        tried = self._outcomes(subject)
        for each in subject.trials:
            if each.index == subject.control and each.status != "pass":
                tried, notes = {}, [*notes, _SHARED_STATE + _ending(each)]
        for place, (outcome, trial) in tried.items():
            mutation, suggestion = subject.mutations[place], None
            if outcome is None:
                notes.append(f"A {mutation.kind} mutant could not be tried: {_ending(trial)}")
                continue
            if outcome == "unjudged" and trial.error_kind in ("judge", "replay"):
                notes.append(gist(trial))
            if outcome != "caught" and mutation.check and mutation.check.holds_on(played.shown):
                only_for = None if self._holds_for_all(case, mutation) else case.id
                suggestion = suggestion_for(mutation.check, played.shape, only_for=only_for)
            mutants.append(
                Mutant(
                    kind=mutation.kind,
                    tool=mutation.tool,
                    argument=mutation.argument,
                    outcome=outcome,
                    change=mutation.change,
                    suggestion=suggestion,
                )
            )
        return AuditedCase(
            id=case.id,
            test=case.test,
            params=case.params,
            place=played.shape.row or f"{case.file}:{case.line}",
            trial=subject.recorded.trial.index,
            mutants=mutants,
            untried=len(subject.untried) if subject.passed else 0,
            limited=None if unbroken.status == "pass" else self._why_limited(unbroken, subject),
            notes=list(dict.fromkeys(notes)),
        )

    def _outcomes(self, subject: Subject) -> dict[int, tuple[Outcome | None, Trial]]:
        """By the place of each mutation. A trial that was paid for replaces the free one."""
        ordered = sorted(
            (t for t in subject.trials if t.index != subject.control), key=lambda t: t.index
        )
        return {subject.ordered[t.index]: (self._outcome(subject, t), t) for t in ordered}

    def _outcome(self, subject: Subject, trial: Trial) -> Outcome | None:
        if _is_inconclusive(trial, subject.unbroken):
            return "unjudged" if trial.index in subject.paid else None
        if trial.error_kind in ("judge", "replay"):
            return "unjudged"
        if trial.status in ("fail", "error"):
            # What failed the unbroken one too may be the guess at a judgement.
            is_limited = subject.unbroken and subject.unbroken.status != "pass"
            return "unjudged" if is_limited and _played(trial).guessed else "caught"
        before = subject.unbroken.scores if subject.unbroken else {}
        for name, least in self.job.request.settings.min_scores.items():
            if trial.scores.get(name, least) < least <= before.get(name, float("-inf")):
                return "caught"
        return "unjudged" if _played(trial).presumed else "survived"

    def _holds_for_all(self, case: PlannedCase, mutation: Mutation) -> bool:
        """Whether every other case of the test calls for the same line, and so passes it."""
        others = {each.eval_key for each in self.stored.cases if each.test == case.test}
        return others <= {
            key.under(None)
            for key, subject in self.subjects.items()
            if key.test == case.test and any(m.check == mutation.check for m in subject.mutations)
        }

    def _why_limited(self, unbroken: Trial, subject: Subject) -> str:
        if name := _played(unbroken).unstored:
            return (
                f"The answer cannot be rebuilt from what was stored: the test uses its {name}. "
                "Have kensa_run return text, JSON data, a dataclass or a pydantic model."
            )
        said = f"The unbroken stand-in did not pass: {_ending(unbroken)}"
        if _played(unbroken).slipped:
            return said
        if _played(unbroken).guessed:
            return f"{said} One of its judgements was never recorded. Run `kensa eval` again."
        if MASK in str([agent_turn.answer for agent_turn in subject.recorded.agent_turns]):
            return f"{said} A secret in its answer was masked when it was stored."
        work = subject.recorded.trial.work
        if lost := [each.path for each in (work and work.changes) or () if not each.is_whole]:
            return f"{said} Its change to {lost[0]} is binary, or was cut or masked when stored."
        if self.run_tools or not subject.recorded.calls or unbroken.error_kind in _INCONCLUSIVE:
            return said
        return f"{said} If the test reads what the tools changed, pass --run-tools."


def _is_inconclusive(trial: Trial, unbroken: Trial | None) -> bool:
    if trial.error_kind == "test":  # It may have tripped over a part that was not stored.
        before, played = _played(unbroken), _played(trial)
        if unbroken and unbroken.status != "pass":
            return bool(before.unstored or played.unstored or played.slipped)
        return bool(played.unstored and not before.unstored)
    if trial.error_kind in ("teardown", "replay"):  # It may, whatever the stand-in does.
        return bool(unbroken and unbroken.error_kind == trial.error_kind)
    return trial.error_kind in _INCONCLUSIVE


def _played(trial: Trial | None) -> StandInResult:
    return msgspec.convert(trial.properties.get(REPORT, {}) if trial else {}, StandInResult)


def unaudited_for(key: CaseId, reason: str) -> Unaudited:
    return Unaudited(test=key.test, id=key.case, params=key.params, reason=reason)


def _ending(trial: Trial) -> str:
    kind = f"{trial.error_kind} error: " if trial.error_kind else ""
    return f"{kind}{clip(gist(trial), 300).rstrip('.')}."
