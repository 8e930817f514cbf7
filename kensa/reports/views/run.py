"""A whole run: its outcome, comparison, causes, cases, figures and warnings."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from kensa.core.digests import digest_of
from kensa.core.errors import ExitCode
from kensa.core.text import count, dollars
from kensa.records.provenance import Provenance
from kensa.records.run import Case, Run, Summary
from kensa.records.trial import CaseId
from kensa.records.variants import VariantResult
from kensa.reports import document as doc
from kensa.reports import wording
from kensa.reports.failures import Failure
from kensa.reports.scores import score_figures
from kensa.reports.views import gates
from kensa.reports.views.blame import blame_view
from kensa.reports.views.comparison import changes_block
from kensa.reports.views.past import label_blocks
from kensa.reports.views.variants import variants_block
from kensa.reports.wording import (
    case_labels,
    coded,
    coded_warnings,
    count_cases,
    duration,
    interval,
    line,
    listed,
    percent,
    shorten,
)
from kensa.results.causes import CauseGroup, causes_of
from kensa.results.gates import gates_of
from kensa.results.notices import notices_of
from kensa.results.provenance import commit_of
from kensa.results.selection import exact_name
from kensa.results.verdicts import tally_of

_MAX_TRIAL_WARNINGS = 20
_MAX_TAGS = 12
_ABOUT_VARIANTS = ("same_requests", "run_fixture_shared")
_FAILURE_TYPES = {"regression": "regression", "cost": "regression", "score": "score"}


def run_view(run: Run) -> doc.Document:
    causes, summary = causes_block(run, run.cases), run.summary
    rows, notes = _rows(run, run.cases, causes), notices_block(run)
    blocks: list[doc.Block] = []
    if run.variants:
        own = (each for each in notices_of(run) if each.code in _ABOUT_VARIANTS)
        beside = [coded(line(each.text), each.code) for each in own]
        blocks.append(variants_block(run.variants, rows)._replace(warnings=beside))
        notes = notes._replace(warnings=[each for each in notes.warnings if each not in beside])
    blocks += [changes_block(run, run.comparison)] if run.comparison else []
    blocks += [causes, *_findings(rows), _worst_first(rows)]
    blocks.append(doc.Facts(figures(run), "Statistics", doc.Priority.FIGURES))
    # A smoke check has one point.
    if len(summary.pass_hat_k) > 1 and not run.variants:
        blocks.append(doc.ReliabilityPlot(summary.pass_hat_k, summary.pass_at_k))
    blocks += label_blocks(run.judge_agreement, run.gaps)
    return _headed(run, [*blocks, notes])


def compared_view(run: Run, both: Sequence[VariantResult]) -> doc.Document:
    """The comparison, the two runs as variants, and the cases that fail the run."""
    failing = [case for case in sorted(run.cases, key=wording.concern) if case.fails_run]
    blocks: list[doc.Block] = [changes_block(run, run.comparison)] if run.comparison else []
    blocks += [variants_block(both, [])] if both else []
    causes = causes_block(run, failing)
    blocks += [causes, doc.Cases(_rows(run, failing, causes)), notices_block(run)]
    return _headed(run, blocks)


def causes_block(run: Run, cases: Sequence[Case]) -> doc.Causes:
    labels, uses = case_labels(run), Counter(map(exact_name, run.cases))
    causes = []
    for total, group in _gravest_first(causes_of(cases)):
        case, trial = group.example
        example, explanation = Failure(case, trial, [trial.index]), line(case.explanation or "")
        name = exact_name(case) if uses[exact_name(case)] == 1 else labels[case.key]
        command = ["kensa", "show", run.run_id, "-k", name, "--trial", str(trial.index)]
        # Where a suspect tool makes the cause, the message says little.
        is_explained = group.suspect_tool and trial.index in (case.example_trials or ())
        causes.append(
            doc.Cause(
                title=line(group.title),
                extent=_extent_of([group]),
                total=total,
                cases=[(labels[each.case.key], len(each.trials)) for each in group.cases],
                example=example,
                label=labels[case.key],
                explanation=explanation,
                in_short=explanation
                if is_explained
                else " ".join(map(str.strip, example.message())),
                command=shlex.join(map(line, command)),
                trials={each.case.key: [t.index for t in each.trials] for each in group.cases},
            )
        )
    return doc.Causes(causes)


def _gravest_first(groups: Sequence[CauseGroup]) -> Iterator[tuple[str, CauseGroup]]:
    """Each with the total of its assertion, if that has several parts."""
    wholes: defaultdict[object, list[CauseGroup]] = defaultdict(list)
    for place, group in enumerate(groups):
        wholes[group.part_of or place].append(group)

    def gravity(parts: list[CauseGroup]) -> tuple[bool, bool, int]:
        failing = [each for part in parts for each in part.cases if each.case.fails_run]
        is_error = any(each.trials[0].status == "error" for each in failing)
        return not failing, not is_error, -sum(part.trials for part in parts)

    for parts in sorted(wholes.values(), key=gravity):
        total = f"{line(parts[0].part_of or '')} ({_extent_of(parts)})" if parts[1:] else ""
        yield from ((total, part) for part in parts)


def _extent_of(groups: Sequence[CauseGroup]) -> str:
    evals = {each.case.eval_key for group in groups for each in group.cases}
    return f"{count(sum(each.trials for each in groups), 'trial')} in {count(len(evals), 'case')}"


def _findings(rows: Sequence[doc.CaseRow]) -> list[doc.Section]:
    found = [
        doc.Section(
            doc.Heading(
                f"{row.label}, trial {trial.index}",
                link=doc.address(case=row.label, trial=trial.index),
            ),
            blame_view(finding).blocks,
        )
        for row in rows
        for trial in row.case.trials + row.case.confirming_trials
        for finding in trial.findings
    ]
    return [doc.Section(doc.Heading("Blame"), found)] if found else []


def notices_block(run: Run) -> doc.Notices:
    return doc.Notices(notices(run), [*map(wording.block, run.hints)])


def suite_facts(run: Run) -> doc.SuiteFacts:
    properties = [("run_id", line(run.run_id)), ("complete", str(run.complete).lower())]
    properties += [("unsettled", text) for text in gates.reasons(run, "unsettled")]
    ran = run.provenance
    facts = {"label": ran.label, "commit": ran.commit, "branch": ran.branch}
    facts |= {"dirty": ran.commit and str(ran.dirty).lower(), "models": ", ".join(ran.models)}
    facts["replay_of"] = run.replay_of
    properties += [(name, line(value)) for name, value in facts.items() if value]
    shows_skips = run.exit_code == ExitCode.NOTHING_RAN and run.cases and run.complete
    went_wrong = run.exit_code != ExitCode.PASSED or not run.complete
    fault = None
    if went_wrong and not shows_skips and not any(case.fails_run for case in run.cases):
        failed = (gate.code for gate in gates_of(run) if gate.state == "failed")
        fault = next((_FAILURE_TYPES[c] for c in failed if c in _FAILURE_TYPES), "incomplete")
    order = [case.key for case in run.cases]
    return doc.SuiteFacts(line(run.started_at[:19]), run.duration_s, order, properties, fault)


def _headed(run: Run, blocks: Sequence[doc.Block]) -> doc.Document:
    headline = gates.outcome(run)
    tone = "fail" if run.exit_code else headline.tone
    reasons = [doc.Paragraph(each, tone) for each in gates.reasons(run)]
    return doc.Document(blocks, headline, reasons, line(run.run_id), extent(run))


def _rows(run: Run, cases: Sequence[Case], causes: doc.Causes) -> list[doc.CaseRow]:
    labels = case_labels(run)
    changes = run.comparison.changes if run.comparison else []
    regressed = {each.key for each in changes if each.change == "regressed"}
    titles = defaultdict[CaseId, list[str]](list)
    for cause in causes.causes:
        for key in cause.trials:
            titles[key].append(cause.title)

    def row(case: Case) -> doc.CaseRow:
        ran = case.is_eval and any(trial.status != "skip" for trial in case.trials)
        time = wording.case_duration_ms(case)
        standing = ("regressed" * (case.key in regressed), wording.standing(case, run))
        return doc.CaseRow(
            case=case,
            label=labels[case.key],
            marks=wording.marks(case.trials, case.configured_trials),
            passes=wording.passes(case),
            interval=interval(case.interval) if case.interval else "",
            cost=dollars(wording.case_cost_usd(case)) if ran else "",
            time="" if time is None else duration(time),
            standing="; ".join(filter(None, standing)),
            reason="; ".join(titles[case.key]) if case.fails_run else "",
            explanation=line(case.explanation or ""),
        )

    return [*map(row, cases)]


def _worst_first(rows: Sequence[doc.CaseRow]) -> doc.Cases:
    return doc.Cases(sorted(rows, key=lambda row: wording.concern(row.case)))


def extent(run: Run) -> str:
    """Such as "6 cases, 30 trials, measured, 4.1s"."""
    trials = sum(len(case.trials) for case in run.cases)
    parts = [count_cases(run.cases, run.variant_names), count(trials, "trial")]
    evals = list({case.eval_key: case for case in run.cases if case.is_eval}.values())
    once = sum(case.configured_trials == 1 for case in evals)
    if 0 < once < len(evals):
        parts.append(f"{len(evals) - once:,} measured and {count(once, 'smoke check')}")
    elif evals:
        parts.append("smoke check" if once else "measured")
    if run.shard:
        parts.append(f"shard {run.shard.index}/{run.shard.count}")
    if run.duration_s:
        parts.append(duration(run.duration_s * 1000))
    return ", ".join(parts)


def notices(run: Run) -> list[str]:
    """The run's warnings, then each warning of its trials once, with the cases that gave it."""
    warnings = (each for each in notices_of(run) if each.level == "warning")
    found = [coded(line(each.text), each.code) for each in warnings]
    if served := _what_was_served(run):
        unread = run.summary.unread
        found.insert(0, f"{served} {wording.doubt(unread)}" if unread else served)
    warned: defaultdict[tuple[str, str | None], dict[CaseId, None]] = defaultdict(dict)
    for case in run.cases:
        for trial in case.trials:
            for warning, code in coded_warnings(trial):
                if warning not in run.warnings:
                    warned[warning, code][case.key] = None
    labels = case_labels(run) if warned else {}
    commonest = sorted(warned.items(), key=lambda entry: -len(entry[1]))
    for (warning, code), keys in commonest[:_MAX_TRIAL_WARNINGS]:
        names = listed([wording.shorten_name(labels[key], 60) for key in keys], 3)
        found.append(coded(f"{shorten(line(warning), 1000)} ({names})", code))
    if len(warned) > _MAX_TRIAL_WARNINGS:
        more = count(len(warned) - _MAX_TRIAL_WARNINGS, "more warning")
        found.append(f"The JSON result holds {more}.")
    return found


