"""`kensa eval --pdb` and `-s`, before or after `--`: trials get the terminal, one at a time."""

import re
from typing import Any, NamedTuple

from kensa.cli.output import Flags

# pytest's -s, alone or among its other switches.
_NO_CAPTURE = re.compile(r"-[lqvx]*s[lqsvx]*|--capture=no")


class Debugging(NamedTuple):
    on_terminal: bool
    post_mortem: bool
    pytest_args: list[str]
    """Without --pdb, which a replay of this run must not inherit."""

    def flags(self, given: Flags) -> dict[str, Any]:
        """A confirming trial would only stop at the same failure again."""
        alone = {"workers": 1} if self.on_terminal else {}
        return {**given, **alone, **({"no_confirm": True} if self.post_mortem else {})}


def debugging_of(pytest_args: list[str], *, pdb: bool, no_capture: bool) -> Debugging:
    words = " ".join(pytest_args).replace("--capture no", "--capture=no").split()
    post_mortem = pdb or "--pdb" in pytest_args
    on_terminal = post_mortem or no_capture or any(map(_NO_CAPTURE.fullmatch, words))
    return Debugging(on_terminal, post_mortem, [each for each in pytest_args if each != "--pdb"])
