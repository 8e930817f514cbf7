"""Commands that run trials: eval, replay and blame."""

import contextlib
import sys
import time
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from kensa.cli.debugging import debugging_of
from kensa.cli.output import Flags, JsonOption, with_options
from kensa.core.errors import UsageError
from kensa.core.options import OPTIONS

commands = typer.Typer()

Keyword = Annotated[
    str | None,
    Option("-k", metavar="EXPR", help="Only tests, cases and tags that match, as in pytest."),
]
LatestRun = Annotated[str | None, Argument(metavar="RUN", help="Default: the latest.")]
_Ignore = Annotated[
    list[str] | None,
    Option(metavar="PATTERN", help="A part of requests that always varies. Repeatable."),
]


def _value(metavar: str, text: str, panel: str | None = None) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel=panel)


def _switch(name: str, text: str, panel: str | None = None) -> Any:
    return Option(name, help=text, rich_help_panel=panel)


class _PassesOnToPytest(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.meta["pytest_args"] = args[split + 1 :]
        return super().parse_args(ctx, args[:split])


@commands.command("eval", cls=_PassesOnToPytest)
@with_options(*(name for name, option in OPTIONS.items() if option.help))
def evaluate(
    context: typer.Context,
    paths: Annotated[
        list[str] | None, Argument(metavar="PATHS", help="Default: tests/evals.")
    ] = None,
    *,
    keyword: Keyword = None,
    tag: Annotated[list[str] | None, _value("T", "Only cases with this tag. Repeatable.")] = None,
    case: Annotated[
        list[str] | None, _value("ID", "Only the case with this id. Repeatable.")
    ] = None,
    flags: Flags,
    pdb: Annotated[
        bool, _switch("--pdb", "Open the debugger where a trial fails. Implies -s.", "Debugging")
    ] = False,
    no_capture: Annotated[
        bool, _switch("-s", "One trial at a time, on the terminal, with no timeout.", "Debugging")
    ] = False,
    cached: Annotated[
        str | None,
        _value("RUN", "Serve unchanged model requests from this run's recordings.", "Control"),
    ] = None,
    failed: Annotated[
        bool, _switch("--failed", "Only the cases that failed the latest run.", "Control")
    ] = False,
    resume: Annotated[
        bool, _switch("--resume", "Continue the latest unfinished run.", "Control")
    ] = False,
    resume_run: Annotated[
        str | None, _value("RUN", "Continue this unfinished run.", "Control")
    ] = None,
    shard: Annotated[str | None, _value("I/N", "Run one share of the cases.", "Machines")] = None,
    ray: Annotated[
        str | None, _value("ADDRESS", "Run trials on this Ray cluster.", "Machines")
    ] = None,
    ray_env: Annotated[
        list[str] | None, _value("NAME", "Forward this variable to Ray. Repeatable.", "Machines")
    ] = None,
    as_json: JsonOption = False,
    unrecorded: Annotated[bool, Option("--unrecorded", hidden=True)] = False,
) -> None:
    """Run the evals, each trial in its own process. Arguments after -- go to pytest."""
    began = time.monotonic()
    from kensa.runner.host_process import HostProcess

    debugging = debugging_of(context.meta["pytest_args"], pdb=pdb, no_capture=no_capture)
    if ray and debugging.on_terminal:
        raise UsageError("--pdb and -s need this machine's terminal. Leave out --ray.")
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        host = None if ray else HostProcess(with_terminal=debugging.on_terminal)
    from kensa.cli import running

    command = running.EvalCommand(
        flags={**debugging.flags(flags), "paths": paths or None},
        keyword=keyword,
        tags=tag or [],
        case_ids=case or [],
        pytest_args=debugging.pytest_args,
        post_mortem=debugging.post_mortem,
        shard=shard,
        baseline=flags["baseline"],
        cached=cached,
        failed=failed,
        resume=resume or resume_run is not None,
        resume_run=resume_run,
        recorded=not unrecorded,
    )
    screen = running.Screen(as_json, began, live=not debugging.on_terminal)
    raise typer.Exit(running.evaluate(command, screen, host, ray, ray_env or []))


@commands.command()
@with_options("workers", "json_report")
def replay(
    run: LatestRun = None,
    *,
    keyword: Keyword = None,
    trial: Annotated[int | None, Option(metavar="N", min=1, help="Only this trial.")] = None,
    pdb: Annotated[bool, _switch("--pdb", "Open the debugger where a trial fails.")] = False,
    ignore: _Ignore = None,
    flags: Flags,
    as_json: JsonOption = False,
) -> None:
    """Run stored trials again on today's code, with the recorded model replies. Tools do run."""
    began = time.monotonic()
    from kensa.cli import running

    screen = running.Screen(as_json, began, live=not pdb)
    raise typer.Exit(
        running.replay(
            run, flags, screen, keyword=keyword, index=trial, pdb=pdb, ignore=ignore or []
        )
    )


@commands.command()
@with_options("max_cost", "workers")
def blame(
    run: LatestRun = None,
    *,
    keyword: Annotated[str, Option("-k", metavar="CASE", help="The case, as for `kensa show`.")],
    trial: Annotated[
        int | None, Option(metavar="N", min=1, help="Default: its first failed trial.")
    ] = None,
    trials: Annotated[
        int, Option(metavar="M", min=1, max=1000, help="Trials at each point of the search.")
    ] = 8,
    ignore: _Ignore = None,
    flags: Flags,
    as_json: JsonOption = False,
) -> None:
    """Find the model reply that doomed a failed trial, by running on from its recording."""
    from kensa.cli import blaming

    raise typer.Exit(
        blaming.blame(
            run, keyword, flags, index=trial, trials=trials, ignore=ignore or [], as_json=as_json
        )
    )
