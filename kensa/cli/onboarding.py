"""Commands that set a project up: init and doctor."""

import typer

commands = typer.Typer()
