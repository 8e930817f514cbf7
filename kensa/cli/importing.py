"""Commands that bring traces in and browse them: connect, import and traces."""

from enum import StrEnum
from typing import Annotated

import typer

from kensa.cli.output import JsonOption, make_console, print_result

commands = typer.Typer()
connect = typer.Typer(help="Connect to a service that holds your traces.", no_args_is_help=True)
traces = typer.Typer(help="Browse imported traces.", no_args_is_help=True)
commands.add_typer(connect, name="connect")
commands.add_typer(traces, name="traces")

_LISTED = 50
_NONE_FOUND = "No imported trace matches. `kensa import --source FILE` brings some in."
_Tool = Annotated[str | None, typer.Option(help="Only traces that called this tool.")]
_Errors = Annotated[bool, typer.Option("--errors", help="Only traces with a failed run or tool.")]


class Source(StrEnum):
    auto = "auto"
    otlp = "otlp"
    json = "json"
    jsonl = "jsonl"
    langfuse = "langfuse"
    run = "run"


@commands.command("import")
def import_command(
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="SOURCE", help="The same as --source.")
    ] = None,
    kind: Annotated[
        Source, typer.Option("--from", case_sensitive=False, help="What kind of source it is.")
    ] = Source.auto,
    source: Annotated[
        list[str] | None, typer.Option(help="A file, a folder or a run. May be repeated.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(help="Langfuse: from this date, time, or age such as 7d.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(help="Langfuse: up to this date, time or age.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Langfuse: the newest N traces; 1,000 by default.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Import production traces, with private values redacted."""
    from kensa.core.settings import load_settings
    from kensa.importing.display import outcome_lines, progress_bar
    from kensa.importing.importer import import_traces
    from kensa.importing.sources import DEFAULT_LIMIT, choose_sources

    settings = load_settings()
    given = [*(source or []), *(paths or [])]
    with progress_bar(make_console(stderr=True)) as progress:
        sources = choose_sources(kind, given, progress, since=since, until=until, limit=limit)
        outcome = import_traces(sources, settings, progress)
    print_result(outcome, outcome_lines(outcome), as_json=as_json)
    if kind is Source.langfuse and not (given or limit) and outcome.found >= DEFAULT_LIMIT:
        typer.echo(f"Stopped at the newest {DEFAULT_LIMIT:,} traces: raise --limit.", err=True)


@connect.command("langfuse")
def connect_langfuse(
    endpoint: Annotated[
        str | None,
        typer.Option(help="By default LANGFUSE_BASE_URL, LANGFUSE_HOST or Langfuse Cloud."),
    ] = None,
    public_key_env: Annotated[
        str, typer.Option(help="The variable that holds the public key.")
    ] = "LANGFUSE_PUBLIC_KEY",
    secret_key_env: Annotated[
        str, typer.Option(help="The variable that holds the secret key.")
    ] = "LANGFUSE_SECRET_KEY",
    as_json: JsonOption = False,
) -> None:
    """Check Langfuse keys, and store the endpoint and the names of their variables."""
    from msgspec.structs import asdict

    from kensa.importing.langfuse import connection
    from kensa.onboarding.project import update_settings

    made, project = connection.connect(
        endpoint, public_key_env=public_key_env, secret_key_env=secret_key_env
    )
    update_settings(trace_source=made.provider)
    lines = [
        f"Connected to project {project!r} at {made.endpoint}.",
        f"{connection.CONNECTION_FILE} holds the endpoint and the variables' names, and no key.",
        "Next: `kensa import --from langfuse --since 7d`.",
    ]
    print_result(asdict(made) | {"project": project}, lines, as_json=as_json)


@traces.command("list")
def list_traces(
    limit: Annotated[
        int | None, typer.Option(min=1, help=f"At most N; {_LISTED} by default, all with --json.")
    ] = None,
    tool: _Tool = None,
    errors: _Errors = False,
    as_json: JsonOption = False,
) -> None:
    """List imported traces, newest first."""
    from kensa.importing.browsing import matching, newest
    from kensa.importing.display import list_row, table_lines

    shown = limit or (None if as_json else _LISTED)
    found = newest(matching(tool=tool, errors=errors), shown and shown + 1)
    lines = [_NONE_FOUND]
    if found and not as_json:
        lines = list(table_lines(found[:shown], make_console().width))
        lines += ["There are more: raise --limit."] * (len(found) > len(found[:shown]))
    print_result([list_row(trace) for trace in found[:shown]], lines, as_json=as_json)


@traces.command("get")
def get_trace(
    trace_id: Annotated[str, typer.Argument(metavar="ID", help="An id, or its unique prefix.")],
    as_json: JsonOption = False,
) -> None:
    """Show one trace: its input, tool calls and output."""
    from kensa.importing.browsing import find_trace
    from kensa.importing.display import trace_lines

    trace = find_trace(trace_id)
    print_result(trace, trace_lines(trace), as_json=as_json)


@traces.command("sample")
def sample_traces(
    size: Annotated[int, typer.Option("--count", "-n", min=1, help="How many.")] = 5,
    seed: Annotated[int | None, typer.Option(help="Draw the same ones each time.")] = None,
    tool: _Tool = None,
    errors: _Errors = False,
    as_json: JsonOption = False,
) -> None:
    """Show a few traces, drawn at random."""
    from kensa.importing.browsing import matching, sample
    from kensa.importing.display import trace_lines

    drawn = sample(matching(tool=tool, errors=errors), size, seed)
    lines = [line for trace in drawn for line in ("", *trace_lines(trace))][1:]
    print_result(drawn, lines or [_NONE_FOUND], as_json=as_json)
