"""What each gate says of a judged run. The exit code is a fold over that, as is the headline."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from kensa.core.errors import ExitCode
from kensa.records.run import Overview, Run, RunHeader, StopReason, Summary
from kensa.records.trial import CaseId
from kensa.records.variants import VariantResult
from kensa.results.idle_variants import idle_variants
from kensa.results.scores import gated_scores
from kensa.results.verdicts import reaches

GateCode = Literal[
    "stop",
    "incomplete",
    "cases",
    "idle_variant",
    "suite_pass_rate",
    "score",
    "unsettled",
    "breach",
    "unprovable",
    "regression",
    "cost",
    "missing_cases",
    "nothing_compared",
    "still_failing",
    "coverage",
    "teardown",
    "nothing_ran",
]
GateState = Literal["passed", "doubtful", "failed"]
"""A `doubtful` gate lets the run through, with something that the reader should know."""

_EXIT_CODE_OF_STOP: dict[StopReason, ExitCode] = {
    "budget": ExitCode.CUT_SHORT,
    "unpriced": ExitCode.CUT_SHORT,
    "storage": ExitCode.CUT_SHORT,
    "internal": ExitCode.CUT_SHORT,
    "sigint": ExitCode.SIGINT,
    "sigterm": ExitCode.SIGTERM,
    "fail_fast": ExitCode.FAILED,
    "incurable": ExitCode.FAILED,
}
_FAILING = ("fail", "flaky", "error")


class GateResult(NamedTuple):
    code: GateCode
    state: GateState
    cases: Sequence[CaseId] = ()
    facts: Mapping[str, Any] = {}
    """What it went by. Only reports put these into words."""
    exit_code: ExitCode = ExitCode.FAILED
    """If it is the first gate that failed."""


def gates_of(run: Run | Overview) -> list[GateResult]:
    """Those that have something to say, in the order in which they are reported.

    An overview has no cases, and so has only the gates that its totals show.
    """
    if isinstance(run, Run):
        ran = any(trial.status != "skip" for case in run.cases for trial in case.trials)
        gates = [
            *_completion(run),
            *_cases(run),
            *_variants(run),
            *_suite_pass_rate(run),
            *(_scores(run) if ran else ()),
            *_baseline(run, ran=ran),
            *_whole_run(run, ran=ran),
        ]
        failing = [case.key for case in run.cases if case.verdict in _FAILING]
    else:
        gates, failing = [*_baseline(run, ran=True)], []
    let_through = all(gate.state != "failed" for gate in gates)
    if let_through and any(run.summary.verdicts.get(verdict) for verdict in _FAILING):
        # A case that may have got worse does not merely still fail.
        in_doubt = set(run.comparison.in_doubt if run.comparison else ())
        if (others := [key for key in failing if key not in in_doubt]) or not in_doubt:
            gates.append(GateResult("still_failing", "doubtful", others))
    return gates


def exit_code_of(gates: Iterable[GateResult]) -> ExitCode:
    return next((gate.exit_code for gate in gates if gate.state == "failed"), ExitCode.PASSED)


def suite_rates(
    summary: Summary, variants: Sequence[VariantResult]
) -> dict[str | None, float | None]:
    """Each variant is held to a gate alone, so that a good one cannot carry a bad one."""
    return {each.name: each.pass_rate for each in variants} or {None: summary.pass_rate}


def suite_too_low(header: RunHeader, pass_rate: float | None) -> bool | None:
    """None without --min-suite-pass-rate. A shard cannot know, and leaves it to the merge."""
    minimum = header.thresholds.min_suite_pass_rate
    if minimum is None:
        return None
    if header.shard or pass_rate is None:
        return False
    return not reaches(pass_rate, minimum)


def _completion(run: Run) -> Iterator[GateResult]:
    if run.stop:
        code = _EXIT_CODE_OF_STOP[run.stop.reason]
        yield GateResult("stop", "failed", facts={"message": run.stop.message}, exit_code=code)
    left = {case.key: case.configured_trials - len(case.trials) for case in run.cases}
    if short := [key for key, trials in left.items() if trials > 0]:
        yield GateResult("incomplete", "doubtful", short, {"trials": sum(left[k] for k in short)})


def _cases(run: Run) -> Iterator[GateResult]:
    if failing := [case.key for case in run.cases if case.fails_run]:
        yield GateResult("cases", "failed", failing)


def _variants(run: Run) -> Iterator[GateResult]:
    # The trials that a shard or a stopped run lacks may be those that use the change.
    for idle in () if run.shard or run.stop else idle_variants(run.cases):
        yield GateResult("idle_variant", "failed", facts=idle._asdict())


def _suite_pass_rate(run: Run) -> Iterator[GateResult]:
    minimum = run.thresholds.min_suite_pass_rate
    for variant, rate in suite_rates(run.summary, run.variants).items():
        if minimum is None or rate is None or run.shard:
            continue
        facts = {"variant": variant, "rate": rate, "minimum": minimum}
        if reaches(rate, minimum):
            yield GateResult("suite_pass_rate", "passed", facts=facts)
            continue
        # It fails through its cases, and a marker's min_pass_rate outranks it.
        failing = [case.key for case in run.cases if case.fails_run and case.variant == variant]
        yield GateResult("suite_pass_rate", "failed" if failing else "doubtful", failing, facts)


def _scores(run: Run) -> Iterator[GateResult]:
    for name, minimum in ({} if run.shard else run.thresholds.min_scores).items():
        for variant, score in gated_scores(run, name).items():
            passed = score.mean is not None and reaches(score.mean, minimum)
            facts = {"name": name, "variant": variant, "minimum": minimum, **score._asdict()}
            yield GateResult("score", "passed" if passed else "failed", facts=facts)


def _baseline(run: Run | Overview, *, ran: bool) -> Iterator[GateResult]:
    if not (comparison := run.comparison):
        return
    changes, against = comparison.changes, {"baseline": comparison.baseline}
    if unsettled := [each.key for each in changes if each.suspect == "unsettled"]:
        yield GateResult("unsettled", "doubtful", unsettled, against)
    if breaches := {each.key: each.breach for each in changes if each.has_unproved_breach}:
        yield GateResult("breach", "doubtful", [*breaches], against | {"breaches": breaches})
    if unprovable := [each.key for each in changes if each.unprovable]:
        yield GateResult("unprovable", "doubtful", unprovable, against)
    regressed = [each.key for each in changes if each.change == "regressed"]
    yield GateResult(
        "regression", "failed" if comparison.regressed else "passed", regressed, against
    )
    if found := comparison.cost_gate:
        state: GateState = "passed" if found == "within" else "doubtful"
        most, shift = run.thresholds.max_cost_increase, comparison.trial_cost_usd
        facts = {"found": found, "most": most, "shift": shift}
        yield GateResult("cost", "failed" if comparison.fails_on_cost else state, facts=facts)
    # A run that stopped, or in which nothing ran, has a better reason to give.
    if comparison.missing_cases and ran and not run.stop:
        missing = [each.key for each in changes if each.is_missing]
        state = "failed" if comparison.misses_most else "doubtful"
        yield GateResult("missing_cases", state, missing, against)
    if not comparison.shared_cases:
        yield GateResult("nothing_compared", "doubtful", facts=against)


def _whole_run(run: Run, *, ran: bool) -> Iterator[GateResult]:
    if run.shard and not run.cases:
        return
    if any(each.code == "low_coverage" for each in run.notices):
        yield GateResult("coverage", "failed")
    # Such a fixture outlives its trials, so a check in its teardown has no trial to fail.
    if any(each.code in ("session_teardown", "run_fixture_teardown") for each in run.notices):
        yield GateResult("teardown", "failed")
    if not ran and not run.stop:
        facts = {"skipped": bool(run.cases and run.complete)}
        yield GateResult("nothing_ran", "failed", facts=facts, exit_code=ExitCode.NOTHING_RAN)
