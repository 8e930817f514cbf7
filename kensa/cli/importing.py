"""Commands that bring traces in and browse them: connect, import and traces."""

import typer

commands = typer.Typer()
