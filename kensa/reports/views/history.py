"""Looking back: the stored runs, one case, and one trial step by step."""

import itertools
from collections.abc import Sequence

from kensa.core.text import dollars
from kensa.records.run import Case, Overview, Run
from kensa.records.trial import Trial
from kensa.reports import document as doc
from kensa.reports import wording
from kensa.reports.failures import Failure, failures_in
from kensa.reports.trials import StepLine, entries, properties_text, shown, trial_facts, trial_notes
from kensa.reports.views import gates
from kensa.reports.views.blame import blame_view
from kensa.reports.views.run import code_of
from kensa.reports.work import work_facts, work_texts

_FOLDED_CHARS = 300


def runs_view(runs: Sequence[Overview]) -> doc.Document:
    columns = ("run", "outcome", "verdicts", ">passed", ">spent", ">time")
    return doc.Document([doc.Table(columns, [*map(_run_row, runs)])])


def case_view(run: Run, case: Case, label: str) -> doc.Document:
    passes = f"{wording.passes(case)} trials"
    if case.interval:
        passes += f" (95% interval {wording.interval(case.interval)})"
    standing = wording.standing(case, run)
    facts = [
        ("Test", wording.line(case.test)),
        ("Tags", wording.line(", ".join(case.tags))),
        ("Passed", passes),
        ("Fails the run", ("yes" if case.fails_run else "no") + (standing and f" ({standing})")),
    ]
    heading = doc.Heading(label, case.verdict, case.verdict)
    blocks = [doc.Section(heading, [doc.Facts([row for row in facts if row[1]])])]
    if case.trials:
        rows = [_trial_row(str(trial.index), trial) for trial in case.trials]
        rows += [_trial_row(f"confirming {trial.index}", trial) for trial in case.confirming_trials]
        columns = (">trial", "status", ">turns", ">cost", ">time", "tools")
        blocks.append(doc.Section(None, [doc.Table(columns, rows)]))
    if case.explanation:
        why = doc.Paragraph(wording.line(case.explanation))
        blocks.append(doc.Section(doc.Heading(f"Why {label} varies", "flaky"), [why]))
    blocks += map(_failure, failures_in(case))
    blocks += [
        doc.Section(doc.Heading(f"Blame, trial {trial.index}"), blame_view(found).blocks)
        for trial in case.every_trial
        for found in trial.findings
    ]
    return doc.Document(blocks)


def _folded(step: StepLine) -> StepLine:
    def fold(name: str, text: str) -> str:
        if not name.startswith("sent") or len(text) <= _FOLDED_CHARS:
            return text
        return f"{wording.shorten(' '.join(text.split()), 60)} ({len(text):,} characters, folded)"

    return step._replace(texts=[(name, fold(name, text)) for name, text in step.texts])


def trial_view(label: str, trial: Trial, tool_definitions: Sequence[object] = ()) -> doc.Document:
    heading = doc.Heading(f"{label}, trial {trial.index}", trial.status, _status(trial))
    steps, facts = entries(trial), work_facts(trial)
    blocks: list[doc.Block] = [
        doc.Section(doc.Heading(n), [doc.Code(t)]) for n, t in work_texts(trial)
    ]
    if facts:  # A coding agent's prompt and tools run to pages, and are the same in every trial.
        blocks.insert(0, doc.Section(heading, [doc.Facts(facts)]))
        heading, steps, tool_definitions = doc.Heading("Steps"), list(map(_folded, steps)), ()
    blocks.append(doc.Steps(heading, trial_facts(trial), steps))
    blocks += [doc.Paragraph(note, "flaky") for note in trial_notes(trial)]
    texts = (
        ("Tools, as described to the model", "\n".join(map(shown, tool_definitions))),
        ("Message", trial.message),
        ("Stack", trial.detail),
        ("Output", trial.output),
        ("Properties", properties_text(trial)),
    )
    for name, text in texts:
        if text and text.strip():
            blocks.append(doc.Section(doc.Heading(name), [doc.Code(wording.block(text))]))
    blocks += [
        doc.Section(doc.Heading("Blame"), blame_view(each).blocks) for each in trial.findings
    ]
    return doc.Document(blocks)


def _run_row(run: Overview) -> list[doc.Cell]:
    totals, note = run.summary, ""
    if run.replay_of:
        note = f" (replay of {wording.line(run.replay_of)})"
    elif totals.cached_calls:
        note = " (cached)"
    if run.shard:
        note += f" (shard {run.shard.index}/{run.shard.count})"
    if ran := _ran(run):
        note += f"\n{ran}"
    word, tone = gates.headline(run)
    costs = (totals.cost_usd, totals.judge_cost_usd, totals.user_cost_usd, totals.retry_cost_usd)
    may_be_more = None in costs or bool(run.cached_from and totals.unread)
    spent = dollars(totals.known_spend_usd) + ("+" if may_be_more else "")
    return [
        doc.Cell(wording.line(run.run_id)),
        doc.Cell(word.lower(), tone),
        doc.Cell(gates.verdict_counts(totals), note=note),
        doc.Cell("" if totals.pass_rate is None else wording.percent(totals.pass_rate)),
        doc.Cell("" if run.replay_of else spent),
        doc.Cell(wording.duration(run.duration_s * 1000)),
    ]


def _ran(run: Overview) -> str:
    ran = run.provenance
    parts = [wording.line(ran.label or ""), code_of(ran), wording.line(", ".join(ran.models[:2]))]
    return ", ".join(wording.shorten(part, 60) for part in parts if part)


def _trial_row(name: str, trial: Trial) -> list[doc.Cell]:
    return [
        doc.Cell(name),
        doc.Cell(_status(trial), trial.status),
        doc.Cell("" if trial.llm_turns is None else str(trial.llm_turns)),
        doc.Cell(dollars(trial.cost_usd) if trial.steps else ""),
        doc.Cell(wording.duration(wording.trial_duration_ms(trial))),
        doc.Cell(_tools(trial)),
    ]


def _failure(failure: Failure) -> doc.Section:
    trial = failure.trial
    texts = [("", failure.message()), *failure.evidence()]
    return doc.Section(
        doc.Heading(failure.trials, trial.status, _status(trial), failure.location),
        [doc.Code("\n".join(lines), title) for title, lines in texts],
    )


def _status(trial: Trial) -> str:
    return f"{wording.MARKS[trial.status]} {wording.outcome(trial)}"


def _tools(trial: Trial) -> str:
    if trial.tools is None:
        return "unknown" if trial.steps else ""
    repeats = [(name, len(list(alike))) for name, alike in itertools.groupby(trial.tools)]
    names = [wording.line(name) + (f" ({times})" if times > 1 else "") for name, times in repeats]
    return wording.shorten(" → ".join(names), 300) or "none"
