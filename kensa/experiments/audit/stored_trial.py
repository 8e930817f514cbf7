"""Reads what the agent did in a stored trial, and writes that, or a mutant of it, as a script."""

import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kensa.core.errors import UsageError
from kensa.records.events import AgentAnswered, ExchangeEnded, SpanEnded, TrialFinished
from kensa.records.script import ScriptedSpan, ScriptedTurn
from kensa.records.settings import Settings
from kensa.records.span import Span
from kensa.records.trial import Trial
from kensa.records.work import Work
from kensa.replay.recording import read_log
from kensa.store.upgrade import answers_in_steps
from kensa.traces.agents import AGENTS
from kensa.traces.answers import form_of
from kensa.traces.approvals import MARK, Mark, mark_attributes
from kensa.traces.briefing import definitions_in, offer_in
from kensa.traces.calls import (
    CONTROLLED,
    COST_USD,
    MCP_SERVER,
    MOCKED,
    OFFERED_TOOLS,
    RECORDED,
    REPLAYED,
    ModelCall,
    ToolCall,
)
from kensa.traces.dialects.kinds import kind_of
from kensa.traces.tool_names import has_prefix, mcp_namespace
from kensa.traces.totals import Totals

Moment = ModelCall | ToolCall | Span


@dataclass(frozen=True)
class AgentTurn:
    """One call of the harness."""

    moments: list[Moment]
    answer: Any
    awaited: bool = False
    work: Work | None = None
    """That of the whole trial, in its last take."""


class StoredTrial:
    def __init__(
        self, log: str, trial: Trial, settings: Settings, test: str = "", case: str = ""
    ) -> None:
        """Raises UsageError if the log is missing or damaged."""
        events = list(read_log(Path(log)))
        if not any(isinstance(each, TrialFinished) for each in events):
            raise UsageError(f"{log} is damaged: it ends before its trial did.")
        self.log, self.trial, self.test, self.case = log, trial, test, case
        spans = [e.span for e in events if isinstance(e, SpanEnded) and e.actor == "agent"]
        totals = Totals(spans, settings)
        found = totals.calls
        self.calls = found.tools
        self.offered = sorted(found.offered_tools)
        exchanges = [each.exchange for each in events if isinstance(each, ExchangeEnded)]
        exchanges = [each for each in exchanges if not each.is_side]
        offers = {offer_in(each.request) for each in exchanges if each.actor == "agent"}
        others = {offer_in(each.request) for each in exchanges if each.actor == "user"}
        self.runs_agent_itself = any(offers & others)
        """Whether a request from outside `case.run` offered the agent's own tools."""
        self.definitions = dict(definitions_in([each.decode() for each in sorted(offers) if each]))
        self._costs = totals.costs
        self._embeddings = {call.span_ids for call in found.embeddings}
        self._inner = _within_tools(self.calls, spans)
        moments: list[Moment] = [*found.turns, *found.embeddings, *self.calls, *found.output_calls]
        moments += [span for span in totals.spans if not kind_of(span)]
        answered = [each for each in events if isinstance(each, AgentAnswered)]
        self.agent_turns = _split(moments, answered or answers_in_steps(trial))
        self.agent_turns[-1:] = [replace(each, work=trial.work) for each in self.agent_turns[-1:]]

    def turns(self, agent_turns: Sequence[AgentTurn], *, run_tools: bool) -> list[ScriptedTurn]:
        calls = (
            each
            for agent_turn in agent_turns
            for each in agent_turn.moments
            if isinstance(each, ToolCall)
        )
        ids = Counter(call.id for call in calls)
        return [
            ScriptedTurn(
                spans=list(self._scripted_spans(agent_turn, number, ids, run_tools)),
                answer=agent_turn.answer,
                awaited=agent_turn.awaited,
                work=agent_turn.work,
            )
            for number, agent_turn in enumerate(agent_turns)
        ]

    def _scripted_spans(
        self, agent_turn: AgentTurn, number: int, ids: Counter[str | None], run_tools: bool
    ) -> Iterator[ScriptedSpan]:
        """In Kensa's own dialect, whichever the stored spans were in."""
        reply: list[dict[str, Any]] | None = None
        for place, moment in enumerate(agent_turn.moments):
            if isinstance(moment, Span):
                yield ScriptedSpan(
                    name=moment.name, attributes=moment.attributes, error=moment.error
                )
            elif isinstance(moment, ModelCall):
                parts = [{"type": "text", "content": moment.text or ""}]
                yield self._model_cue(moment, parts, is_first=reply is None)
                reply = reply if moment.span_ids in self._embeddings else parts
            else:
                # Calls that share an id would be taken for one.
                call_id = moment.id if moment.id and ids[moment.id] == 1 else f"{number}.{place}"
                if reply is not None and moment.requested_by:
                    asked = {"id": call_id, "name": moment.name, "arguments": moment.arguments}
                    asked |= {"namespace": moment.namespace} if moment.namespace else {}
                    if (alias := moment.alias) and has_prefix(alias.written, moment.name):
                        asked |= {"name": alias.written, "namespace": None}
                    elif alias and alias.written == moment.name:
                        asked |= {"namespace": mcp_namespace(alias.server)}
                    reply.append({"type": "tool_call", **asked})
                if moment.status == "error" and not moment.has_run:
                    yield _tool_cue(moment, call_id, runs=False)
                elif moment.status == "denied" or moment.may_have_run is False:
                    mark: Mark = "denied" if moment.status == "denied" else "paused"
                    attributes = mark_attributes(mark, call_id, [moment.name])
                    yield ScriptedSpan(name=MARK, attributes=attributes)
                elif moment.has_run:
                    is_own = self._inner.isdisjoint(moment.span_ids)
                    yield _tool_cue(moment, call_id, runs=run_tools and is_own)

    def _model_cue(
        self, call: ModelCall, parts: list[dict[str, Any]], *, is_first: bool
    ) -> ScriptedSpan:
        operation = "embeddings" if call.span_ids in self._embeddings else "chat"
        cost = self._costs[call.span_ids[0]]
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": call.provider,
            "gen_ai.request.model": call.request_model,
            "gen_ai.response.model": call.model,
            "gen_ai.usage.input_tokens": call.usage and call.usage.input_tokens,
            "gen_ai.usage.output_tokens": call.usage and call.usage.output_tokens,
            # With none, each check would look for the prompt in every other dialect.
            "gen_ai.input.messages": {"role": "user", "content": ""},
            "gen_ai.output.messages": [{"role": "assistant", "parts": parts}],
            # A trial that passed never asked for a cost that was unknown.
            COST_USD: cost if isinstance(cost, int | float) else 0.0,
            OFFERED_TOOLS: self.offered if is_first else [],
            RECORDED: True,
            REPLAYED: True,
            AGENTS: list(call.agents) or None,
        }
        known = {name: value for name, value in attributes.items() if value is not None}
        return ScriptedSpan(name=f"{operation} {call.model or ''}".strip(), attributes=known)


