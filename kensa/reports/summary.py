"""What the terminal shows when a run is over: cases, failures, figures and the outcome."""

from collections.abc import Iterator, Mapping, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from kensa.core.text import count, dollars
from kensa.records.plan import CaseKey
from kensa.records.run import Case, Run
from kensa.reports import overview, wording
from kensa.reports.changes import change_figures, change_rows, conclusion
from kensa.reports.failures import FailureGroup, distinct_failures
from kensa.reports.terminal import (
    STYLES,
    coloured_marks,
    emit,
    emit_line,
    indented,
    named_rows,
    outcome_style,
)

# The summary stays short however large the suite is; `kensa show` lists everything.
_FOLD_ABOVE = 20
_MAX_ROWS = 40
_MAX_FAILURES = 10
_CHANGE_STYLES = {"regressed": "bold red", "improved": "green", "new": "cyan"}


def print_summary(console: Console, run: Run, *, whole: bool = False) -> None:
    """`whole` folds nothing away."""
    labels = wording.case_labels(run)
    cases, folded = (run.cases, []) if whole else _fold(run.cases)
    if cases or folded:
        emit(console, "", *case_rows(console, run, cases, labels), *folded)
    print_flakes(console, cases, labels)
    failures = distinct_failures(wording.by_concern(run.cases))
    shown = failures if whole else failures[:_MAX_FAILURES]
    print_failures(console, shown, labels)
    if hidden := len(failures) - len(shown):
        emit(console, "", Text(f"… and {count(hidden, 'more failure')}: see `kensa show`.", "dim"))
    if figures := overview.figures(run):
        emit(console, "", named_rows(figures))
    print_comparison(console, run, whole=whole)
    print_notices(console, run)
    for hint in run.hints:
        _print_note(console, "Hint", wording.line(hint))
    print_outcome(console, run)


def case_rows(
    console: Console, run: Run, cases: Sequence[Case], labels: Mapping[CaseKey, str]
) -> Iterator[Text]:
    """Laid out by hand: a Rich table takes seconds over thousands of rows."""
    if not cases:
        return
    header = [Text(name) for name in ("verdict", "case", "trials", "passed", "cost", "time")]
    rows = [header, *(_cells(case, labels[case.key]) for case in cases)]
    widths = [max(row[column].cell_len for row in rows) for column in range(len(header))]
    others = sum(widths) - widths[1] + 2 * (len(widths) - 1)
    widths[1] = min(widths[1], max(12, console.width - others))
    for case, row in zip([None, *cases], rows, strict=True):
        label = row[1].copy()
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            cell.truncate(width, overflow="ellipsis")
            cell.align("left" if column < 3 else "right", width)
        text = Text("  ").join(row)
        if case is None:
            text.stylize("dim")
        note = Text(wording.standing(case, run) if case else "", "dim")
        below = [label] if label.cell_len > widths[1] else []
        if text.cell_len + 2 + note.cell_len <= console.width:
            text = Text("  ").join([text, note])
        elif note:
            below.append(note)
        yield text
        yield from (Text(" " * (widths[0] + 2)) + each for each in below)


def print_flakes(console: Console, cases: Sequence[Case], labels: Mapping[CaseKey, str]) -> None:
    for case in cases:
        if case.explanation:
            title = Text.assemble(
                ("Why ", "yellow"), (labels[case.key], "bold"), (" varies", "yellow")
            )
            emit(console, "", title, indented(Text(wording.line(case.explanation))))


def print_failures(
    console: Console, failures: Sequence[FailureGroup], labels: Mapping[CaseKey, str]
) -> None:
    for failure in failures:
        title = Text.assemble(
            (f"{wording.MARKS[failure.trial.status]} {failure.kind}", STYLES[failure.trial.status]),
            (f" {failure.who(labels)}", "bold"),
        )
        parts: list[RenderableType] = ["", title]
        if failure.location:
            parts.append(indented(Text(failure.location, "dim")))
        parts.append(indented(Text("\n".join(failure.message))))
        for name, lines in failure.evidence:
            parts += [indented(Text(f"{name}:", "dim")), indented(Text("\n".join(lines), "dim"), 4)]
        emit(console, *parts)


def print_comparison(console: Console, run: Run, *, whole: bool) -> None:
    if not run.comparison:
        return
    title = Text(conclusion(run.comparison), "bold red" if run.comparison.regressed else "bold")
    emit(console, "", title, indented(named_rows(change_figures(run.comparison))))
    rows = change_rows(run)
    shown = rows if whole else rows[:_FOLD_ABOVE]
    table = Table.grid(padding=(0, 2))
    for row in shown:
        change = Text(row.change, _CHANGE_STYLES.get(row.change, "dim"))
        # A column that is empty in every row would squeeze the one before it.
        remark = [Text(row.remark, "dim")] if row.remark else []
        table.add_row(change, Text(row.label), Text(row.passes), *remark)
    for column in table.columns:
        column.overflow = "fold"
    if shown:
        emit(console, "", indented(table))
    if hidden := len(rows) - len(shown):
        emit(console, Text(f"  … and {hidden:,} more: see `kensa compare`.", "dim"))


def print_notices(console: Console, run: Run) -> None:
    notices = overview.notices(run)
    if notices or run.hints:
        emit(console, "")
    for notice in notices:
        _print_note(console, "Warning", notice)


def print_outcome(console: Console, run: Run) -> None:
    emit(console, "")
    for reason in overview.reasons(run):
        emit_line(console, reason)
    emit(
        console,
        Text.assemble(
            (f"{overview.headline(run.exit_code)}: ", f"bold {outcome_style(run.exit_code)}"),
            (overview.verdict_counts(run.summary), "bold"),
        ),
        Text(f"Run {wording.line(run.run_id)}: {overview.extent(run)}", "dim"),
    )


def _print_note(console: Console, kind: str, text: str) -> None:
    # Wrapping would split a command that the user is to copy, or a line that a log is searched for.
    if console.is_terminal and "kensa " not in text:
        emit(console, Text.assemble((f"{kind}: ", "yellow"), text))
    else:
        emit_line(console, f"{kind}: {text}")


def _cells(case: Case, label: str) -> list[Text]:
    ran = case.is_eval and any(trial.status != "skip" for trial in case.trials)
    time = wording.case_duration_ms(case)
    return [
        Text(case.verdict, STYLES[case.verdict] + (" bold" if case.fails_run else "")),
        Text(label),
        coloured_marks(wording.marks(case.trials, case.configured_trials)),
        Text(wording.passes(case)),
        Text(dollars(wording.case_cost_usd(case)) if ran else ""),
        Text("" if time is None else wording.duration(time)),
    ]


def _fold(cases: Sequence[Case]) -> tuple[list[Case], list[Text]]:
    """The cases that get a row, and lines that count the others."""
    if len(cases) <= _FOLD_ABOVE:
        return list(cases), []
    quiet = {
        "passed": [case for case in cases if case.verdict == "pass"],
        "skipped": [case for case in cases if case.verdict == "skipped"],
        "not run": [case for case in cases if not case.trials],
    }
    notable = [case for case in cases if case.trials and case.verdict not in ("pass", "skipped")]
    counts = [f"{count(len(alike), 'case')} {what}" for what, alike in quiet.items() if alike]
    if len(notable) > _MAX_ROWS:
        counts.insert(0, f"{len(notable) - _MAX_ROWS:,} more like these")
    lines = [Text(f"{', '.join(counts)}. `kensa show` lists every case.", "dim")] if counts else []
    return wording.by_concern(notable)[:_MAX_ROWS], lines
