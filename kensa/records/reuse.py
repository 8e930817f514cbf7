"""Serving a trial from its recording up to a point, after which it goes on live."""

from typing import Literal

from kensa.records.base import Record
from kensa.records.span import Actor


class Serving(Record, frozen=True, kw_only=True):
    """A recording, and how a trial is to use it."""

    log: str
    mode: Literal["replay", "cache", "probe", "keep"] = "replay"
    """The last two are those of `kensa blame`."""
    kept: int = 0
    """How many of the agent's replies `keep` serves."""
    was_cut_off: bool = False
    """True if its trial hung or crashed, and so the log has no ending."""


class Difference(Record, frozen=True, kw_only=True):
    place: str
    """Such as `messages[2].content`."""
    recorded: str
    """Quoted, and cut to the part around the difference."""
    now: str


class Miss(Record, frozen=True, kw_only=True):
    """Why a request could not be served from the recording."""

    code: Literal[
        "differs",
        "not_recorded",
        "masked",
        "unsure_value",
        "withheld",
        "unasked",
        "no_recording",
        "stored_conversation",
    ]
    actor: Actor = "agent"
    request: int = 1
    """Which of that actor's requests it was, from 1."""
    differences: list[Difference] = []
    """The first few."""
    more_differences: int = 0
    patterns: list[str] = []
    """With these in `replay_ignore` it would have matched. Only ids and times get one."""

    @property
    def whose(self) -> str:
        return "the test or its simulated user" if self.actor == "user" else f"the {self.actor}"

    @property
    def lines(self) -> list[str]:
        lines = [
            f"  {each.place}\n    recorded: {each.recorded}\n    now:      {each.now}"
            for each in self.differences
        ]
        return [*lines, f"  and {self.more_differences} more"] if self.more_differences else lines

    @property
    def cure(self) -> str:
        patterns = ", ".join(f"'{each}'" for each in self.patterns)
        return (
            "It looks like an id or a time that is new on each run. If so, add to [tool.kensa]: "
            f"replay_ignore = [{patterns}]"
        )
