"""How a trial is served from a recording, and why a request could not be."""

from typing import Literal

from kensa.records.base import Record
from kensa.records.span import Actor

OnMiss = dict[Actor, Literal["refuse", "live"]]
ALL_LIVE: OnMiss = {"agent": "live", "user": "live", "judge": "live"}


class ReplayPolicy(Record, frozen=True, kw_only=True):
    """A recording, and how a trial is to use it. By default it answers every request."""

    log: str | None
    """None is a recording with nothing in it."""
    keep: int | None = None
    """How many of the agent's replies to serve, or None for all. After them the trial is live,
    and so is its judge throughout."""
    on_miss: OnMiss = {}
    """What becomes of a request that the recording lacks. An actor left out is refused."""
    exact: bool = False
    """True if it is also a miss when the agent asks for less than was recorded."""
    is_paced: bool = False
    """True if each reply takes as long as it did when it was recorded."""
    answers_tools: bool = False
    """True if a tool call that matches the recording gets its result, and does not run."""
    was_cut_off: bool = False
    """True if its trial hung or crashed, and so the log has no ending."""
    is_own_attempt: bool = False
    """True for a recording of this same trial. The ids and times in its requests may be new."""
    row_judge_sees_calls: bool = True
    """False for a recording from before it did. That judge also saw all that was returned."""

    def goes_live(self, actor: Actor) -> bool:
        return self.on_miss.get(actor) == "live"

    @property
    def is_offline(self) -> bool:
        """Whether no model request may leave the trial, by any route."""
        return self.keep is None and "live" not in self.on_miss.values()

    @property
    def needs_fidelity(self) -> bool:
        """Whether a recording that is cut short, or a reply with a stale value, would mislead."""
        return self.exact or not self.is_offline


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
        "too_long",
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
