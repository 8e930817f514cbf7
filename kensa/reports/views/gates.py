"""Puts each gate into words, once: its part of the headline, and the reasons below it."""

import math
import shlex
from collections.abc import Sequence
from typing import NamedTuple, assert_never

from kensa.core.errors import ExitCode
from kensa.core.text import count, dollars
from kensa.records.run import Case, Overview, Run, Summary, Verdict
from kensa.records.trial import CaseId
from kensa.reports.document import Headline
from kensa.reports.scores import score_name
from kensa.reports.views.comparison import breach_words
from kensa.reports.wording import VERDICT_ORDER, case_labels, line, listed, shorten_name
from kensa.results.confirmation import MAX_TRIALS_OF_A_SUSPECT
from kensa.results.gates import GateCode, GateResult, gates_of

_MAX_NAMED = 20
_WORD_OF_EXIT_CODE: dict[int, str] = {
    ExitCode.FAILED: "Failed",
    ExitCode.NOTHING_RAN: "Nothing ran",
    ExitCode.SIGINT: "Interrupted",
    ExitCode.SIGTERM: "Interrupted",
}
_WORD_OF_DOUBT: dict[GateCode, str] = {
    "unsettled": "Unsettled",
    "breach": "Unsettled",
    "nothing_compared": "Nothing compared",
    "missing_cases": "Partly compared",
    "unprovable": "Cannot tell",
}
_WHY_IDLE = {
    "model_unused": "No trial of the variant '{variant}' sent a request to {what}. Check that the "
    "agent calls a model, and that the variant's `models` has the name that the agent asks for.",
    "file_unused": "No trial of the variant '{variant}' opened {what}. Vary the file that the "
    "agent reads.",
    "tool_unused": "No trial of the variant '{variant}' offered a model the tool {what}. Check "
    "the name. If a child process calls the model, pass --gateway.",
    "model_ignored": "The variant '{variant}' asked for {what}, and every reply came from "
    "{answered_by}, which is another variant's model. Use a server that has both models.",
}


class _Words(NamedTuple):
    headline: str = ""
    reasons: Sequence[str] = ()


def outcome(run: Run) -> Headline:
    """What heads every report, such as "Failed: 2 of 5 cases fail the run (3 pass, 2 flaky)"."""
    gates = gates_of(run)
    found = dict.fromkeys(filter(None, (_words(gate, run, gates).headline for gate in gates)))
    counts = verdict_counts(run.summary)
    if run.variant_names[1:]:
        counts += f" across {count(len(run.variant_names), 'variant')}"
    word, tone = headline(run)
    return Headline(word, f"{', '.join(found)} ({counts})" if found else counts, tone)


def headline(run: Run | Overview) -> tuple[str, Verdict]:
    """A run that exits 0 is a plain green "Passed" only if there is nothing more to know."""
    if run.exit_code != ExitCode.PASSED:
        tone: Verdict = "fail" if run.exit_code == ExitCode.FAILED else "flaky"
        return _WORD_OF_EXIT_CODE.get(run.exit_code, "Cut short"), tone
    doubts = [gate.code for gate in gates_of(run) if gate.state != "passed"]
    if word := next((word for code, word in _WORD_OF_DOUBT.items() if code in doubts), None):
        return word, "flaky"
    if "still_failing" in doubts:
        return "No regression" if run.comparison else "Within the gates", "flaky"
    return "Passed", "pass"


def reasons(run: Run, only: GateCode | None = None) -> list[str]:
    """What decided the exit code, beyond the verdicts, and what is still undecided."""
    gates = gates_of(run)
    chosen = (gate for gate in gates if only in (None, gate.code))
    return [line(text) for gate in chosen for text in _words(gate, run, gates).reasons]


def verdict_counts(summary: Summary) -> str:
    counts = [(summary.verdicts.get(verdict, 0), verdict) for verdict in VERDICT_ORDER]
    return ", ".join(f"{number:,} {verdict}" for number, verdict in counts if number) or "no cases"


