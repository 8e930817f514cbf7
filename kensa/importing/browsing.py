"""Picks stored traces: the newest, one by id, or a random few."""

import heapq
import random
from collections.abc import Iterator

from msgspec.structs import replace

from kensa.core.errors import UsageError
from kensa.records.imported import ImportedTrace
from kensa.traces.imported import stored_traces

_PREVIEW_CHARS = 200


def matching(*, tool: str | None, errors: bool) -> Iterator[ImportedTrace]:
    for trace in stored_traces():
        if tool is not None and all(call.name != tool for call in trace.calls):
            continue
        if not errors or trace.error or any(call.status == "error" for call in trace.calls):
            yield trace


def newest(traces: Iterator[ImportedTrace], limit: int | None) -> list[ImportedTrace]:
    """Without their calls and with only the start of their text, so that all of them fit."""
    previews = (
        replace(trace, calls=[], messages=[], output=None, input=_preview(trace.input))
        for trace in traces
    )
    if limit is None:
        return sorted(previews, key=_age, reverse=True)
    return heapq.nlargest(limit, previews, key=_age)


def sample(traces: Iterator[ImportedTrace], size: int, seed: int | None) -> list[ImportedTrace]:
    draw = random.Random(seed)
    return heapq.nsmallest(size, traces, key=lambda _: draw.random())


def find_trace(prefix: str) -> ImportedTrace:
    """By id, or by the start of one."""
    found: list[ImportedTrace] = []
    spellings = (prefix, prefix.lower().removeprefix("0x"))
    for trace in stored_traces():
        if trace.id in spellings:
            return trace
        if all(spellings) and trace.id.startswith(spellings) and len(found) < 5:
            found.append(trace)
    if len(found) == 1:
        return found[0]
    if found:
        ids = ", ".join(trace.id for trace in found)
        raise UsageError(f"{prefix!r} starts several ids, such as {ids}. Give more of it.")
    raise UsageError(f"No imported trace has the id {prefix!r}. `kensa traces list` shows them.")


def _age(trace: ImportedTrace) -> tuple[str, str]:
    return trace.started_at, trace.id


def _preview(value: object) -> str | None:
    return None if value is None else str(value)[:_PREVIEW_CHARS]
