"""Markdown that fits a pull-request comment."""

import re
from collections.abc import Iterable, Iterator, Sequence

from kensa.core.text import count, dollars
from kensa.records.run import Case, Run
from kensa.reports import overview, wording
from kensa.reports.changes import change_figures, change_rows, conclusion
from kensa.reports.failures import distinct_failures

# GitHub refuses a comment of more than 65,536 characters.
_MAX_BYTES = 60_000
_FOLD_ABOVE = 20
_LABEL_WIDTH = 100
_CASE_COLUMNS = ("Verdict", "Case", "Trials", "Passed", "95% interval", "Cost", "Time", "")
# Whatever could be markup, a link, a mention or an emoji, in text that may be the user's.
_ACTIVE = re.compile(r"[\\`*\[\]<>|~&@#]|(?<![^\W_])_|_(?![^\W_])|://|www\.|:\w+:|\$(?!\d)", re.I)
# A code span, which is inert as it is, or any other word.
_WORD = re.compile(r"(\(?`[^`]+`[.,;:)]*(?!\S))|\S+")


def render_markdown(run: Run) -> bytes:
    """With fewer and fewer rows, until it fits."""
    most = 200
    while len(page := _page(run, most).encode()) > _MAX_BYTES and most:
        most //= 2
    return page


def _page(run: Run, most: int) -> str:
    outcome = f"{overview.headline(run.exit_code)}: {overview.verdict_counts(run.summary)}"
    notices = [f"> **Warning:** {_prose(notice)}" for notice in overview.notices(run)]
    blocks = [
        f"## Kensa · {outcome}",
        f"Run {_code(wording.line(run.run_id))}: {overview.extent(run)}",
        *(f"**{_prose(reason)}**" for reason in overview.reasons(run)),
        *_first(notices, max(most, 3), "warning"),
        _figures(overview.figures(run)),
        *_comparison(run, most),
        *_cases(run, most),
        *_explanations(run, most),
        *_failures(run, most // 4),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _comparison(run: Run, most: int) -> Iterator[str]:
    if run.comparison:
        yield f"### {_prose(conclusion(run.comparison))}"
        yield _figures(change_figures(run.comparison))
        rows = [(row.change, _label(row.label), row.passes, row.remark) for row in change_rows(run)]
        yield from _table(("Change", "Case", "Passed", ""), rows, most)


def _cases(run: Run, most: int) -> Iterator[str]:
    labels = wording.case_labels(run)

    def row(case: Case) -> Sequence[str]:
        time = wording.case_duration_ms(case)
        return (
            f"**{case.verdict}**" if case.fails_run else case.verdict,
            _label(labels[case.key]),
            wording.marks(case.trials, case.configured_trials),
            wording.passes(case),
            wording.interval(case.interval) if case.interval else "",
            dollars(wording.case_cost_usd(case)) if case.interval else "",
            "" if time is None else wording.duration(time),
            _prose(wording.standing(case, run)),
        )

    cases = wording.by_concern(run.cases)
    folded = [case for case in cases if case.verdict == "pass" and len(cases) > _FOLD_ABOVE]
    if cases:
        yield "### Cases"
    yield from _table(
        _CASE_COLUMNS, [row(case) for case in cases[: len(cases) - len(folded)]], most
    )
    if folded:
        yield f"<details><summary>{count(len(folded), 'case')} passed</summary>"
        yield from _table(_CASE_COLUMNS, [row(case) for case in folded], most // 2)
        yield "</details>"


def _explanations(run: Run, most: int) -> Iterator[str]:
    labels = wording.case_labels(run)
    items = [
        f"- {_label(labels[case.key])}: {_prose(wording.line(case.explanation))}"
        for case in wording.by_concern(run.cases)
        if case.explanation
    ]
    if items:
        yield "### Why trials vary"
        yield "\n".join(items[:most])
        yield from _left_out(len(items) - most, "explanation")


def _failures(run: Run, most: int) -> Iterator[str]:
    labels = wording.case_labels(run)
    failures = distinct_failures(wording.by_concern(run.cases))
    if failures:
        yield "### Failures"
    for failure in failures[:most]:
        place = f" at {_code(failure.location)}" if failure.location else ""
        yield f"**{failure.kind}** {_code(wording.shorten(failure.who(labels), 400))}{place}"
        body = "\n".join(failure.body())
        fence = _backticks(body, 3)
        yield f"{fence}text\n{body}\n{fence}"
    yield from _left_out(len(failures) - most, "failure")


def _figures(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- **{name}:** {_prose(value)}" for name, value in rows)


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]], most: int) -> Iterator[str]:
    if shown := rows[:most]:
        yield "\n".join(
            "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
            for row in (columns, ["---"] * len(columns), *shown)
        )
    yield from _left_out(len(rows) - most, "case")


def _first(blocks: Sequence[str], most: int, noun: str) -> list[str]:
    return [*blocks[:most], *_left_out(len(blocks) - most, noun)]


def _left_out(number: int, noun: str) -> list[str]:
    return [f"… and {count(number, f'more {noun}')}, in the HTML or JSON report."] * (number > 0)


def _label(label: str) -> str:
    return _code(wording.shorten(label, _LABEL_WIDTH))


def _prose(text: str) -> str:
    """Sets each word that could act as markup in code: no escape stops a link or a mention."""

    def inert(found: re.Match[str]) -> str:
        return found[0] if found[1] or not _ACTIVE.search(found[0]) else _code(found[0])

    return _WORD.sub(inert, wording.shorten(text, 2000).strip())


def _code(text: str) -> str:
    fence = _backticks(text, 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"{fence}{text}{fence}"


def _backticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
