"""Commands that turn traces into evals: inspect and generate."""

from enum import StrEnum
from typing import Annotated, Any, Literal

import typer

from kensa.cli.output import JsonOption, print_result
from kensa.core.errors import ExitCode

commands = typer.Typer()
inspect = typer.Typer(help="Find eval ideas in imported traces, and decide.", no_args_is_help=True)
commands.add_typer(inspect, name="inspect")

_Ids = Annotated[list[str] | None, typer.Argument(metavar="ID", show_default=False)]
_All = Annotated[bool, typer.Option("--all", help="Every pending idea.")]


class _Status(StrEnum):
    pending = "pending"
    approved = "approved"
    rejected = "rejected"
    generated = "generated"


@inspect.command()
def mine(
    limit: Annotated[int, typer.Option(min=1, help="The most ideas to add at once.")] = 100,
    as_json: JsonOption = False,
) -> None:
    """Propose ideas: errors, loops, outliers, and an example of each tool path."""
    from kensa.ideas import display, mining

    mined = mining.mine(limit=limit)
    print_result(mined, display.mined_lines(mined), as_json=as_json)


def _check(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{text} Repeatable.")


@inspect.command()
def add(
    trace_id: Annotated[
        str, typer.Argument(metavar="TRACE_ID", help="An imported trace's id, or its start.")
    ],
    idea_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Default: incident_ and the trace's.")
    ] = None,
    include: Annotated[list[str] | None, _check("--include", "TOOL", "It must be called.")] = None,
    exclude: Annotated[list[str] | None, _check("--exclude", "TOOL", "It must not be.")] = None,
    judge: Annotated[list[str] | None, _check("--judge", "TEXT", "A criterion to meet.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Make an idea of one trace: its conversation, and its tools' real results as mocks."""
    from kensa.ideas import display, incidents
    from kensa.importing.browsing import find_trace

    checks = {"include": include or [], "exclude": exclude or [], "judge": judge or []}
    added = incidents.add_incident(find_trace(trace_id), idea_id, checks)
    print_result(added, display.added_lines(added), as_json=as_json)


@inspect.command("list")
def list_ideas(
    status: Annotated[
        _Status | None, typer.Option(case_sensitive=False, help="Only ideas with this status.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the ideas."""
    from kensa.ideas import display, store

    ideas = [entry.idea for entry in store.load_entries() if status in (None, entry.idea.status)]
    print_result(ideas, display.listed_lines(ideas, status), as_json=as_json)


@inspect.command()
def lint(as_json: JsonOption = False) -> None:
    """Check the ideas against their schema and the imported traces."""
    from kensa.ideas import display, linting

    linted = linting.lint()
    print_result(linted, display.linted_lines(linted), as_json=as_json)
    raise typer.Exit(ExitCode.FAILED if linted.errors else ExitCode.PASSED)


@inspect.command()
def approve(ids: _Ids = None, all_pending: _All = False, as_json: JsonOption = False) -> None:
    """Approve ideas, so that `kensa generate` writes their tests."""
    _decide(ids or [], "approved", all_pending, as_json)


@inspect.command()
def reject(ids: _Ids = None, all_pending: _All = False, as_json: JsonOption = False) -> None:
    """Reject ideas, so that they are not proposed again."""
    _decide(ids or [], "rejected", all_pending, as_json)


@commands.command()
def generate(as_json: JsonOption = False) -> None:
    """Write a test for each approved idea. Never overwrites an edited file."""
    from kensa.ideas import display, generating

    generated = generating.generate()
    print_result(generated, display.generated_lines(generated), as_json=as_json)
    raise typer.Exit(ExitCode.FAILED if generated.problems else ExitCode.PASSED)


def _decide(
    ids: list[str], status: Literal["approved", "rejected"], all_pending: bool, as_json: bool
) -> None:
    from kensa.ideas.store import decide

    decided = decide(ids, status, all_pending=all_pending)
    lines = [f"{status.capitalize()} {each}" for each in decided] or ["No idea is pending."]
    print_result({status: decided}, lines, as_json=as_json)
