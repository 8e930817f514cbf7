"""Commands that run trials: eval and replay."""

import time
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from kensa.cli.output import HtmlOption, JsonOption, JsonReportOption, JunitOption, MarkdownOption

commands = typer.Typer()

_Keyword = Annotated[
    str | None, Option("-k", metavar="EXPR", help="Only tests and cases that match, as in pytest.")
]
_Workers = Annotated[
    str | None,
    Option("--workers", "-j", metavar="N|auto", help="Trials at once. Default: auto."),
]


def _value(metavar: str, text: str, panel: str | None = None) -> Any:
    """Values stay text here: flags, variables and pyproject.toml share one validator."""
    return Option(metavar=metavar, help=text, rich_help_panel=panel)


def _switch(name: str, text: str, panel: str | None = None) -> Any:
    return Option(name, help=text, rich_help_panel=panel)


class _PassesOnToPytest(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["pytest_args"] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


@commands.command("eval", cls=_PassesOnToPytest)
def evaluate(
    context: typer.Context,
    paths: Annotated[
        list[str] | None, Argument(metavar="[PATHS]", help="Default: tests/evals.")
    ] = None,
    keyword: _Keyword = None,
    tag: Annotated[list[str] | None, _value("T", "Only cases with this tag. Repeatable.")] = None,
    trials: Annotated[str | None, _value("N", "Trials of each case.")] = None,
    workers: _Workers = None,
    isolation: Annotated[str | None, _value("MODE", "auto, fork, spawn or reuse.")] = None,
    trial_timeout: Annotated[str | None, _value("S", "Seconds a trial. Default: 300.")] = None,
    judge_timeout: Annotated[str | None, _value("S", "Seconds a judgement. Default: 60.")] = None,
    no_judge: Annotated[bool, _switch("--no-judge", "Let judge checks through.")] = False,
    strict: Annotated[bool, _switch("--strict", "Make trace warnings errors.", "Gates")] = False,
    min_pass_rate: Annotated[
        str | None, _value("R", "Let a flaky case through at this pass rate.", "Gates")
    ] = None,
    min_suite_pass_rate: Annotated[
        str | None, _value("R", "Fail only if the mean pass rate is lower.", "Gates")
    ] = None,
    baseline: Annotated[
        str | None, _value("RUN", "Fail only on a regression from this run.", "Gates")
    ] = None,
    max_cost: Annotated[
        str | None, _value("USD", "Stop at this spend, judge included.", "Control")
    ] = None,
    retries: Annotated[
        str | None, _value("N", "Reruns after a provider's 429 or 5xx. Default: 2.", "Control")
    ] = None,
    fail_fast: Annotated[
        bool, _switch("--fail-fast", "Start no trial once a case fails the run.", "Control")
    ] = False,
    failed: Annotated[
        bool, _switch("--failed", "Only the cases that failed the latest run.", "Control")
    ] = False,
    resume: Annotated[
        bool, _switch("--resume", "Continue the latest unfinished run.", "Control")
    ] = False,
    shard: Annotated[str | None, _value("I/N", "Run one share of the cases.", "Machines")] = None,
    ray: Annotated[
        str | None, _value("ADDRESS", "Run trials on this Ray cluster.", "Machines")
    ] = None,
    ray_env: Annotated[
        list[str] | None, _value("NAME", "Forward this variable to Ray. Repeatable.", "Machines")
    ] = None,
    junit_xml: JunitOption = None,
    json_report: JsonReportOption = None,
    markdown_report: MarkdownOption = None,
    html_report: HtmlOption = None,
    as_json: JsonOption = False,
    unrecorded: Annotated[bool, Option("--unrecorded", hidden=True)] = False,
) -> None:
    """Run the evals, each trial in its own process. Arguments after -- go to pytest."""
    began = time.monotonic()
    from kensa.runner.host_process import HostProcess

    host = None if ray else HostProcess()
    from kensa.cli import running

    flags = {
        "paths": paths or None,
        "trials": trials,
        "workers": workers,
        "isolation": isolation,
        "trial_timeout": trial_timeout,
        "judge_timeout": judge_timeout,
        "no_judge": no_judge or None,
        "strict": strict or None,
        "min_pass_rate": min_pass_rate,
        "min_suite_pass_rate": min_suite_pass_rate,
        "max_cost": max_cost,
        "retries": retries,
        "fail_fast": fail_fast or None,
        "junit_xml": junit_xml,
        "json_report": json_report,
        "markdown_report": markdown_report,
        "html_report": html_report,
    }
    command = running.EvalCommand(
        flags=flags,
        keyword=keyword,
        tags=tag or [],
        pytest_args=context.meta["pytest_args"],
        shard=shard,
        baseline=baseline,
        failed=failed,
        resume=resume,
        ray=ray,
        ray_env=ray_env or [],
        recorded=not unrecorded,
    )
    raise typer.Exit(running.evaluate(command, host, running.Screen(as_json, began)))


@commands.command()
def replay(
    run: Annotated[str | None, Argument(metavar="[RUN]", help="Default: the latest.")] = None,
    keyword: _Keyword = None,
    trial: Annotated[int | None, Option(metavar="N", min=1, help="Only this trial.")] = None,
    pdb: Annotated[bool, _switch("--pdb", "Open the debugger where a trial fails.")] = False,
    ignore: Annotated[
        list[str] | None, _value("PATTERN", "A part of requests that always varies. Repeatable.")
    ] = None,
    workers: _Workers = None,
    json_report: JsonReportOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run stored trials again on today's code, with the recorded model replies. Tools do run."""
    began = time.monotonic()
    from kensa.cli import running

    command = running.ReplayCommand(
        run=run,
        keyword=keyword,
        trial=trial,
        pdb=pdb,
        ignore=ignore or [],
        workers=workers,
        json_report=json_report,
    )
    raise typer.Exit(running.replay(command, running.Screen(as_json, began, live=not pdb)))
