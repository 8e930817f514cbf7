"""The one normaliser: spans of any dialect in, calls out. Live and imported traces both use it."""

from collections.abc import Sequence

from kensa.records.span import Span
from kensa.traces.agents import agents_by_span
from kensa.traces.approvals import settle
from kensa.traces.calls import Calls
from kensa.traces.dialects.conversation import offered_tools, read_prompt
from kensa.traces.dialects.kinds import Kind, kind_of
from kensa.traces.dialects.model_spans import read_model_span
from kensa.traces.dialects.tool_spans import read_tool_span
from kensa.traces.model_calls import SeenCall, count_model_calls
from kensa.traces.tool_calls import count_tool_calls
from kensa.traces.tool_gaps import find_tool_doubt, find_tool_gaps, may_hide_mcp


def normalise(spans: Sequence[Span]) -> Calls:
    """Spans may come in any order, and parents may be missing."""
    if not spans:  # As most trials' judges and users have.
        return _no_calls()
    by_kind: dict[Kind, list[Span]] = {"model": [], "embedding": [], "tool": []}
    for span in spans:
        if kind := kind_of(span):
            by_kind[kind].append(span)
    parents = {span.span_id: span.parent_id for span in spans}
    agents = agents_by_span(spans)
    tool_ids = {span.span_id for span in by_kind["tool"]}

    def count(kind: Kind) -> list[SeenCall]:
        found = [read_model_span(span, is_embedding=kind == "embedding") for span in by_kind[kind]]
        return count_model_calls(found, parents, tool_ids, agents)

    attempts, embeddings = count("model"), count("embedding")
    turns = [each for each in attempts if not each.is_rejected]
    rejected = [each.call for each in (*attempts, *embeddings) if each.is_rejected]
    tools = count_tool_calls([read_tool_span(span) for span in by_kind["tool"]], attempts, agents)
    return Calls(
        turns=[each.call for each in turns],
        embeddings=[each.call for each in embeddings if not each.is_rejected],
        rejected=sorted(rejected, key=lambda call: call.start_ns),
        tools=settle(tools.calls, spans),
        output_calls=tools.output_calls,
        offered_tools=frozenset(
            name for span in by_kind["model"] for name in offered_tools(span.attributes)
        ),
        span_agents=agents,
        tool_gaps=find_tool_gaps(turns, tools),
        tool_doubt=find_tool_doubt(turns),
        may_hide_mcp=may_hide_mcp(turns),
        user_input=_user_input(attempts[0]) if attempts else None,
        final_output=turns[-1].call.text if turns else None,
    )


def _no_calls() -> Calls:
    return Calls(
        turns=[],
        embeddings=[],
        rejected=[],
        tools=[],
        output_calls=[],
        offered_tools=frozenset(),
        tool_gaps=[],
        tool_doubt=None,
        user_input=None,
        final_output=None,
    )


def _user_input(first: SeenCall) -> str | None:
    said = (read_prompt(each.span.attributes).texts.get("user") for each in first.members)
    return next(filter(None, said), None)
