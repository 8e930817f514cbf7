"""Two small files in which a trial process leaves where it was, for the host to read."""

import faulthandler
import os
from pathlib import Path

from kensa.core import platform
from kensa.core.output import last_stack
from kensa.core.secrets import scrub
from kensa.core.text import one_line

_ACTIVITY_BYTES = 512


class Scratch:
    """A file, not a message: 100,000 spans must not wake the host 200,000 times."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._activity_path = os.path.join(folder, "activity")
        self._stack_path = os.path.join(folder, "stack")
        self._activity = self._stack = -1

    def clear(self) -> None:
        self.folder.mkdir(exist_ok=True)
        for path in (self._activity_path, self._stack_path):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))

    def keep_stack(self) -> None:
        self._activity = os.open(self._activity_path, os.O_WRONLY)
        self._stack = os.open(self._stack_path, os.O_WRONLY | os.O_APPEND)
        platform.dump_stack_on_death(self._stack)

    def dump_stack_after(self, timeout_s: float) -> None:
        """From a watchdog thread, which works even where the agent has blocked signals."""
        faulthandler.dump_traceback_later(timeout_s, file=self._stack)

    def show(self, activity: str) -> None:
        data = one_line(scrub(activity)).encode()[:_ACTIVITY_BYTES]
        os.lseek(self._activity, 0, os.SEEK_SET)
        os.write(self._activity, data.ljust(_ACTIVITY_BYTES))

    def activity(self) -> str:
        return _read(self._activity_path).rstrip()

    def stack(self) -> str | None:
        return last_stack(_read(self._stack_path))


def _read(path: str) -> str:
    try:
        return Path(path).read_text("utf-8", "ignore")
    except FileNotFoundError:  # The trial cleaned the temporary folder.
        return ""
