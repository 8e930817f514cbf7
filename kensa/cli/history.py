"""Commands that read stored runs: runs, show, report, compare, merge and clean."""

from typing import Annotated

import typer

from kensa.cli.output import Flags, JsonOption, with_options
from kensa.core.options import REPORT_OPTIONS

commands = typer.Typer()

_RUN = "A run id, its unique prefix, a result file or a bundle."
_Run = Annotated[str | None, typer.Argument(metavar="RUN", help=f"{_RUN} By default, the latest.")]


@commands.command()
def runs(
    limit: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="List the newest N. By default 20; all with --json."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the stored runs, newest first."""
    from kensa.cli import stored_runs

    stored_runs.list_runs(limit, as_json)


@commands.command()
def show(
    run: _Run = None,
    keyword: Annotated[
        str | None, typer.Option("-k", metavar="EXPR", help="Show the cases that match.")
    ] = None,
    trial: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Show this trial, step by step.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a stored run, a case, or one trial."""
    from kensa.cli import stored_runs

    stored_runs.show(run, keyword, trial, as_json)


@commands.command()
@with_options(*REPORT_OPTIONS)
def report(
    run: _Run = None,
    *,
    flags: Flags,
    baseline_file: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Write a small baseline, fit to commit.", rich_help_panel="Reports"
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a stored run in any report format."""
    from kensa.cli import stored_runs

    stored_runs.report(run, flags, baseline_file, as_json)


@commands.command()
@with_options("max_cost_increase")
def compare(
    base: Annotated[str, typer.Argument(metavar="BASE", help="A baseline file, or any RUN.")],
    run: _Run = None,
    *,
    flags: Flags,
    as_json: JsonOption = False,
) -> None:
    """Show what changed since a baseline, and exit as `kensa eval --baseline` would."""
    from kensa.cli import stored_runs

    raise typer.Exit(stored_runs.compare(base, run, flags, as_json))


@commands.command()
@with_options("max_cost_increase", *REPORT_OPTIONS)
def merge(
    shards: Annotated[
        list[str], typer.Argument(metavar="RUN", help=f"The result of each shard. {_RUN}")
    ],
    baseline: Annotated[
        str | None, typer.Option(metavar="RUN", help="Fail only on a regression from this run.")
    ] = None,
    min_suite_pass_rate: Annotated[
        float | None,
        typer.Option(metavar="R", help="The suite's gate. By default, that of the shards."),
    ] = None,
    *,
    flags: Flags,
    as_json: JsonOption = False,
) -> None:
    """Join the results of `kensa eval --shard` into one run."""
    from kensa.cli import stored_runs

    raise typer.Exit(stored_runs.merge(shards, baseline, min_suite_pass_rate, flags, as_json))


@commands.command()
def clean(
    keep: Annotated[
        int, typer.Option(min=0, metavar="N", help="Keep the latest N whole runs, and all since.")
    ] = 10,
    yes: Annotated[bool, typer.Option("--yes", help="Remove them without asking.")] = False,
    as_json: JsonOption = False,
) -> None:
    """List old runs, then remove them. Keeps any that the configuration names."""
    from kensa.cli import cleaning

    cleaning.clean(keep, yes=yes, as_json=as_json)
