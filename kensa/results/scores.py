"""The scores that trials recorded: their means over cases, their gate, and their changes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from kensa.records.comparison import ScoreChange
from kensa.records.run import RunHeader, Score, Summary
from kensa.records.trial import Trial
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


def scores_too_low(header: RunHeader, summary: Summary) -> list[str]:
    """Those of --min-score that are lower, or that nothing recorded. A shard cannot know."""
    return [
        name
        for name, minimum in ({} if header.shard else header.thresholds.min_scores).items()
        if name not in summary.scores or not reaches(summary.scores[name].mean, minimum)
    ]


def _recorded(trials: Iterable[Trial]) -> dict[str, list[float]]:
    values: defaultdict[str, list[float]] = defaultdict(list)
    for trial in trials:
        if trial.status != "skip" and not is_excluded(trial):
            for name, value in trial.scores.items():
                values[name].append(value)
    return values