def _words(gate: GateResult, run: Run, gates: Sequence[GateResult]) -> _Words:
    facts, failed, cases = gate.facts, gate.state == "failed", _evals(gate.cases)
    under = f" under {facts['variant']}" if facts.get("variant") else ""
    match gate.code:
        case "stop":
            return _Words(reasons=[facts["message"]])
        case "incomplete":
            left = count(facts["trials"], "trial")
            return _Words(reasons=[f"The run is incomplete: {left} did not run."])
        case "cases":
            every = count(_evals([case.key for case in run.cases]), "case")
            return _Words(f"{cases:,} of {every} {'fails' if cases == 1 else 'fail'} the run")
        case "suite_pass_rate":
            standing = "reaches" if gate.state == "passed" else "is below"
            said = [
                f"The suite's pass rate{under}, {facts['rate']:.1%}, {standing} "
                f"--min-suite-pass-rate {facts['minimum']:g}."
            ]
            if gate.state == "doubtful":
                said += [
                    "Each failing case is within its marker's min_pass_rate, which outranks it."
                ]
            return _Words(reasons=said)
        case "score":
            low = {e.facts["name"] for e in gates if (e.code, e.state) == ("score", "failed")}
            short = f"{count(len(low), 'score')} short of --min-score" * failed
            return _Words(short, [_score(gate, run, under)])
        case "unsettled":
            return _Words(count(cases, "suspected regression"), _unsettled(gate, run))
        case "breach":
            breaks = "breaks" if cases == 1 else "break"
            return _Words(f"{_names(gate, run, 3)} {breaks} a forbidding check", _breach(gate, run))
        case "unprovable":
            reason = (
                f"Passed too seldom in {facts['baseline']} for any trials to prove a fall, and "
                f"never now: {_names(gate, run, _MAX_NAMED)}. Make the baseline again with more "
                "trials, such as --trials 20, or give such a case a min_pass_rate."
            )
            return _Words(f"{_names(gate, run, 3)} may have stopped passing", [reason])
        case "regression":
            return _Words(reasons=[f"This is a regression from {facts['baseline']}."] * failed)
        case "cost":
            return _cost(gate)
        case "missing_cases":
            lacking = f"{cases:,} of the baseline's cases {'was' if cases == 1 else 'were'}"
            return _Words(f"{lacking} not measured", [_missing(gate, run)])
        case "nothing_compared":
            return _Words("no case is shared with the baseline")
        case "still_failing":
            return _Words(f"{count(cases, 'case')} still {'fails' if cases == 1 else 'fail'}")
        case "idle_variant":
            reason = _WHY_IDLE[facts["why"]].format(**facts)
            return _Words("a variant did not take effect", [f"{reason} [{facts['why']}]"])
        case "coverage":
            return _Words(reasons=["Coverage is below --cov-fail-under."])
        case "teardown":
            reason = "A fixture that trials share failed as it ended. The warning says how."
            return _Words("a teardown failed", [reason])
        case "nothing_ran":
            return _Words(
                reasons=["Every trial was skipped." if facts["skipped"] else "No eval ran."]
            )
        case _:
            assert_never(gate.code)


def _evals(keys: Sequence[CaseId]) -> int:
    """A case counts once, however many variants run it."""
    return len({key.under(None) for key in keys})


def _names(gate: GateResult, run: Run, most: int) -> str:
    labels = case_labels(run)
    return listed([shorten_name(labels.get(key, key.case), 60) for key in gate.cases], most)


def _score(gate: GateResult, run: Run, under: str) -> str:
    facts = gate.facts
    flag = f"--min-score {score_name(facts['name'])}={facts['minimum']:g}"
    if facts["mean"] is None:
        others = listed([score_name(each) for each in run.summary.scores], 5) or "none"
        return f"Nothing recorded the score of {flag}{under}. Recorded: {others}."
    standing = "is below" if gate.state == "failed" else "reaches"
    said = f"The mean score{under}, {facts['mean']:.6g}, {standing} {flag}."
    if filled := facts["filled"]:
        verb = "counts" if filled == 1 else "count"
        said += f" {count(filled, 'trial')} failed before recording it"
        said += f", and {verb} as {facts['floor']:g}."
    return said


def _cost(gate: GateResult) -> _Words:
    if gate.state == "passed":
        return _Words()
    flag, cost = f"--max-cost-increase {gate.facts['most']:g}", gate.facts["shift"]
    if gate.facts["found"] == "unknown" or not cost:
        unknown = (
            f"{flag} cannot be judged: a cost is unknown in this run or its baseline. "
            "Price the model in [tool.kensa.prices]; `kensa show -k CASE --trial 1` says why."
        )
        return _Words("a cost is unknown", [unknown])
    rise = f"A trial's cost rose from {dollars(cost.before)} to {dollars(cost.after)}"
    if gate.state == "failed":
        return _Words("the cost rose", [f"{rise}, more than {flag} allows."])
    doubt = "but within noise. More trials would tell"
    return _Words(reasons=[f"{rise}, more than {flag} allows, {doubt}."])


def _missing(gate: GateResult, run: Run) -> str:
    names, baseline = _names(gate, run, 5), gate.facts["baseline"]
    if gate.state != "failed":
        return f"In {baseline}, and not measured now: {names}."
    return (
        f"This run measured under half of the selected cases of {baseline}, and lacks {names}. "
        "If they were renamed or removed, write the baseline again: "
        "`kensa report --baseline-file FILE`."
    )


def _breach(gate: GateResult, run: Run) -> list[str]:
    labels, breaches = case_labels(run), gate.facts["breaches"]
    said = [
        f"{shorten_name(labels[key], 60)} {breach_words(breaches[key])}."
        for key in gate.cases[:_MAX_NAMED]
    ]
    return [
        *said,
        "That is no proven regression. Mend the agent or, if it did this before, write the "
        "baseline again. With min_pass_rate=1, any failure of a case fails the run.",
    ]


def _unsettled(gate: GateResult, run: Run) -> list[str]:
    keys = set(gate.cases)
    if not (cases := [case for case in run.cases if case.key in keys]):
        return []
    command = _resume(run, cases) or [
        *_rerun(cases, run.baseline_reference or gate.facts["baseline"]),
        *run.variant_flags,
    ]
    names = _names(gate, run, _MAX_NAMED)
    return [
        f"{count(len(cases), 'unsettled suspect')}, better before and failing now: {names}.",
        f"To settle {'them' if cases[1:] else 'it'}: `{shlex.join(command)}`",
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