def _what_was_served(run: Run) -> str | None:
    summary = run.summary
    if not run.replay_of:
        if summary.cached_calls:
            return (
                f"Cached trials {_saving(summary)}, but are no fresh sample and cannot show drift "
                "at the provider."
            )
        return (
            "The recording answered no model call." if run.cached_from and summary.unread else None
        )
    replay = f"This is a replay of {line(run.replay_of)}"
    trials = (trial for case in run.cases for trial in case.trials)
    if any(each.error_code == "not_replayable" or each.live_calls for each in trials):
        return f"{replay}, but its recording could not answer for every model that the agent used."
    served = "model and judge replies came from its recording"
    if summary.unread:
        served = f"its recording answered {count(summary.cached_calls, 'model call')}"
    return f"{replay}: {served}. Unless --recorded-tools was given, the agent's tools ran again."


def figures(run: Run) -> list[tuple[str, str]]:
    """The run's statistics, each under its name."""
    summary = run.summary
    rows = []
    # A blend of variants describes no agent. Their own table has these figures.
    if summary.pass_rate is not None and summary.interval and not run.variants:
        rate = f"{percent(summary.pass_rate)} (95% interval {interval(summary.interval)})"
        rows.append(("Pass rate", rate))
    rows += [] if run.variants else _reliability(run) + score_figures(run)
    tags = sorted(summary.pass_rate_by_tag.items(), key=lambda entry: entry[1])
    if tags and not run.variants:
        rates = [f"{shorten(line(tag), 40)} {percent(rate)}" for tag, rate in tags]
        rows.append(("By tag", listed(rates, _MAX_TAGS)))
    if summary.excluded_trials:
        left_out = count(summary.excluded_trials, "trial")
        rows.append(("Left out", f"{left_out}, for errors that are not the agent's"))
    if cost_line := _cost(run):
        rows.append(("Recorded cost" if run.replay_of else "Cost", cost_line))
    if run.cached_from:
        rows.append(("Cached", _cached(summary, line(run.cached_from))))
    per_trial = []
    if (cost := summary.trial_cost_usd) and cost.p95:
        per_trial.append(f"{dollars(cost.median)} median, {dollars(cost.p95)} p95")
    if time := summary.trial_duration_ms:
        per_trial.append(f"{duration(time.median)} median, {duration(time.p95)} p95")
    if per_trial and not run.variants:
        rows.append(("Per trial", "; ".join(per_trial)))
    if summary.confirming_trials:
        trials, spent = (
            count(summary.confirming_trials, "trial"),
            dollars(summary.confirming_cost_usd),
        )
        rows.append(("Confirming", f"{trials} of suspects, apart from these figures, cost {spent}"))
    if summary.retries:
        spent = f"whose lost attempts cost {dollars(summary.retry_cost_usd)}"
        rows.append(("Retries", f"{summary.retries:,} after provider errors, {spent}"))
    elif summary.retry_cost_usd:
        rows.append(("Cut short", f"earlier attempts cost {dollars(summary.retry_cost_usd)}"))
    if ran := _what_ran(run.provenance):
        rows.append(("Ran", ran))
    return rows


