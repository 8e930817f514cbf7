"""What `kensa init` and `kensa doctor` know of a project, in `.kensa/settings.json`."""

from typing import Literal

from kensa.records.base import Record

PROJECT_SCHEMA = "kensa.settings/1"

Readiness = Literal["unchecked", "ready", "stub", "unverified", "broken"]


class Harness(Record, frozen=True, kw_only=True):
    ready: bool = False
    status: Readiness = "unchecked"


class ProjectSettings(Record, frozen=True, kw_only=True):
    schema: str = PROJECT_SCHEMA
    trace_source: str = "files"
    """Where production traces come from: `files`, or the name of a connection."""
    harness: Harness = Harness()