def _tool_cue(call: ToolCall, call_id: str, *, runs: bool) -> ScriptedSpan:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call_id,
        RECORDED: True,
        CONTROLLED: True,  # Or it would seem to have got past the test's mocks.
        MOCKED: call.mocked,
    }
    attributes |= {AGENTS: list(call.agents)} if call.agents else {}
    attributes |= {"gen_ai.tool.call.arguments": call.arguments} if call.has_arguments else {}
    attributes |= {"gen_ai.tool.call.result": call.result} if call.has_result else {}
    if (call.namespace or "").startswith("mcp__"):
        attributes[MCP_SERVER] = call.server or ""
    error = "It failed in the stored trial." if call.status == "error" else None
    return ScriptedSpan(
        name=f"execute_tool {call.name}", attributes=attributes, error=error, runs_tool=runs
    )


def _within_tools(calls: list[ToolCall], spans: list[Span]) -> set[str]:
    """The spans of calls that another tool made, and so would make again."""
    parents = {span.span_id: span.parent_id for span in spans}
    owners = {span_id: call for call in calls for span_id in call.span_ids}
    inner = set()
    for span_id, call in owners.items():
        above, seen = parents.get(span_id), {span_id}
        while above and above not in seen and owners.get(above, call) is call:
            seen.add(above)
            above = parents.get(above)
        if above and owners.get(above, call) is not call:
            inner.add(span_id)
    return inner


def _split(moments: list[Moment], answered: list[AgentAnswered]) -> list[AgentTurn]:
    answered = sorted(answered, key=lambda each: each.start_ns)
    starts = [each.start_ns for each in answered]
    shares: list[list[Moment]] = [[] for _ in answered]
    for moment in sorted(moments, key=lambda each: each.start_ns):
        shares[max(0, bisect.bisect_right(starts, moment.start_ns) - 1)].append(moment)
    agent_turns = []
    for share, each in zip(shares, answered, strict=True):
        answer = each.answer
        if form_of(answer) == "stream":  # Kensa never reads one. Most carry the last reply's text.
            said = [moment.text for moment in share if isinstance(moment, ModelCall)]
            answer = answer | {"value": said[-1] if said else None}
        agent_turns.append(AgentTurn(share, answer, each.awaited))
    return agent_turns