def _reliability(run: Run) -> list[tuple[str, str]]:
    k = len(run.summary.pass_hat_k)
    if k < 2:
        return []
    sizes = [tally_of(case.trials).trials for case in run.cases if case.pass_rate is not None]
    scope = "" if set(sizes) <= {k} else f", over the {count(sizes.count(k), 'case')} with {k}"
    every, some = run.summary.pass_hat_k[str(k)], run.summary.pass_at_k[str(k)]
    return [
        (f"pass^{k}", f"{percent(every)} (all of {k} trials pass{scope})"),
        (f"pass@{k}", f"{percent(some)} (at least one does)"),
    ]


def _saving(summary: Summary) -> str:
    saved = summary.saved_usd
    return f"saved {count(summary.cached_calls, 'call') if saved is None else dollars(saved)}"


def _cached(summary: Summary, source: str) -> str:
    calls = count(summary.cached_calls + summary.live_calls, "model call")
    calls += " that Kensa read" if summary.unread else ""
    live = count(summary.live_calls, "live call")
    spent = dollars(summary.known_spend_usd)
    if summary.cost_usd is None or summary.unread:
        live = f"at least {live}" if summary.live_calls else "the calls that Kensa can price"
        if summary.live_calls:
            spent = f"at least {spent}" if summary.known_spend_usd else "an unknown amount"
    return (
        f"{summary.cached_calls:,} of {calls}, from {source}; {_saving(summary)}, "
        f"and spent {spent} on {live}"
    )


