"""The command that measures a judge against labels."""

import typer

commands = typer.Typer()
