"""How a run differs from a baseline."""

from kensa.records.base import Record


class Comparison(Record, frozen=True, kw_only=True):
    baseline: str
    regressed: bool
