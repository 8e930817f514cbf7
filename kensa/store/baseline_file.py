"""Cuts a run down to a baseline that is fit to commit, and reads one back."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from kensa.core.errors import UsageError
from kensa.core.files import encode, read_document, write_file
from kensa.core.text import count
from kensa.records.baseline import BASELINE_SCHEMA, AnyBaseline, Baseline, BaselineCase
from kensa.records.comparison import Comparison
from kensa.records.run import RUN_SCHEMA, Run
from kensa.results.build import judge_again
from kensa.results.pairing import Measured, evals_of
from kensa.results.verdicts import tally_of

# Nothing is parsed: one that a merge conflict has damaged is still a baseline file.
_SCHEMA = re.compile(rb'"schema":\s*"kensa\.baseline/')
_ENDS_BYTES = 2048


def is_baseline_file(path: Path) -> bool:
    """A formatter that sorts keys puts the schema last."""
    try:
        with path.open("rb") as file:
            head = file.read(_ENDS_BYTES)
            file.seek(max(0, path.stat().st_size - _ENDS_BYTES))
            # UTF-16, which PowerShell writes, has a zero beside each letter.
            return bool(_SCHEMA.search((head + file.read()).replace(b"\0", b"")))
    except OSError:
        return False


def write_baseline(run: Run, path: Path, *, force: bool = False) -> None:
    if run.replay_of or run.shard or not run.complete:
        what, cure = (
            ("is a replay", f"Name the run that it replayed, {run.replay_of}.")
            if run.replay_of
            else ("is one shard", "Join the shards with `kensa merge` first.")
            if run.shard
            else ("is incomplete", "Finish it with `kensa eval --resume`.")
        )
        raise UsageError(f"Run {run.run_id} {what}, and cannot be a baseline file. {cure}")
    cases = sorted(evals_of(run), key=lambda case: case.key)
    if not any(case.tally.trials for case in cases):
        raise UsageError(f"Run {run.run_id} measured no eval. See why with `kensa show`.")
    if path.is_file() and path.stat().st_size and not is_baseline_file(path):
        raise UsageError(
            f"--baseline-file would replace {path}, which is no baseline file. "
            "Nothing was changed. Delete it, or name another."
        )
    if path.is_file() and not force:
        _refuse_if_worse(run, path)
    # A case to a line, so that a diff shows which of them moved.
    lines = b",\n".join(b"    " + encode(_counted(case)) for case in cases)
    head = (encode(BASELINE_SCHEMA), encode(replace(run.provenance, branch=None)))
    layout = b'{\n  "schema": %s,\n  "provenance": %s,\n%s  "cases": [\n%s\n  ]\n}\n'
    names = b'  "variant_names": %s,\n' % encode(run.variant_names) if run.variant_names else b""
    write_file(path, layout % (*head, names, lines))


def doubts_as_baseline(run: Run) -> Iterator[str]:
    if not run.summary.pass_rate:
        yield "No trial passed in this run, so no pass rate can fall from it."
    if run.scope.filtered:
        yield "The run left some evals out. Against this baseline, they will count as new."
    if not run.is_judged:
        yield "No judge was asked in this run, so its passes say too much."
    if few := sum(case.is_eval and 0 < tally_of(case.trials).trials < 5 for case in run.cases):
        yield f"With under 5 trials of {count(few, 'case')}, the gate errs more. Use --trials 5."


def read_baseline(path: Path) -> Baseline:
    """Named after its file."""
    try:
        stored = read_document(path, Baseline, BASELINE_SCHEMA)
    except UsageError as error:
        if error.__cause__ is None:
            raise
        cure = f"Restore it, or write it again: kensa report RUN --baseline-file {path}"
        raise UsageError(f"{error} {cure}") from error
    seen = set()
    for case in stored.cases:
        key = case.key
        if case.passes + sum(n for _, n in case.failures or ()) > case.trials or key in seen:
            excess = "passes" if case.passes > case.trials else "passes and failures"
            fault = "is there twice" if key in seen else f"has more {excess} than trials"
            raise UsageError(f"{path} is damaged: the case {case.id!r} {fault}. Write it again.")
        seen.add(key)
    return replace(stored, run_id=path.as_posix())


def read_baseline_copy(path: Path) -> AnyBaseline:
    """The copy that a run keeps of its baseline, under the name that it had then."""
    if is_baseline_file(path):
        return read_document(path, Baseline, BASELINE_SCHEMA)
    return read_document(path, Run, RUN_SCHEMA)


def _refuse_if_worse(run: Run, path: Path) -> None:
    try:
        earlier = read_baseline(path)
    except UsageError:
        return  # Writing it again is the cure for a damaged one.
    comparison = judge_again(run, run.cases, earlier).comparison
    if harm := comparison and _harm_in(comparison):
        raise UsageError(
            f"Run {run.run_id} {harm} {path}, so nothing was changed. "
            f"See how with `kensa compare {shlex.quote(str(path))} {run.run_id}`, "
            "and give --force to accept it as the baseline."
        )


def _harm_in(comparison: Comparison) -> str | None:
    """Why the gate would guard less after the change."""
    new = (each.after for each in comparison.changes if each.change == "new")
    if comparison.regressed:
        return "is a regression from"
    if comparison.misses_most:
        return "measured under half of the cases in"
    if comparison.left_out:
        return f"was not asked to run {count(comparison.left_out, 'case')} in"
    if comparison.missing_cases and any(each and each.trials and not each.passes for each in new):
        return "has a new case that always fails, which may be one that it lacks of"
    return None


def _counted(case: Measured) -> BaselineCase:
    failures = None
    if case.failures is not None and case.tally.passes < case.tally.trials:
        failures = sorted(case.failures.items(), key=encode)
    return BaselineCase(
        test=case.key.test,
        id=case.key.case,
        params=case.key.params,
        variant=case.key.variant,
        passes=case.tally.passes,
        trials=case.tally.trials,
        failures=failures,
        digest=case.digest,
        prompt_digests=sorted(case.prompt_digests),
        costs_usd=sorted(float(f"{cost:.6g}") for cost in case.costs_usd),
        scores=dict(sorted(case.scores.items())),
    )
