"""What the commands share: the console, the options for reports and JSON, and printing."""

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.console import Console

JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def make_console(*, stderr: bool = False) -> "Console":
    """A console on which a plain string is never read as markup, emoji or a highlight."""
    from rich.console import Console

    class Steadfast(Console):
        def on_broken_pipe(self) -> None:
            """Rich would exit, and `kensa eval | head` would end a run that is being paid for."""
            self.quiet = True
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())

    return Steadfast(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_json(value: object) -> None:
    from kensa.core.files import encode

    sys.stdout.flush()
    sys.stdout.buffer.write(encode(value) + b"\n")
    sys.stdout.flush()


def print_result(result: object, lines: Iterable[object], *, as_json: bool) -> None:
    from kensa.core.secrets import scrub
    from kensa.core.text import one_line

    if as_json:
        print_json(result)
        return
    for line in lines:
        print(one_line(scrub(str(line))).rstrip())


def _file_option(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, metavar="FILE", rich_help_panel="Reports")


JunitOption = Annotated[
    str | None, _file_option("--junit-xml", "--junit", help="Write JUnit XML, for CI.")
]
JsonReportOption = Annotated[
    str | None, _file_option("--json-report", help="Write the result as JSON.")
]
MarkdownOption = Annotated[
    str | None,
    _file_option(
        "--markdown-report", "--markdown", help="Write Markdown that fits a pull-request comment."
    ),
]
HtmlOption = Annotated[
    str | None,
    _file_option("--html-report", "--html", help="Write one HTML page that works offline."),
]
