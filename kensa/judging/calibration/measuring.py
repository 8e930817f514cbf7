"""Runs each judge over every example, in parallel."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from multiprocessing.pool import ThreadPool

from kensa.core.errors import ExitCode, JudgeError, UsageError
from kensa.judging.calibration.labels import Example
from kensa.judging.calibration.record import Calibration
from kensa.judging.calibration.scoring import Judged, score
from kensa.judging.client import ChosenModel
from kensa.judging.decision import Decision, decide
from kensa.records.settings import Settings

# A judge that has answered none of this many calls is misconfigured, not unlucky.
MAX_UNANSWERED_CALLS = 12

_Job = tuple[ChosenModel, int]


def check_threshold(examples: Sequence[Example], threshold: float | None) -> None:
    if threshold is None:
        return
    if not 0 <= threshold <= 1:
        raise UsageError(f"--threshold must be a rate from 0 to 1, such as 0.9, not {threshold:g}.")
    if len({example.label for example in examples}) < 2:
        lacking = "fail" if examples[0].label else "pass"
        raise UsageError(
            f"--threshold needs both labels, and no example is labelled {lacking}. Add some: "
            "a judge that always gives the same verdict would meet it."
        )


def measure(
    examples: Sequence[Example],
    judges: Sequence[ChosenModel],
    settings: Settings,
    *,
    repeats: int,
    workers: int,
    threshold: float | None,
    advance: Callable[[], None],
) -> Calibration:
    def run(job: _Job) -> tuple[_Job, Decision]:
        example = examples[job[1]]
        return job, decide(example.criteria, example.shown, settings, job[0].model)

    jobs = [(each, i) for _, i, each in product(range(repeats), range(len(examples)), judges)]
    decisions = defaultdict[_Job, list[Decision]](list)
    asked, answered = Counter[ChosenModel](), Counter[ChosenModel]()
    # Unlike an executor's threads, these do not hold up Ctrl-C until their calls time out.
    with ThreadPool(min(workers, len(jobs))) as pool:
        for job, decision in pool.imap_unordered(run, jobs):
            decisions[job].append(decision)
            asked[job[0]] += decision.answer.attempts > 0
            answered[job[0]] += decision.answer.replied
            hopeless = decision.answer.remedy == "fix" or asked[job[0]] >= MAX_UNANSWERED_CALLS
            if hopeless and not answered[job[0]]:
                raise JudgeError(f"The judge answered no call. {decision.answer.error}")
            advance()
    scores = [
        score(
            chosen,
            [Judged(example, decisions[chosen, i]) for i, example in enumerate(examples)],
            threshold=threshold,
            prices=settings.prices,
        )
        for chosen in judges
    ]
    labelled_pass = sum(example.label for example in examples)
    return Calibration(
        labelled_pass=labelled_pass,
        labelled_fail=len(examples) - labelled_pass,
        repeats=repeats,
        threshold=threshold,
        judges=scores,
        exit_code=int(ExitCode.FAILED if any(s.shortfalls for s in scores) else ExitCode.PASSED),
    )
