"""An eval idea, as it stands in `.kensa/inspect/*.yaml` for people to edit."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta

from kensa.records.base import Record

IDEAS_SCHEMA = "kensa.ideas/1"
MAX_ID_LENGTH = 64

IdeaStatus = Literal["pending", "approved", "rejected", "generated"]
# An id becomes the name of a file and of a function. `$` alone would let a final newline through.
IdeaId = Annotated[str, Meta(pattern="^[A-Za-z0-9_-]+$(?!\\n)", max_length=MAX_ID_LENGTH)]
Text = Annotated[str, Meta(pattern="\\S")]
Count = Annotated[int, Meta(ge=0, le=10**9)]
Ceiling = Annotated[float, Meta(ge=0, le=10**12)]


class IdeaEvidence(Record, frozen=True, kw_only=True):
    why: str = ""
    count: Count | None = None
    """How many imported traces show it."""
    out_of: Count | None = None
    trace_ids: list[str] = []
    """A few of them. The case comes from the first."""
    pattern: str | None = None
    """What was mined. It is not proposed again, even if the idea's id is changed."""


class MockSpec(Record, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The arguments of `kensa_tools.mock`."""

    when: dict[str, Any] | None = None
    times: Annotated[int, Meta(ge=1)] | None = None
    returns: Any = UNSET
    raises: Text | None = None
    """Such as `TimeoutError`, `ValueError: a message` or `shop.errors.NotFound`."""
    optional: bool = False
    """A row may pass though no call reaches this mock that `raises`."""


Mocks = dict[str, MockSpec | list[MockSpec]]


class Called(Record, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The arguments of `kensa_trace.tools.called`."""

    name: Text
    arguments: Any = UNSET
    arguments_contain: dict[str, Text] = {}
    """For each argument, a text that it holds, in any letter case, spacing or typography."""
    arguments_match: dict[str, Text] = {}
    """For each argument, a regular expression that is found in it."""
    result: Any = UNSET
    result_contains: Text | Annotated[list[Text], Meta(min_length=1)] | None = None
    """Texts that the result holds. `called` needs all of them, and `not_called` forbids each."""
    status: Literal["ok", "error", "requested", "denied"] | None = None
    whole_values: bool = False
    """A value that fits a call only as a part or a pattern is meant not to fit, and is no error."""


class IdeaCase(Record, frozen=True, kw_only=True):
    input: Any = None
    messages: list[dict[str, Any]] = []
    tags: list[str] = []
    mocks: Mocks = {}


class Checks(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An unknown check is refused: to ignore a misspelt one would let it pass."""

    answers: bool = False
    """The agent's last answer is not blank."""
    include: list[Text] = []
    exclude: list[Text] = []
    order: list[Text] = []
    called: list[Called] = []
    not_called: list[Called] = []
    no_errors: list[Text] = []
    """No call of these tools ends in an error."""
    max_calls: dict[str, Count] = {}
    max_llm_turns: Count | None = None
    max_cost_usd: Ceiling | None = None
    max_duration_ms: Ceiling | None = None
    output_contains: list[Text] = []
    output_excludes: list[Text] = []
    output_matches: list[Text] = []
    """Regular expressions, each of which is found in the answer."""
    output_schema: dict[str, Any] | None = None
    """A JSON Schema that the answer follows."""
    judge: list[Text] = []
    context: Any = None
    """What the judge is shown besides the input, the answer and the tool calls."""
    exclude_commands: list[Text] = []
    skills: list[Text] = []
    """Each of these is used."""
    changed: list[Text] | None = None
    """The files that the agent changes in its workspace: all of these, and no other."""
    run: list[Text] = []
    """Commands that then pass in the workspace."""
    agents: "dict[Text, Checks]" = {}
    """The checks of each agent's own calls."""
    turns: "dict[Annotated[int, Meta(ge=1)], Checks]" = {}
    """The checks of each call of the harness, counted from 1."""


class Idea(Record, frozen=True, kw_only=True):
    id: IdeaId
    status: IdeaStatus
    title: str = ""
    evidence: IdeaEvidence = IdeaEvidence()
    case: IdeaCase = IdeaCase()
    checks: Checks = Checks()


class Ideas(Record, frozen=True, kw_only=True):
    schema: str = IDEAS_SCHEMA
    items: list[Idea]
