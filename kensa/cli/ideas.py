"""Commands that turn traces into evals: inspect and generate."""

import typer

commands = typer.Typer()
