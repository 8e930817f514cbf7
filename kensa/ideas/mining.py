"""Groups what the imported traces show into ideas, and adds the new ones to the folder."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, get_args

from kensa.core.errors import UsageError
from kensa.ideas.document import Entry, Field, set_fields
from kensa.ideas.patterns import Kind, Norms, Observation, findings_in, norms_of
from kensa.ideas.store import add_ideas, function_name, load_entries
from kensa.records.ideas import Idea, IdeaCase, IdeaEvidence
from kensa.records.imported import ImportedTrace
from kensa.traces.imported import stored_traces

_MAX_TRACE_IDS = 5


@dataclass(frozen=True, kw_only=True)
class Mined:
    traces: int
    added: list[Idea]
    file: str | None
    already_known: int
    left_out: int
    """New ideas beyond the limit. Mining again adds the next of them."""


@dataclass
class _Group:
    finding: Observation
    trace_id: str
    input: Any
    count: int = 0
    trace_ids: list[str] = field(default_factory=list)

    @property
    def fitness(self) -> tuple[bool, float]:
        return self.input not in (None, ""), self.finding.severity


def mine(*, limit: int) -> Mined:
    entries = load_entries()
    ideas, traces = propose(stored_traces(), norms_of(stored_traces()))
    if not traces:
        raise UsageError("No traces are imported here. Run `kensa import --source FILE` first.")
    by_pattern = {idea.id: idea for idea in ideas}
    set_fields([(entry, _new_counts(entry, by_pattern)) for entry in entries])
    patterns = {entry.idea.evidence.pattern for entry in entries}
    names = {function_name(entry.idea) for entry in entries}
    new = [idea for idea in ideas if idea.id not in patterns and function_name(idea) not in names]
    return Mined(
        traces=traces,
        added=new[:limit],
        file=str(add_ideas(new[:limit])) if new else None,
        already_known=len(ideas) - len(new),
        left_out=len(new[limit:]),
    )


def propose(traces: Iterable[ImportedTrace], norms: Norms) -> tuple[list[Idea], int]:
    """The ideas, faults first and then by how often they are seen, and the number of traces."""
    groups: dict[str, _Group] = {}
    total = 0
    for trace in traces:
        total += 1
        for finding in findings_in(trace, norms):
            candidate = _Group(finding, trace.id, trace.input)
            group = groups.setdefault(finding.pattern, candidate)
            if candidate.fitness > group.fitness:
                group.finding, group.trace_id, group.input = finding, trace.id, trace.input
            group.count += 1
            if len(group.trace_ids) < _MAX_TRACE_IDS:
                group.trace_ids.append(trace.id)
    kinds = get_args(Kind)
    ranked = sorted(groups.values(), key=lambda each: (kinds.index(each.finding.kind), -each.count))
    return [_idea(group, total) for group in ranked], total


def _idea(group: _Group, total: int) -> Idea:
    finding = group.finding
    return Idea(
        id=finding.pattern,
        status="pending",
        title=finding.title,
        evidence=IdeaEvidence(
            why=finding.why,
            count=group.count,
            out_of=total,
            trace_ids=list(dict.fromkeys([group.trace_id, *group.trace_ids]))[:_MAX_TRACE_IDS],
            pattern=finding.pattern,
        ),
        case=IdeaCase(input=None if group.input == "" else group.input, tags=[finding.kind]),
        checks=finding.checks,
    )


def _new_counts(entry: Entry, by_pattern: dict[str, Idea]) -> dict[Field, object]:
    """How often it is seen is the one thing that mining again brings up to date."""
    old = entry.idea.evidence
    if old.pattern not in by_pattern or old.count is None or old.out_of is None:
        return {}
    new = by_pattern[old.pattern].evidence
    counts: dict[Field, object] = {
        ("evidence", "count"): new.count,
        ("evidence", "out_of"): new.out_of,
    }
    return {name: value for name, value in counts.items() if entry.owns(name)}
