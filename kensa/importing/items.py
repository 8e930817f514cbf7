"""What a source of traces yields, and how it reports its progress."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kensa.records.imported import ImportedTrace
from kensa.records.span import Span

Progress = Callable[[str, int, int | None], None]
"""Takes what is being done, how much of it is done, and the total if that is known."""


@dataclass(frozen=True, kw_only=True)
class Heading:
    """What Langfuse says of a trace as a whole."""

    trace_id: str
    name: str | None
    input: Any
    output: Any


@dataclass(frozen=True)
class SkippedRecord:
    place: str
    cause: str
    trace_id: str | None = None
    """The trace that lost a span by it, if that can be told."""


Item = Span | Heading | SkippedRecord | ImportedTrace
