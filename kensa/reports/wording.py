"""The words in which every format describes a case. What leaves here is safe to print."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

from kensa.core.secrets import scrub, scrub_name
from kensa.core.text import count, one_line, printable
from kensa.records.plan import PlannedCase
from kensa.records.run import Case, Run, Verdict
from kensa.records.trial import CaseId, Status, Trial
from kensa.records.unread import Unread
from kensa.results.selection import select_cases
from kensa.results.statistics import agent_cost_usd, spread_of
from kensa.results.verdicts import is_excluded, tally_of

MARKS: dict[Status, str] = {"pass": "✓", "fail": "✗", "error": "!", "skip": "-"}
NOT_RUN = "·"
VERDICT_ORDER: tuple[Verdict, ...] = ("pass", "flaky", "fail", "error", "partial", "skipped")
# Past this, a row of marks is no longer read but counted.
MAX_MARKS = 20
_MAX_ADDRESSES = 3


def line(text: str) -> str:
    return one_line(scrub(text))


def block(text: str) -> str:
    return printable(scrub(text)).strip("\n").rstrip()


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def shorten_name(name: str, width: int) -> str:
    """In the middle, since cases and variants tend to differ at the end of their names."""
    tail = width // 2
    return name if len(name) <= width else f"{name[: width - tail - 1]}…{name[len(name) - tail :]}"


def count_cases(cases: Iterable[PlannedCase], variant_names: Sequence[str]) -> str:
    """A case counts once, however many variants run it."""
    under = f" under {count(len(variant_names), 'variant')}" if variant_names else ""
    return count(len({case.eval_key for case in cases}), "case") + under


def listed(items: Sequence[str], most: int) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def doubt(unread: Unread, who: str = "The agent") -> str:
    """Follows each statement of what a recording answered, or of what was spent beside one."""
    places = [shorten(line(each), 100) for each in unread.addresses]
    named = ", ".join(places[:_MAX_ADDRESSES]) + " and others" * (len(places) > _MAX_ADDRESSES)
    doubts = [
        f"{who} also had a connection to {named}, which Kensa did not read." * bool(places),
        "A child process ran, and Kensa could not watch all its connections."
        * unread.unwatched_child,
        "A trial was cut off, so its connections are unknown." * unread.cut_off,
        "Any model call made that way was live, and is not counted.",
    ]
    return " ".join(filter(None, doubts))


def percent(rate: float) -> str:
    """Never rounds to all or nothing."""
    if 0 < rate < 0.01 or 0.99 < rate < 1:
        return f"{min(max(rate, 0.001), 0.999):.1%}"
    return f"{rate:.0%}"


def interval(bounds: tuple[float, float]) -> str:
    return f"{bounds[0] * 100:.0f}-{bounds[1]:.0%}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "unknown"
    if milliseconds < 999.5:
        return f"{milliseconds:.0f}ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1000:.1f}s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def item_name(key: CaseId) -> str:
    """The case as pytest would name it within its file, such as `test_returns[no_receipt]`."""
    test, case, others = key.test, key.case, (key.params, key.variant)
    name = test.partition("::")[2] or test
    is_named_after_test = case in (name, name.rpartition("::")[2])
    inside = "-".join(part for part in ("" if is_named_after_test else case, *others) if part)
    return f"{name}[{inside}]" if inside else name


def labels_of(keys: Iterable[CaseId]) -> dict[CaseId, str]:
    """The shortest name that tells each case from the others."""
    labels = {key: _short_label(key) for key in keys}
    for longer in (item_name, lambda key: f"{key.test.partition('::')[0]}::{item_name(key)}"):
        uses = Counter(labels.values())
        labels = {key: longer(key) if uses[name] > 1 else name for key, name in labels.items()}
    return {key: one_line(scrub_name(name)) for key, name in labels.items()}


def _short_label(key: CaseId) -> str:
    params, variant = key.params, key.variant
    return key.case + (f"[{params}]" if params else "") + (f" ({variant})" if variant else "")


def case_labels(run: Run) -> dict[CaseId, str]:
    changes = run.comparison.changes if run.comparison else []
    gone = [each.key for each in changes if each.change == "gone"]
    return labels_of([*(case.key for case in run.cases), *gone])


def named_cases(run: Run, keyword: str) -> list[Case]:
    """Those that a -k matches, or the one that reports call by that name."""
    labels = case_labels(run)
    labelled = [case for case in run.cases if labels[case.key] == keyword]
    return labelled or select_cases(run.cases, keyword)


def marks(trials: Iterable[Trial], configured: int) -> str:
    """A mark for each trial, in order, or a count of each mark."""
    by_index = {trial.index: MARKS[trial.status] for trial in trials}
    each = [mark for _, mark in sorted(by_index.items())]
    if max(by_index, default=0) <= configured:
        each = [by_index.get(index, NOT_RUN) for index in range(1, configured + 1)]
    if len(each) <= MAX_MARKS:
        return "".join(each)
    counts = Counter(each)
    return " ".join(f"{counts[mark]}{mark}" for mark in (*MARKS.values(), NOT_RUN) if counts[mark])


def passes(case: Case) -> str:
    return f"{tally_of(case.trials).passes}/{case.configured_trials}"


def case_cost_usd(case: Case) -> float | None:
    return agent_cost_usd(case.trials)


def case_duration_ms(case: Case) -> float | None:
    """The median trial's: the agent's own time where it is known."""
    spread = spread_of(trial_duration_ms(trial) for trial in case.trials if trial.status != "skip")
    return spread.median if spread else None


def trial_duration_ms(trial: Trial) -> float:
    return trial.duration_ms or trial.wall_ms


def outcome(trial: Trial) -> str:
    kind = trial.error_kind
    return coded(f"{kind} error", trial.error_code) if kind else trial.status


def coded(text: str, code: str | None) -> str:
    """With the code that the manual's page of errors lists it by."""
    return f"{text} [{line(code)}]" if code else text


