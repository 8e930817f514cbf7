"""Names the suspects that a run left unsettled, and the command that settles them."""

import math
import shlex

from kensa.core.text import count
from kensa.records.run import Case, Run
from kensa.reports.wording import case_labels, line, listed, shorten
from kensa.results.suspects import MAX_TRIALS_OF_A_SUSPECT

_MAX_NAMED = 20


def unsettled_lines(run: Run) -> list[str]:
    if not run.comparison or not run.comparison.unsettled:
        return []
    keys = {c.key for c in run.comparison.changes if c.suspect == "unsettled"}
    if not (cases := [case for case in run.cases if case.key in keys]):
        return []
    labels = case_labels(run)
    names = listed([shorten(labels[case.key], 60) for case in cases], _MAX_NAMED)
    command = _resume(run, cases) or [
        *_rerun(cases, run.baseline_reference or run.comparison.baseline),
        *run.variant_flags,
    ]
    return [
        f"{count(len(cases), 'unsettled suspect')}, reliable before and failing now: {names}.",
        f"To settle {'them' if cases[1:] else 'it'}: `{line(shlex.join(command))}`",
    ]


def _resume(run: Run, cases: list[Case]) -> list[str] | None:
    if not run.stop or not any(each.code == "resume" for each in run.notices):
        return None
    command = ["kensa", "eval", "--resume-run", run.run_id]
    if run.stop.reason == "budget":
        spent_usd = run.summary.known_spend_usd
        ran = sum(len(case.trials) for case in run.cases) + run.summary.confirming_trials
        left = sum(case.configured_trials - len(case.trials) for case in run.cases)
        at_most = left + MAX_TRIALS_OF_A_SUSPECT * len(cases)
        command += ["--max-cost", f"{math.ceil(100 * spent_usd * (1 + at_most / ran)) / 100:.2f}"]
    return None if run.stop.reason == "unpriced" else command


def _rerun(cases: list[Case], baseline: str) -> list[str]:
    command = ["kensa", "eval", *sorted({case.file for case in cases})]
    if len(cases) <= _MAX_NAMED:
        command += [word for id in dict.fromkeys(c.id for c in cases) for word in ("--case", id)]
    trials = max(case.configured_trials for case in cases)
    return [*command, "--trials", str(trials), "--baseline", baseline]
