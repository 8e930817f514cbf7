"""Plans a replay: the stored trials that today's suite still has, each with its recording."""

import os
from pathlib import Path

from msgspec.structs import replace

from kensa.core.errors import UsageError
from kensa.records.events import Request, RunStarted
from kensa.records.run import Run
from kensa.records.settings import Settings
from kensa.records.trial import TrialId
from kensa.runner.journal import folder_of, journal_of, read_events
from kensa.runner.plan import Selection

_KEY_VARIABLES = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"]


def keys_in_use() -> list[str]:
    return [name for name in _KEY_VARIABLES if os.environ.get(name)]


def set_placeholder_keys(request: Request) -> None:
    """The SDKs make no client without a key. No request leaves a replay, so any will do."""
    for name in _KEY_VARIABLES:
        if name in (request.key_variables or _KEY_VARIABLES):
            os.environ[name] = "replay"
        else:
            os.environ.pop(name, None)


def replay_request(stored: Run, now: Settings, keyword: str | None) -> Request:
    journal = journal_of(stored.run_id)
    started = next(read_events(journal), None) if journal.is_file() else None
    if not isinstance(started, RunStarted):
        raise UsageError(
            f"Run {stored.run_id} has no recording in {journal.parent}. "
            "Copy that folder from the machine that ran it; a merged run has none of its own."
        )
    then = started.request.settings
    judgements = (j for case in stored.cases for trial in case.trials for j in trial.judgements)
    judge_model = next((each.model for each in judgements if each.model), None)
    settings = replace(
        now,
        paths=then.paths,
        trials=max((case.configured_trials for case in stored.cases), default=1),
        no_judge=then.no_judge,
        judge_result=then.judge_result,
        judge_model=then.judge_model or judge_model,
        judge_provider=then.judge_provider,
        judge_base_url=then.judge_base_url,
        min_pass_rate=then.min_pass_rate,
        min_suite_pass_rate=None,
        max_cost_usd=None,
        retries=0,
        fail_fast=False,
    )
    return Request(
        settings=settings,
        keyword=keyword,
        pytest_args=started.request.pytest_args,
        only=[case.key for case in stored.cases],
        key_variables=started.request.key_variables,
    )


def recordings_of(stored: Run, index: int | None) -> dict[TrialId, Path]:
    folder = folder_of(stored.run_id).absolute()
    recordings = {
        case.trial_id(trial.index): folder / Path(trial.log).name
        for case in stored.cases
        for trial in case.trials
        if trial.log and index in (None, trial.index)
    }
    if not recordings:
        which = "no trial" if index is None else f"no trial {index}"
        raise UsageError(f"Run {stored.run_id} has {which} to replay. See `kensa show`.")
    return recordings


def recorded_only(selection: Selection, recordings: dict[TrialId, Path]) -> Selection:
    cases = []
    for each in selection.cases:
        indices = [index for index in each.indices if each.case.trial_id(index) in recordings]
        if each.outcome:
            cases.append(each)
        elif indices:
            case = replace(each.case, configured_trials=len(indices))
            cases.append(replace(each, case=case, indices=indices))
    return Selection(cases, selection.fingerprint)
