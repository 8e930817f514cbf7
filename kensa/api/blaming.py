"""Finds the failed trial that `kensa blame` names, and runs the search on it."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from kensa.core.errors import ExitCode, UsageError
from kensa.core.text import count, dollars
from kensa.experiments.blame.differences import Agent, edits_between, removable_sentences
from kensa.experiments.blame.earlier_runs import agents_of, better_run, earlier_case
from kensa.experiments.blame.edits import EditBlame
from kensa.experiments.blame.replies import ReplyBlame, new_blame
from kensa.experiments.opening import recording_of
from kensa.experiments.stored_requests import request_to_rerun
from kensa.records.blame import Blame
from kensa.records.replay import ALL_LIVE
from kensa.records.run import Case, Run
from kensa.records.settings import Settings
from kensa.records.trial import Trial
from kensa.reports.wording import case_labels, doubt, listed, named_cases, outcome, passes
from kensa.results.verdicts import counts_as_failed
from kensa.runner.experiment import Job
from kensa.runner.pool import HostPool, LocalPool, signals_to
from kensa.runner.runs import run_experiment
from kensa.store.baseline_file import is_baseline_file
from kensa.store.store import Store
from kensa.traces.workspace_text import VARYING_IN_A_WORKSPACE

_SIGNALS = {"sigint": ExitCode.SIGINT, "sigterm": ExitCode.SIGTERM}


@dataclass(frozen=True)
class Blamed:
    case: Case
    found: Blame
    spend: str
    """In a sentence."""
    exit_code: ExitCode


def blame_reply(
    store: Store,
    reference: str | None,
    keyword: str,
    settings: Settings,
    say: Callable[[str], None],
    *,
    index: int | None = None,
    trials: int = 8,
    pool: HostPool | None = None,
) -> Blamed:
    stored = store.load(reference)
    case, trial = _failed_trial(stored, keyword, index)
    with tempfile.TemporaryDirectory(prefix="kensa-blame-") as scratch:
        search = new_blame(store, stored, case, trial, settings, trials, Path(scratch))
        search.on_batch = lambda batch: say(f"Keeping {batch.kept}: {count(batch.trials, 'trial')}")
        return _run(search, stored, say, pool)


def blame_edit(
    store: Store,
    reference: str | None,
    keyword: str,
    settings: Settings,
    say: Callable[[str], None],
    *,
    against: str | None,
    check: bool = False,
    index: int | None = None,
    trials: int = 8,
    pool: HostPool | None = None,
) -> Blamed:
    """Among the edits since the run `against` or, with none, among today's sentences."""
    stored, ignore = store.load(reference), settings.replay_ignore
    case, trial = _failed_trial(stored, keyword, index)
    if trial.work:
        ignore = [*(each.pattern for each in VARYING_IN_A_WORKSPACE), *ignore]
    request = request_to_rerun(store, stored, settings, variants=[case.variant], offline=False)
    if request.settings.remote_agents:
        raise UsageError("kensa blame cannot edit a remote agent's requests, which are its own.")
    if settings.max_cost_usd is not None and trial.unpriced:
        raise UsageError(f"--max-cost cannot cap what it cannot count: {trial.unpriced[0]}")
    agents, base = _agents(store, stored, case, ignore), None
    if against is None:
        edits = removable_sentences(agents, ignore)
    else:
        base, earlier = _earlier(store, against, stored, case)
        edits = edits_between(_agents(store, base, earlier, ignore), agents, ignore)
    tried = [each for each in edits if each.reversals]
    found = Blame(
        case=case.id,
        trial=trial.index,
        reply=None,
        tool=None,
        points=[],
        outcome="more_trials" if tried else "elsewhere" if base else "none",
        run_id=stored.run_id,
        replies=trial.llm_turns or 0,
        searched="edits" if base else "sentences",
        against=base.run_id if base else None,
        tried=len(tried),
        not_tried=[each.edit for each in edits if not each.reversals],
    )
    if not tried:
        return Blamed(case, found, "Nothing was spent.", ExitCode.PASSED)
    recording = recording_of(store, stored, trial, settings)
    only = None if check else [case.eval_key]
    searching = replace(request.settings, trials=1, replay_ignore=ignore)
    request = replace(request, settings=searching, only=only)
    with tempfile.TemporaryDirectory(prefix="kensa-blame-") as scratch:
        search = EditBlame(
            job=Job(store=store, request=replace(request, skips_smoke=check)),
            scratch=Path(scratch),
            stored=stored,
            case=case,
            trial=trial,
            agents=agents,
            edits=tried,
            found=found,
            trials=trials,
            checks=check,
            say=say,
            replay=replace(recording, keep=0, on_miss=ALL_LIVE)
            if recording.answers_tools
            else None,
        )
        say(f"Searching {count(len(tried), 'edit' if base else 'sentence')}.")
        return _run(search, stored, say, pool)


