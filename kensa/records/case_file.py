"""A row of a file that `load_evals` reads. Editors get their JSON Schema from this."""

from typing import Annotated, Any

from msgspec import Meta

from kensa.records.base import Record
from kensa.records.ideas import Checks, Mocks, Text


class UserGoal(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A simulated user."""

    goal: Text
    persona: str | None = None
    model: str | None = None
    max_turns: Annotated[int, Meta(ge=1, le=1000)] | None = None


class Placed(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The arguments of `kensa_workspace.add`."""

    source: Text
    to: Text | None = None


class EvalRow(Record, frozen=True, kw_only=True, omit_defaults=True):
    """A case with its checks. Any other key must be named in load_evals(..., fields=[...])."""

    id: str | int
    input: Any = None
    messages: list[dict[str, Any]] = []
    tags: list[str] | str = []
    checks: Checks = Checks()
    trials: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    min_pass_rate: Annotated[float, Meta(ge=0, le=1)] | None = None
    skip: Annotated[str | bool, Meta(description="Why the case is not run.")] = False
    xfail: Annotated[str | bool, Meta(description="Why the case is expected to fail.")] = False
    mocks: Mocks = {}
    watch: Annotated[list[Text], Meta(description="Tools whose every run is recorded.")] = []
    workspace: Annotated[
        list[Text | Placed] | Text,
        Meta(description="What the workspace starts with: folders, files or git:REVISION."),
    ] = []
    user: Annotated[
        list[Text] | UserGoal | Text | None,
        Meta(description="A list of the user's replies, or a simulated user's goal."),
    ] = None


class _Wrapped(Record, frozen=True, kw_only=True):
    defaults: dict[str, Any] = {}
    """The keys of a row, which every row gets."""
    cases: list[EvalRow]


CaseFile = list[EvalRow] | _Wrapped
