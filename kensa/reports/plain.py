"""The verdicts as plain lines, for the end of a pytest session. Imports no Rich."""

import re

from kensa.records.run import Run
from kensa.reports.overview import extent, figures, notices, reasons, verdict_counts
from kensa.reports.wording import case_labels, line, marks, passes, standing

# A CI runner obeys a line that starts with `::` after any spaces, and `##[` anywhere in one.
_CI_COMMAND = re.compile(r"^([^\S\n]*(?:\x1b\[[\d;]*m[^\S\n]*)*:)(?=:)|(##)(?=(?:vso)?\[)", re.M)


def defused(text: str) -> str:
    """Break whatever a CI runner would read in its log as a command."""
    return _CI_COMMAND.sub(r"\1\2\\", text) if "::" in text or "##" in text else text


def verdict_lines(run: Run) -> list[str]:
    labels = case_labels(run)
    width = min(40, max(map(len, labels.values()), default=0))
    lines = []
    for case in run.cases:
        trials = f"{passes(case)} {marks(case.trials, case.configured_trials)}"
        row = f"{case.verdict:<8}{labels[case.key]:<{width}}  {trials}  {standing(case, run)}"
        lines.append(row.rstrip())
        if case.explanation:
            lines.append(f"{'':<8}{line(case.explanation)}")
    lines += [f"{name}: {value}" for name, value in figures(run)]
    lines += [f"Warning: {notice}" for notice in notices(run)]
    lines += [*reasons(run), f"{verdict_counts(run.summary)} ({extent(run)})"]
    return [defused(each) for each in lines]
