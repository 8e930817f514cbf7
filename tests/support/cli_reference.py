"""Generates docs/cli.md from the Typer app. Run it after changing a command."""

from pathlib import Path

import typer.main

from kensa.cli.app import app
from kensa.core.options import OPTIONS

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"
_HEAD = """\
# Commands

RUN is a run id, its unique prefix, a result file or a bundle.
`kensa --version` prints the version, and `kensa --install-completion` sets up your shell.
"""


def commands(group=None, path="kensa"):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def _row(parameter):
    if parameter.param_type_name == "argument":
        name = parameter.metavar or parameter.name.upper()
    else:
        value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
        name = ", ".join(parameter.opts) + value
    cells = (f"`{name}`", parameter.help or "")
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def generate():
    lines = [_HEAD]
    for name, command in commands():
        lines += [f"## `{name}`", "", " ".join(command.help.split()), ""]
        if rows := [_row(each) for each in command.params if not getattr(each, "hidden", False)]:
            lines += ["| | |", "|---|---|", *rows, ""]
    lines += ["## Settings", "", "| Key in `[tool.kensa]` | Variable | Flag |", "|---|---|---|"]
    for each in OPTIONS.values():
        variable = f"`{each.variable}`" if each.has_variable else ""
        lines.append(f"| `{each.name}` | {variable} | {f'`{each.flag}`' if each.help else ''} |")
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    PAGE.write_text(generate(), encoding="utf-8")
