"""The scores that trials recorded: their means over cases, their gate, and their changes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kensa.records.comparison import ScoreChange
from kensa.records.run import Run, Score
from kensa.records.trial import Trial
from kensa.records.variants import Figure
from kensa.results.paired import mean_interval
from kensa.results.statistics import mean, wilson
from kensa.results.verdicts import is_excluded, reaches


def case_means(trials: Iterable[Trial]) -> dict[str, float]:
    """As with a pass rate, an error that is not the agent's says nothing about it."""
    return {name: mean(values) for name, values in _recorded(trials).items()}


def summarise_scores(cases: Sequence[Sequence[Trial]]) -> dict[str, Score]:
    ran = sum(trial.status != "skip" for trials in cases for trial in trials)
    by_name: defaultdict[str, list[list[float]]] = defaultdict(list)
    for trials in cases:
        for name, values in _recorded(trials).items():
            by_name[name].append(values)
    scores = {}
    for name, of_cases in sorted(by_name.items()):
        means = [mean(values) for values in of_cases]
        every = [value for values in of_cases for value in values]
        is_rate = all(isinstance(value, bool) for value in every)
        scores[name] = Score(
            mean=mean(means),
            interval=wilson(mean(means), len(means)) if is_rate else mean_interval(means),
            cases=len(means),
            trials=len(every),
            missing=ran - len(every),
        )
    return scores


def score_changes(
    cases: Iterable[tuple[Sequence[Trial], Sequence[Trial]]],
) -> dict[str, ScoreChange]:
    """From each case's trials before and after, over the cases that have the score in both."""
    pairs: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for before, after in (map(case_means, sides) for sides in cases):
        for name in before.keys() & after.keys():
            pairs[name].append((before[name], after[name]))
    return {
        name: ScoreChange(
            before=mean([old for old, _ in paired]),
            after=mean([new for _, new in paired]),
            difference=mean([new - old for old, new in paired]),
            interval=mean_interval([new - old for old, new in paired]),
            cases=len(paired),
        )
        for name, paired in sorted(pairs.items())
    }


class ScoreGate(NamedTuple):
    name: str
    variant: str | None
    minimum: float
    mean: float | None
    """None if nothing recorded it."""

    @property
    def fails(self) -> bool:
        return self.mean is None or not reaches(self.mean, self.minimum)


def score_gates(run: Run) -> list[ScoreGate]:
    """Each --min-score, for each variant. A shard cannot know."""
    sides: Mapping[str | None, Mapping[str, Score | Figure]] = {
        each.name: each.scores for each in run.variants
    } or {None: run.summary.scores}
    return [
        ScoreGate(name, variant, minimum, scores[name].mean if name in scores else None)
        for name, minimum in ({} if run.shard else run.thresholds.min_scores).items()
        for variant, scores in sides.items()
    ]


def scores_too_low(run: Run) -> list[ScoreGate]:
    return [gate for gate in score_gates(run) if gate.fails]


def _recorded(trials: Iterable[Trial]) -> dict[str, list[float]]:
    values: defaultdict[str, list[float]] = defaultdict(list)
    for trial in trials:
        if trial.status != "skip" and not is_excluded(trial):
            for name, value in trial.scores.items():
                values[name].append(value)
    return values
