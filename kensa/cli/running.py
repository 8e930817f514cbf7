"""Joins the runner to the reports, for `kensa eval` and `kensa replay`."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kensa.cli.output import make_console
from kensa.core.errors import ExitCode, KensaError, UsageError
from kensa.core.files import remove_file, require_writable
from kensa.core.settings import load_settings, with_flags
from kensa.records.events import Request, RunEvent
from kensa.records.run import Run
from kensa.records.settings import Settings
from kensa.reports.files import write_reports
from kensa.reports.github import announce
from kensa.reports.progress import show_progress
from kensa.reports.summary import print_summary
from kensa.results.state import RunState
from kensa.results.store import encode_run, load_baseline, load_run
from kensa.runner.collection import collect, require_paths
from kensa.runner.host_process import HostProcess
from kensa.runner.link import Link, signals_to
from kensa.runner.plan import parse_shard, select
from kensa.runner.replay import (
    keys_in_use,
    recorded_only,
    recordings_of,
    replay_request,
    set_placeholder_keys,
)
from kensa.runner.resume import find_unfinished
from kensa.runner.runs import ReadyRun, open_run, run_trials

_REPORTS = ("junit_xml", "json_report", "markdown_report", "html_report")
_RUN_NOTHING = (
    "--collect-only",
    "--collectonly",
    "--co",
    "--help",
    "-h",
    "--fixtures",
    "--markers",
)


@dataclass(frozen=True, kw_only=True)
class EvalCommand:
    flags: dict[str, Any]
    keyword: str | None
    tags: list[str]
    pytest_args: list[str]
    shard: str | None
    baseline: str | None
    failed: bool
    resume: bool
    ray: str | None
    ray_env: list[str]
    recorded: bool


@dataclass(frozen=True, kw_only=True)
class ReplayCommand:
    run: str | None
    keyword: str | None
    trial: int | None
    pdb: bool
    ignore: list[str]
    workers: str | None
    json_report: str | None


class Screen:
    def __init__(self, as_json: bool, began: float, *, live: bool = True) -> None:
        self.began = began
        self._as_json = as_json
        self._live = live
        self.console = make_console(stderr=as_json)

    @contextlib.contextmanager
    def progress(self, state: RunState) -> Iterator[Callable[[RunEvent], None]]:
        if self._live:
            with show_progress(self.console, state) as show:
                yield show
        else:
            yield lambda _: None

    def report(self, run: Run, settings: Settings, *, for_ci: bool) -> int:
        try:
            write_reports(run, settings)
        finally:  # Verdicts are shown even if no report could be written.
            print_summary(self.console, run)
            if self._as_json:
                sys.stdout.buffer.write(encode_run(run))
                sys.stdout.flush()
        if for_ci:
            announce(run, sys.stderr if self._as_json else sys.stdout)
        return run.exit_code


class NothingToRun(KensaError):
    exit_code = ExitCode.NOTHING_RAN


def evaluate(command: EvalCommand, host: HostProcess | None, screen: Screen) -> int:
    # First of all, so that not even a usage error leaves an earlier run's report behind.
    for path in _reports(command.flags, sparing=command.baseline):
        remove_file(path)
    request = Request(
        settings=load_settings(command.flags),
        keyword=command.keyword,
        tags=command.tags,
        pytest_args=command.pytest_args,
        shard=parse_shard(command.shard) if command.shard else None,
        baseline=command.baseline,
        key_variables=keys_in_use(),
    )
    if listing := next((each for each in command.pytest_args if each in _RUN_NOTHING), None):
        raise UsageError(
            f"{listing} asks pytest to run nothing, and kensa eval always runs its trials. "
            f"Run `python -m pytest {listing}` instead."
        )
    if not command.recorded:
        request = replace(request, settings=replace(request.settings, **dict.fromkeys(_REPORTS)))
    if command.resume and command.failed:
        raise UsageError("--resume continues a run and --failed starts a new one. Choose one.")
    unfinished = find_unfinished() if command.resume else None
    if unfinished:
        request = unfinished.request_with(command.flags, request)
    settings = request.settings
    for path in _reports({name: getattr(settings, name) for name in _REPORTS}, request.baseline):
        require_writable(path)
    if unfinished:
        baseline = unfinished.baseline()
    else:
        baseline = load_baseline(command.baseline) if command.baseline else None
    if command.failed:
        request = _only_failed(request, paths_given=command.flags["paths"] is not None)
    require_paths(request.settings.paths)
    with _linked(_link_for(command, host)) as link:
        collected, order = collect(link, request)
        selection = select(collected, request)
        if unfinished:
            unfinished.reopen(request, collected, selection)
            state, journal = unfinished.state, unfinished.journal
            ready = ReadyRun(state, journal, order, collected, selection.cases, baseline)
        else:
            recorded = command.recorded and bool(selection.cases or request.shard)
            opened = open_run(request, collected, selection, baseline=baseline, recorded=recorded)
            ready = ReadyRun(*opened, order, collected, selection.cases, baseline)
        run = run_trials(ready, link, screen.progress, screen.began)
        return screen.report(run, settings, for_ci=command.recorded)


def replay(command: ReplayCommand, screen: Screen) -> int:
    stored = load_run(command.run)
    now = load_settings({"workers": 1 if command.pdb else command.workers})
    now = replace(now, **dict.fromkeys(_REPORTS))  # The files of the real run stay as they are.
    flags = {"replay_ignore": [*now.replay_ignore, *command.ignore]}
    settings = with_flags(now, flags | {"json_report": command.json_report})
    if settings.json_report:
        require_writable(Path(settings.json_report))
    request = replay_request(stored, settings, command.keyword)
    recordings = recordings_of(stored, command.trial)
    require_paths(request.settings.paths)
    set_placeholder_keys(request)
    with _linked(Link(HostProcess(with_terminal=command.pdb))) as link:
        collected, order = collect(link, request)
        selection = recorded_only(select(collected, request), recordings)
        if not selection.cases:
            raise NothingToRun(f"No stored trial of run {stored.run_id} matches today's evals.")
        state, journal = open_run(request, collected, selection, replay_of=stored.run_id)
        ready = ReadyRun(state, journal, order, collected, selection.cases, None, recordings)
        run = run_trials(ready, link, screen.progress, screen.began)
        return screen.report(run, settings, for_ci=False)


def _reports(paths: dict[str, Any], sparing: str | None) -> list[Path]:
    """A report may also be the baseline, which is then replaced only by a new result."""
    named = [Path(paths[name]) for name in _REPORTS if paths[name]]
    return [path for path in named if not sparing or path.resolve() != Path(sparing).resolve()]


def _only_failed(request: Request, *, paths_given: bool) -> Request:
    latest = load_run(None)
    failed = [case for case in latest.cases if case.fails_run]
    if not failed:
        raise NothingToRun(f"No case failed run {latest.run_id}, so --failed has none to run.")
    counts = {case.configured_trials for case in failed if case.is_eval}
    settings = replace(
        request.settings,
        paths=request.settings.paths if paths_given else sorted({case.file for case in failed}),
        trials=request.settings.trials or (counts.pop() if len(counts) == 1 else None),
    )
    return replace(request, settings=settings, only=[case.key for case in failed])


def _link_for(command: EvalCommand, host: HostProcess | None) -> Link:
    if command.ray is None:
        if command.ray_env:
            raise UsageError("--ray-env has no effect without --ray ADDRESS.")
        return Link(host)
    from kensa.runner.cluster import connect

    return connect(command.ray, command.ray_env)


@contextlib.contextmanager
def _linked(link: Link) -> Iterator[Link]:
    with signals_to(link):
        try:
            yield link
        finally:
            link.close(patiently=False)