def coded_warnings(trial: Trial) -> list[tuple[str, str | None]]:
    return list(itertools.zip_longest(trial.warnings, trial.warning_codes[: len(trial.warnings)]))


def standing(case: Case, run: Run) -> str:
    """Why a case does or does not fail the run, where its verdict alone does not say."""
    further = tally_of(case.confirming_trials)
    passed = f"{further.passes}/{len(case.confirming_trials)} confirming trials passed"
    return "; ".join(filter(None, [_by_gates(case, run), passed if case.confirming_trials else ""]))


def _by_gates(case: Case, run: Run) -> str:
    tally = tally_of(case.trials)
    if case.verdict == "skipped":
        return shorten(line(case.trials[0].message or ""), 200)
    if kinds := sorted({str(trial.error_kind) for trial in case.trials if is_excluded(trial)}):
        return f"{', '.join(kinds)} error"
    if tally.passes == tally.trials or not case.is_eval:
        ran = f"{tally.trials} of {case.configured_trials} trials completed"
        return ran if case.verdict == "partial" else ""
    minimum = case.marker.min_pass_rate
    if minimum is None and (run.comparison or run.thresholds.min_suite_pass_rate is not None):
        if case.fails_run:
            return ""
        if run.comparison and (run.comparison.unsettled or case.key in run.comparison.in_doubt):
            return "allowed: no proven regression"
        return "allowed: no regression" if run.comparison else "allowed by the suite gate"
    minimum = run.thresholds.min_pass_rate if minimum is None else minimum
    if minimum is None:
        return ""
    if not case.fails_run:
        return f"allowed: min_pass_rate {minimum:g}"
    return f"below min_pass_rate {minimum:g}" if minimum else "no trial passed"


def concern(case: Case) -> tuple[bool, float, bool]:
    """Worst first: those that fail the run, then by the share of their trials that went wrong."""
    wrong = sum(trial.status in ("fail", "error") for trial in case.trials)
    return not case.fails_run, -wrong / max(1, len(case.trials)), case.verdict == "pass"
