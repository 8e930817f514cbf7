"""What `kensa blame` found out about one failed trial."""

from typing import Literal

from kensa.records.base import Record
from kensa.records.unread import Unread

BLAME_SCHEMA = "kensa.blame/1"

Outcome = Literal[
    "reply",
    "from_the_start",
    "no_one_reply",
    "more_trials",
    "edit",
    "several_edits",
    "elsewhere",
    "none",
]


class Point(Record, frozen=True, kw_only=True):
    """How the agent fared when it ran on after so many of its recorded replies."""

    kept: int
    passes: int
    trials: int
    """Without those that were skipped, or ended in an error that is not the agent's."""


class Edit(Record, frozen=True, kw_only=True):
    """A difference between two runs' requests, or a sentence of today's that may be left out."""

    place: str
    """Such as "the system prompt of `support`"."""
    before: str | None
    after: str | None
    file: str | None = None
    line: int | None = None
    why_not_tried: str | None = None


class Effect(Record, frozen=True, kw_only=True):
    """How a case fares with the named edits undone, and as it is."""

    case: str
    undone: list[bool]
    """Whether each trial passed."""
    as_it_is: list[bool]


class Blame(Record, frozen=True, kw_only=True):
    schema: str = BLAME_SCHEMA
    case: str
    trial: int
    reply: int | None
    """The one that decides it, from 1."""
    tool: str | None
    """The tool that this reply called, if it called one."""
    points: list[Point]
    outcome: Outcome
    said: str | None = None
    """The reply in brief: its call with the arguments that passing trials lack, or its text."""
    run_id: str
    replies: int
    """How many the trial had."""
    statuses: dict[int, list[Literal["pass", "fail", "skip", "error"]]] = {}
    """Of each point's trials, by `kept`. An error that is the agent's is a `fail`."""
    known_spend_usd: float = 0.0
    unread: Unread | None = None
    """If set, more may have been spent."""
    stopped: str | None = None
    """Why the search ended early, such as the cap."""
    trials: int = 0
    """How many the search ran."""
    searched: Literal["replies", "edits", "sentences"] = "replies"
    against: str | None = None
    """The run whose requests were compared with this one's."""
    edits: list[Edit] = []
    """Those that the finding names."""
    tried: int = 0
    """How many edits or sentences the search chose among."""
    not_tried: list[Edit] = []
    effect: Effect | None = None
    checked: int = 0
    """How many cases `--check` ran with the named edits undone."""
    mends: list[Effect] = []
    breaks: list[Effect] = []
