"""Commands that run trials: eval and replay."""

import typer

commands = typer.Typer()
