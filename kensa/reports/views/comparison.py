"""A comparison with a baseline."""

from collections import Counter
from collections.abc import Callable

from kensa.core.text import count, dollars
from kensa.records.comparison import Breach, CaseChange, Change, Comparison, Shift, Tally
from kensa.records.run import Run
from kensa.reports import document as doc
from kensa.reports.scores import score_change_figures
from kensa.reports.wording import case_labels, duration, line, listed, percent, shorten
from kensa.results.significance import has_too_few_trials

_ORDER: tuple[Change, ...] = (
    "regressed",
    "improved",
    "edited",
    "new",
    "gone",
    "unmeasured",
    "lower",
    "higher",
)


def changes_block(run: Run, comparison: Comparison) -> doc.Changes:
    diff = [shorten(line(text), 400) for each in comparison.differences for text in each.diff]
    facts = change_figures(comparison)
    if comparison.blame_command:
        facts = [*facts, ("To find the edit", f"`{line(comparison.blame_command)}`")]
    return doc.Changes(conclusion(comparison), comparison.regressed, facts, change_rows(run), diff)


def conclusion(comparison: Comparison) -> str:
    against = f"Against {line(comparison.baseline)}"
    if not comparison.shared_cases:
        return f"{against}: no case was measured in both runs, so nothing could be compared."
    found = []
    if comparison.suite_regressed:
        under = listed([line(name) for name in comparison.regressed_variants], 5)
        found.append("the suite regressed" + (under and f" under {under}"))
    if cases := sum(each.change == "regressed" for each in comparison.changes):
        found.append(f"{count(cases, 'case')} regressed")
    if comparison.cost_gate == "exceeded":
        found.append("the cost of a trial rose")
    if found:
        return f"{against}: {', and '.join(found)}."
    if in_doubt := comparison.in_doubt:
        unsettled = (each.key for each in comparison.changes if each.suspect == "unsettled")
        doubts = count(len({*in_doubt, *unsettled}), "case")
        return f"{against}: no proven regression, but {doubts} may have got worse."
    if comparison.unsettled:
        return (
            f"{against}: {count(comparison.unsettled, 'case')} went from pass to fail, unsettled."
        )
    if cleared := sum(each.suspect == "cleared" for each in comparison.changes):
        return f"{against}: no regression; {count(cleared, 'suspect')} cleared."
    if comparison.too_few_trials == comparison.shared_cases:
        return f"{against}: no regression found, but too few trials to tell for any one case."
    return f"{against}: no regression."


def change_figures(comparison: Comparison) -> list[tuple[str, str]]:
    counts = Counter(each.change for each in comparison.changes)
    kinds = [f"{counts[change]:,} {change}" for change in _ORDER if counts[change]]
    kinds += [f"{comparison.left_out:,} not selected"] if comparison.left_out else []
    rows = [("Cases", ", ".join([f"{comparison.shared_cases:,} in both runs", *kinds]))]
    if differs := _what_differs(comparison):
        rows.append(("Differs", differs))
    if rate := comparison.pass_rate:
        text = f"{percent(rate.before)} → {percent(rate.after)}"
        if comparison.suite_p_value is not None and rate.after < rate.before:
            noise = "" if comparison.suite_regressed else "within noise, "
            text += f" ({noise}{_p(comparison.suite_p_value)})"
        elif rate.after >= rate.before and any(each.edited for each in comparison.changes):
            text += " (without the edited cases)"
        rows.append(("Pass rate", text))
    rows += score_change_figures(comparison.scores)
    if (cost := comparison.trial_cost_usd) and (cost.before or cost.after):
        rows.append(("Cost per trial", _shift(cost, dollars)))
    if time := comparison.trial_duration_ms:
        rows.append(("Time per trial", _shift(time, duration)))
    told = sum(
        has_too_few_trials((each.before, each.after))
        for each in comparison.changes
        if each.before and each.after and (each.suspect or each.change in ("regressed", "improved"))
    )
    if untold := comparison.too_few_trials - told:
        few = f"{count(untold, 'other case' if told else 'case')} had too few trials to tell"
        rows.append(("Limits", f"{few}; use --trials 5 in both runs"))
    return rows


def change_rows(run: Run) -> list[doc.ChangeRow]:
    """The cases that changed, the gravest first."""
    labels = case_labels(run)
    changes = run.comparison.changes if run.comparison else []
    return [
        doc.ChangeRow(
            each.change,
            labels[each.key],
            f"{_tally(each.before)} → {_tally(each.after)}",
            _remark(each),
        )
        for each in sorted(changes, key=lambda each: (_rank(each), each.p_value or 0))
    ]


def _rank(change: CaseChange) -> float:
    """Suspects come straight after the regressions."""
    place = _ORDER.index(change.change)
    return min(place, 0.5) if change.suspect or change.breach or change.unprovable else place


def breach_words(breach: Breach) -> str:
    at, after = breach.at, breach.after
    check = "a limit" if at.broke == "limit" else f"`{line(at.broke or '')}`"
    check += "".join(f" on `{shorten(line(tool), 60)}`" for tool in at.tools)
    if breach.kept_before is None:
        before = "the baseline does not say where its trials failed"
    elif breach.kept_before:
        before = f"{count(breach.kept_before, 'trial')} of the baseline got past that check"
    else:
        before = "no trial of the baseline is known to have got that far"
    share = f"{after.trials - after.passes:,} of {count(after.trials, 'trial')}"
    return f"failed {check} in {share}; {before}"


def _remark(change: CaseChange) -> str:
    breach = breach_words(change.breach) if change.breach else ""
    return "; ".join(filter(None, [_evidence(change), breach]))


def _evidence(change: CaseChange) -> str:
    if change.p_value is None:
        return "its fields or its test changed" if change.edited else ""
    found = ["edited"] if change.edited and change.change != "edited" else []
    if further := change.confirming:
        found.append(f"{_tally(further)} confirming trials passed")
    if change.suspect == "unsettled":
        found.append("unsettled")
    elif change.unprovable:
        found.append("cannot be told")
    elif change.change in ("lower", "higher", "edited"):
        found.append("cleared" if change.suspect else "within noise")
    if change.change in ("regressed", "improved"):
        is_tested = change.p_value <= 0.025
        found.append(_p(change.p_value) if is_tested else "too few trials to rule out chance")
    return ", ".join(found)


def _tally(tally: Tally | None) -> str:
    return f"{tally.passes}/{tally.trials}" if tally and tally.trials else "none"


def _p(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def _shift(shift: Shift, show: Callable[[float], str]) -> str:
    before, after = show(shift.before), show(shift.after)
    relative = (
        f" ({shift.after / shift.before - 1:+.0%})" if shift.before and before != after else ""
    )
    return f"{before} → {after}{relative}"


def _what_differs(comparison: Comparison) -> str:
    parts, tools = [], []
    for each in comparison.differences:
        if each.what == "tool":
            how = "added" if not each.before else "changed" if each.after else "removed"
            tools.append(f"{each.name} {how}")
        elif each.cases:
            parts.append(f"{each.what} changed in {count(each.cases, 'case')}")
        else:
            parts.append(f"{each.what} {each.before} → {each.after}")
    parts += [f"tool{'s' if tools[1:] else ''} {listed(tools, 6)}"] if tools else []
    return "; ".join(shorten(line(part), 200) for part in parts)
