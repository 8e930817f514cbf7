"""Prints a command's result as plain lines, or as JSON."""

from collections.abc import Iterable

from kensa.cli.console import print_json


def print_result(result: object, lines: Iterable[object], *, as_json: bool) -> None:
    from kensa.core.secrets import scrub
    from kensa.core.text import one_line

    if as_json:
        print_json(result)
        return
    for line in lines:
        print(one_line(scrub(str(line))).rstrip())
