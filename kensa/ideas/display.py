"""What the idea commands print for people."""

from collections.abc import Iterator, Sequence

from kensa.core.text import count
from kensa.ideas.generating import Generated
from kensa.ideas.incidents import Added
from kensa.ideas.linting import Linted
from kensa.ideas.mining import Mined
from kensa.records.ideas import Checks, Idea


def _idea_lines(ideas: Sequence[Idea]) -> Iterator[str]:
    id_width = max((len(idea.id) for idea in ideas), default=0)
    seen = [
        f"{idea.evidence.count:,}/{idea.evidence.out_of:,}"
        if idea.evidence.count and idea.evidence.out_of
        else ""
        for idea in ideas
    ]
    seen_width = max(map(len, seen), default=0)
    for idea, how_often in zip(ideas, seen, strict=True):
        yield f"{idea.status:9}  {idea.id:{id_width}}  {how_often:>{seen_width}}  {idea.title}"


def listed_lines(ideas: Sequence[Idea], status: str | None) -> Iterator[str]:
    yield from _idea_lines(ideas)
    if not ideas:
        yield f"No idea is {status}." if status else "No ideas yet. Run `kensa inspect mine`."


def linted_lines(linted: Linted) -> Iterator[str]:
    yield from map(str, linted.problems)
    warnings = count(len(linted.problems) - linted.errors, "warning")
    yield f"{count(linted.ideas, 'idea')} read: {count(linted.errors, 'error')}, {warnings}."


def mined_lines(mined: Mined) -> Iterator[str]:
    yield from _idea_lines(mined.added)
    known = f"; {mined.already_known:,} already known" if mined.already_known else ""
    yield f"{count(len(mined.added), 'new idea')} from {count(mined.traces, 'trace')}{known}."
    if mined.left_out:
        yield f"{mined.left_out:,} more are beyond --limit. Mine again for the next ones."
    if without_input := sum(idea.case.input is None for idea in mined.added):
        yield f"The traces of {count(without_input, 'idea')} recorded no input. Write it in."
    if mined.file:
        yield f"Review them in {mined.file}, then `kensa inspect approve ID` and `kensa generate`."
    elif not mined.already_known:
        yield "No trace shows a fault or a whole tool path. `kensa traces get ID` says why."


def added_lines(added: Added) -> Iterator[str]:
    idea = added.idea
    said = count(len(idea.case.messages) or 1, "message")
    tools = count(len(idea.case.mocks), "tool")
    yield f"Added {idea.id} to {added.file}: {said}, and mocks of {tools}."
    yield from added.notes
    if idea.checks == Checks():
        yield "Say under `checks:` what should have happened, such as `exclude: [issue_refund]`."
    yield "A tool that this trace never called has no mock, and would really run."
    yield f"Review it, then `kensa inspect approve {idea.id}` and `kensa generate`."


def generated_lines(generated: Generated) -> Iterator[str]:
    yield from (f"Wrote {test['file']}" for test in generated.written)
    yield from map(str, generated.problems)
    if generated.written:
        yield f"Run {'it' if len(generated.written) == 1 else 'them'} with `kensa eval`."
    elif not generated.problems:
        yield "No idea is approved. See `kensa inspect list`, then `kensa inspect approve ID`."
