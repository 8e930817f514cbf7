"""A host, started before the runner's own imports so that the two load side by side."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from kensa.core.errors import StorageError
from kensa.process import platform
from kensa.process.guard import GUARDED, STACK_DUMP_S
from kensa.process.output import Output


class HostProcess:
    def __init__(
        self,
        root: Path,
        *,
        environment: Mapping[str, str] | None = None,
        with_terminal: bool = False,
        grace_s: float = STACK_DUMP_S,
        terminal: tuple[int, int] | None = None,
    ) -> None:
        """`terminal` is that of another host, to share."""
        try:
            self.output = Output()
        except OSError as error:
            cause = f"Cannot write a temporary file: {error.strerror}."
            raise StorageError(f"{cause} Free some space, or set TMPDIR.") from error
        self.terminal = (
            (_duplicate(sys.stdin), _duplicate(sys.stdout)) if with_terminal else terminal
        )
        self.process, self.incoming, self.outgoing = platform.start_worker(
            self.output.file,
            self.terminal or (),
            # A prompt may list a set, whose order must be the same when it is replayed.
            {"PYTHONHASHSEED": "0", **(environment or os.environ), GUARDED: str(grace_s)},
            root,
        )


def _duplicate(stream: IO[str]) -> int:
    return os.dup(stream.fileno())
