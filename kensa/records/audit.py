"""What `kensa audit` finds: each eval's mutants, and the check that would catch a survivor."""

from typing import Any, Literal

from kensa.records.base import Record
from kensa.records.run import Stop
from kensa.records.trial import CaseId
from kensa.records.unread import Unread

AUDIT_SCHEMA = "kensa.audit/1"

MutantKind = Literal[
    "do_nothing",
    "drop_call",
    "repeat_call",
    "change_argument",
    "add_call",
    "wrong_answer",
    "drop_change",
]
Outcome = Literal["caught", "survived", "unjudged"]


class Suggestion(Record, frozen=True, kw_only=True):
    """A check that passes on the stored trial and fails on the mutant."""

    python: str
    """One line, for the end of the test."""
    checks: dict[str, Any] | None = None
    """The same for the row of a case from a file, if `checks` can say it."""
    needs: list[str] = []
    """What else the test must be given, for that line to run."""


class Mutant(Record, frozen=True, kw_only=True):
    kind: MutantKind
    tool: str | None
    outcome: Outcome
    argument: str | None = None
    """Of `drop_change`, the file."""
    change: str = ""
    """What the stand-in did, in words."""
    suggestion: Suggestion | None = None


class AuditedCase(Record, frozen=True, kw_only=True):
    id: str
    test: str
    params: str = ""
    place: str = ""
    """The file and line of the test, or of the case's row."""
    trial: int
    """The stored trial that the stand-in played."""
    mutants: list[Mutant]
    untried: int = 0
    """How many more there are, past the cap."""
    limited: str | None = None
    """Why no more than `do_nothing` was tried."""
    notes: list[str] = []

    @property
    def key(self) -> CaseId:
        return CaseId(self.test, self.id, self.params)

    @property
    def catches_nothing(self) -> bool:
        return all(each.outcome == "survived" for each in self.mutants)


class Unaudited(Record, frozen=True, kw_only=True):
    id: str
    test: str
    params: str = ""
    reason: str

    @property
    def key(self) -> CaseId:
        return CaseId(self.test, self.id, self.params)


class Audit(Record, frozen=True, kw_only=True):
    schema: str = AUDIT_SCHEMA
    run_id: str
    exit_code: int
    cases: list[AuditedCase]
    unaudited: list[Unaudited] = []
    known_spend_usd: float = 0.0
    unread: Unread | None = None
    """If set, more may have been spent."""
    warnings: list[str] = []
    stop: Stop | None = None