def _agents(store: Store, run: Run, case: Case, ignore: Sequence[str]) -> list[Agent]:
    if not (agents := agents_of(store, run, case, ignore)):
        raise UsageError(
            f"Run {run.run_id} has no recorded model request for {case.id!r} here. Name a run "
            "or a bundle with its recordings. An agent in a child process needs --gateway."
        )
    return agents


def _earlier(store: Store, against: str, run: Run, case: Case) -> tuple[Run, Case]:
    if is_baseline_file(store.root / against):
        better = better_run(store, run, case)
        cure = (
            f"Run {better.run_id} would serve: --against {better.run_id}"
            if better
            else "Name a stored run or a bundle in which the case did better."
        )
        raise UsageError(f"{against} is a baseline file, which holds no prompts. {cure}")
    base = store.load(against)
    if (earlier := earlier_case(base, run, case)) is None:
        lacks = "is the run that is blamed" if base.run_id == run.run_id else f"lacks {case.id!r}"
        raise UsageError(f"{against} {lacks}. Name a run in which the case did better.")
    if (earlier.pass_rate or 0) <= (case.pass_rate or 0):
        raise UsageError(
            f"{case.id!r} did no better in run {base.run_id}: it passed {passes(earlier)} trials, "
            f"and now {passes(case)}. Name another run, or search today's prompts with --prompt."
        )
    return base, earlier


def _run(
    search: ReplyBlame | EditBlame, stored: Run, say: Callable[[str], None], pool: HostPool | None
) -> Blamed:
    case = search.case
    say(f"Blaming {case_labels(stored)[case.key]}, trial {search.trial.index} of {stored.run_id}.")
    say(_estimate(search))
    say("The agent's tools run again in every trial, unless they are mocked.")
    with signals_to(pool := pool or LocalPool()):
        found = run_experiment(search, pool)
    spent = f"{count(found.trials, 'trial')} spent {dollars(found.known_spend_usd)}"
    unpriced = next((why for each in search.trials_run for why in each.unpriced), None)
    spend = f"{spent}, and more that is unknown: {unpriced}" if unpriced else f"{spent}."
    if found.unread:
        spend = f"{spend.removesuffix('.')}. {doubt(found.unread)}"
    stopped = _SIGNALS.get(search.stop.reason if search.stop else "", ExitCode.CUT_SHORT)
    return Blamed(case, found, spend, stopped if found.stopped else ExitCode.PASSED)


def _estimate(blame: ReplyBlame | EditBlame) -> str:
    search, cap_usd = blame.search, blame.job.request.settings.max_cost_usd
    likely = f"about {count(search.likely_trials, 'trial')}"
    if (each_usd := blame.likely_trial_usd) is None:
        return f"Likely spend: unknown, for {likely}; at most {search.most_trials:,}."
    most = f"{dollars(each_usd * search.most_trials)} for {search.most_trials:,}"
    cap = "" if cap_usd is None else f" --max-cost stops it at {dollars(cap_usd)}."
    spend = dollars(each_usd * search.likely_trials)
    return f"Likely spend: {spend} for {likely}; {most} if the answer stays unclear.{cap}"


def _failed_trial(run: Run, keyword: str, index: int | None) -> tuple[Case, Trial]:
    labels = case_labels(run)
    cases = named_cases(run, keyword)
    if not cases:
        names = listed(list(labels.values()), 8) or "none"
        raise UsageError(f"No case of run {run.run_id} matches {keyword!r}. Its cases: {names}.")
    failing = [case for case in cases if any(map(counts_as_failed, case.every_trial))]
    if len(failing) > 1:
        names = listed([labels[case.key] for case in failing], 8)
        raise UsageError(f"-k {keyword!r} matches {len(failing)} failed cases. Name one: {names}.")
    case = (failing or cases)[0]
    failed = [each for each in case.every_trial if counts_as_failed(each)]
    if found := next((each for each in failed if index in (None, each.index)), None):
        return case, found
    if not failed:
        ended = listed(sorted({outcome(each) for one in cases for each in one.every_trial}), 8)
        raise UsageError(
            f"The agent failed no trial of {keyword!r} in run {run.run_id}, so there is nothing "
            f"to blame. Outcomes: {ended or 'none'}."
        )
    numbers = listed([str(each.index) for each in failed], 10)
    raise UsageError(f"{labels[case.key]} has no failed trial {index}. These failed: {numbers}.")