def _cost(run: Run) -> str:
    summary = run.summary
    others = (("judge", summary.judge_cost_usd), ("simulated user", summary.user_cost_usd))
    costs = [("agent", summary.cost_usd), *(entry for entry in others if entry[1] != 0)]
    if not any(case.is_eval and case.trials for case in run.cases):
        costs = []
    if run.unfinished_spend_usd:
        costs.append(("unfinished trials", run.unfinished_spend_usd))
    text = ", ".join(f"{who} {dollars(cost)}" for who, cost in costs)
    known_usd = summary.known_spend_usd + (summary.saved_usd or 0.0)
    if known_usd and any(cost is None for _, cost in costs):
        text += f" (at least {dollars(known_usd)} in all)"
    return text


def code_of(provenance: Provenance) -> str:
    """Such as "main at 1a2b3c4d-dirty"."""
    return line(" at ".join(filter(None, [provenance.branch, commit_of(provenance)])))


def _what_ran(provenance: Provenance) -> str:
    prompts, tools = provenance.prompts_digest, provenance.tool_digests
    parts = [
        provenance.label and f'"{provenance.label}"',
        code_of(provenance),
        listed(provenance.models, 4),
        provenance.judge_models and f"judge {listed(provenance.judge_models, 2)}",
        prompts and f"prompts {prompts[:8]}",
        tools and f"tools {digest_of(tools)[:8]}",
    ]
    return ", ".join(shorten(line(str(part)), 200) for part in parts if part)
