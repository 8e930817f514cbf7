"""Commands that read stored runs: runs, show, report, compare and merge."""

import typer

commands = typer.Typer()
