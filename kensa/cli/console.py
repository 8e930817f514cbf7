"""What every command shares: the console, and the --json option."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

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
