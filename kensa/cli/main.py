"""The entry point: the one place where an expected error becomes a message and an exit code."""

import io
import sys
import traceback

from kensa.cli.app import app
from kensa.core.errors import ExitCode, KensaError


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="kensa")
    except KensaError as error:
        _leave(f"Error: {error}", error.exit_code)
    except Exception:
        # Python would exit 1, which CI reads as a failing verdict.
        _leave(f"{traceback.format_exc()}Kensa hit an internal error.", ExitCode.CUT_SHORT)


def _leave(message: str, exit_code: ExitCode) -> None:
    from kensa.core.secrets import scrub
    from kensa.core.text import printable

    print(printable(scrub(message)), file=sys.stderr)
    sys.exit(exit_code)
