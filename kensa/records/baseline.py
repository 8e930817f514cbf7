"""A baseline that is fit to commit: no prompt, no result and no time of day."""

from typing import Annotated

from msgspec import Meta

from kensa.records.base import Record
from kensa.records.provenance import Provenance
from kensa.records.run import Run
from kensa.records.trial import CaseId, FailedAt

BASELINE_SCHEMA = "kensa.baseline/1"

_Count = Annotated[int, Meta(ge=0, le=10_000)]


class BaselineCase(Record, frozen=True, kw_only=True, omit_defaults=True):
    test: str
    id: str
    params: str = ""
    variant: str | None = None
    passes: _Count
    trials: _Count
    """Those that say something about the agent."""
    failures: list[tuple[FailedAt, _Count]] | None = None
    """Where trials failed, and how many. None if all passed, and in files of earlier releases."""
    digest: str | None = None
    prompt_digests: list[str] = []
    costs_usd: list[Annotated[float, Meta(ge=0)]] = []
    """Of each trial whose cost is known, sorted."""
    scores: dict[str, float] = {}
    """The case's mean of each."""

    @property
    def key(self) -> CaseId:
        return CaseId(self.test, self.id, self.params, self.variant)


class Baseline(Record, frozen=True, kw_only=True):
    schema: str = BASELINE_SCHEMA
    run_id: str = ""
    """The name that reports give it, which is its path. The file itself holds none."""
    provenance: Provenance = Provenance()
    variant_names: list[str] = []
    cases: list[BaselineCase]


AnyBaseline = Run | Baseline
"""What a run can be compared with: a stored run, or a baseline file."""
