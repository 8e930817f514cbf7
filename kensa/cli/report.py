"""`kensa report` and `kensa export`, which take a stored run elsewhere."""

import sys
from typing import Annotated

import typer

from kensa.cli.output import Flags, JsonOption, LatestRun, print_json, print_result, with_options
from kensa.core.errors import UsageError
from kensa.core.options import OPTIONS, REPORT_OPTIONS

commands = typer.Typer()


@commands.command()
@with_options(*REPORT_OPTIONS)
def report(
    run: LatestRun = None,
    *,
    flags: Flags,
    baseline_file: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Write a small baseline, fit to commit.", rich_help_panel="Reports"
        ),
    ] = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Replace the baseline file even with a run that would guard less.",
            rich_help_panel="Reports",
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Write a stored run in any report format."""
    from kensa.api import stored
    from kensa.reports.wording import line
    from kensa.store.store import Store

    if not (any(flags.values()) or baseline_file or as_json):
        named = ", ".join(OPTIONS[name].flag for name in REPORT_OPTIONS)
        raise UsageError(
            f"Name a report to write, with a file: {named}, --baseline-file. "
            "`kensa show` prints a run."
        )
    if force and not baseline_file:
        raise UsageError("--force has no effect without --baseline-file FILE.")
    reported, paths, cautions = stored.report(Store(), run, flags, baseline_file, force=force)
    for path in paths:
        print(line(f"Wrote {path} from run {reported.run_id}."), file=sys.stderr)
    for caution in cautions:
        print(line(f"Warning: {caution}"), file=sys.stderr)
    if as_json:
        print_json(reported)


@commands.command()
def export(
    run: LatestRun = None,
    *,
    otlp: Annotated[str, typer.Option(metavar="URL", help="A collector of OTLP over HTTP.")],
    as_json: JsonOption = False,
) -> None:
    """Send a run's traces, with case, trial and status, to an OpenTelemetry collector."""
    from kensa.reports import export
    from kensa.store.store import Store

    store = Store()
    done = export.export(
        store.load(run), otlp, read_whole=store.whole_trial, first_span_ns=store.first_span_ns
    )
    print_result(done, done.lines(), as_json=as_json)
