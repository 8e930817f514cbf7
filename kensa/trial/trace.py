"""The `kensa_trace` fixture: what the agent did during `case.run`."""

import itertools
from dataclasses import replace

from kensa.core.errors import UsageError
from kensa.records.span import Span
from kensa.traces.calls import ModelCall, ToolCall
from kensa.traces.tool_names import Name, as_name, pattern_of, spelt
from kensa.traces.totals import Totals
from kensa.trial.checks import CheckLog
from kensa.trial.holes import Aspect
from kensa.trial.known_agents import agent_doubt, agent_slip
from kensa.trial.model_calls import ModelTurn, model_turn
from kensa.trial.scope import NAME_IT, Scope, Turns, absent_agent
from kensa.trial.tool_checks import Names, Tools
from kensa.trial.work import WorkLog
from kensa.trial.work_checks import Commands, Skills


class KensaTrace:
    """A total that missing evidence could change ends the trial as a `trace` error."""

    def __init__(self, checks: CheckLog, work: WorkLog, scope: Scope | None = None) -> None:
        self._checks, self._work = checks, work
        self._scope = scope or Scope()
        self.tools = Tools(checks, self._scope)

    def __repr__(self) -> str:
        return f"kensa_trace.{self._scope}".removesuffix(".")

    def __bool__(self) -> bool:
        __tracebackhide__ = True
        if self._scope != Scope():
            self._checks.refuse(
                "check_not_called",
                f"{self!r} is no check, and would always be true. "
                f"Use {self!r}.tools.include(...), or kensa_trace.agents.",
            )
        return True

    @property
    def commands(self) -> Commands:
        __tracebackhide__ = True
        return Commands(self._checks, self._work, self._scope)

    @property
    def skills(self) -> Skills:
        __tracebackhide__ = True
        return Skills(self._checks, self._work, self._scope)

    @property
    def agents(self) -> list[str]:
        """The names of those that called a model or a tool, in order of first call."""
        __tracebackhide__ = True
        calls = self._whole("turns", "agents").calls
        self._refuse_unnamed(calls.turns, "agents")

        def count(name: Name) -> int:
            __tracebackhide__ = True
            if pattern := pattern_of(name):
                return sum(1 for each in calls.agents if pattern.search(each))
            self._refuse_slip(spelt(name))
            return calls.agents.count(spelt(name))

        return self._checks.reading(Names(calls.agents, count))

    def agent(self, name: str) -> "KensaTrace":
        """That agent's own calls, without those of the agents that it hands work to.

        It is empty for an agent that took no part.
        """
        __tracebackhide__ = True
        if not isinstance(name := as_name(name), str) or not name:
            raise UsageError(f"An agent's name must be text, such as 'triage', not {name!r:.80}.")
        snapshot = self._checks.snapshot()
        if name not in (calls := snapshot.totals.calls).agents:
            self._checks.refuse_holes(snapshot, "turns", f"agent({name!r})")
            self._refuse_slip(name)
            every: list[ModelCall | ToolCall] = [*calls.model_calls, *calls.tools]
            if not (every and all(call.agent for call in every)):
                cure = f"{'Not every' if calls.agents else 'No'} call has a known agent. {NAME_IT}"
                self._checks.refuse("unknown_agent", f"{absent_agent(name, calls.agents)} {cure}")
            if doubt := agent_doubt(name, self._checks.known_tools(snapshot)[0]):
                self._checks.doubt("unknown_agent", f"{absent_agent(name, calls.agents)} {doubt}")
        return KensaTrace(self._checks, self._work, replace(self._scope, agent=name))

    def turn(self, number: int) -> "KensaTrace":
        """What happened in that call of the harness, counted from 1."""
        __tracebackhide__ = True
        if type(number) is not int or number < 1:
            raise UsageError(f"A turn is a whole number from 1, not {number!r:.80}.")
        if number > (last := len(self._checks.sink.ownership.runs)):
            self._checks.refuse(
                "unknown_turn",
                f"There is no turn {number}: the agent has had {last}. A turn is one call of the "
                "harness, by case.run or case.converse.",
            )
        return KensaTrace(self._checks, self._work, replace(self._scope, turn=number))

    @property
    def model_calls(self) -> list[ModelTurn]:
        """One for each of `llm_turns`, in start order."""
        __tracebackhide__ = True
        totals, turns = self._whole("turns", "model_calls"), self._turns()
        spans, sent = {span.span_id: span for span in totals.spans}, self._checks.sink.log.sent
        return [
            model_turn(
                call,
                [spans[each] for each in call.span_ids],
                totals.costs[call.span_ids[0]],
                turns.at(call.start_ns),
                sent.get(call.span_ids[0]),
            )
            for call in totals.calls.turns
        ]

    @property
    def cost_usd(self) -> float:
        __tracebackhide__ = True
        return self._checks.reading(self._whole("cost", "cost_usd").known_cost_usd)

    @property
    def llm_turns(self) -> int:
        __tracebackhide__ = True
        return self._checks.reading(len(self._whole("turns", "llm_turns").calls.turns))

    @property
    def input_tokens(self) -> int:
        """Cached tokens included."""
        __tracebackhide__ = True
        return self._checks.reading(self._whole("tokens", "input_tokens").usage.input_tokens)

    @property
    def output_tokens(self) -> int:
        __tracebackhide__ = True
        return self._checks.reading(self._whole("tokens", "output_tokens").usage.output_tokens)

    @property
    def known_cost_usd(self) -> float:
        """The cost of those calls that were seen and could be priced."""
        return self._checks.reading(self._surely_own().known_cost_usd)

    @property
    def duration_ms(self) -> float:
        """Wall time inside `case.run`, and in reading a stream that it returned.

        A replayed call counts for as long as it took when it was recorded. An agent's time runs
        from its first call to its last, in each turn.
        """
        __tracebackhide__ = True
        if self._scope.agent is not None:
            return self._agents_duration_ms()
        spans, runs = self._checks.snapshot().totals.spans, self._checks.sink.ownership.runs
        runs = runs if self._scope.turn is None else [runs[self._scope.turn - 1]]
        return sum((run.duration_ms(spans) for run in runs), self._totals().recorded_wait_ms)

    @property
    def spans(self) -> list[Span]:
        return list(self._surely_own().spans)

    @property
    def incomplete(self) -> bool:
        """True if the trace is known to have holes."""
        is_incomplete = next(self._checks.snapshot().holes(), None) is not None
        if not is_incomplete:
            self._checks.note_reliance("incomplete")
        return is_incomplete

    def _agents_duration_ms(self) -> float:
        __tracebackhide__ = True
        totals, turns = self._whole("turns", "duration_ms"), self._turns()
        calls: list[ModelCall | ToolCall] = [*totals.calls.model_calls, *totals.calls.tools]
        calls = sorted((each for each in calls if each.agent), key=lambda each: each.start_ns)
        total_ns = 0
        for _, grouped in itertools.groupby(calls, lambda each: turns.at(each.start_ns)):
            own = list(grouped)
            total_ns += max(each.end_ns or each.start_ns for each in own) - own[0].start_ns
        return total_ns / 1e6 + totals.recorded_wait_ms

    def _turns(self) -> Turns:
        return Turns(self._checks.sink.ownership.runs)

    def _totals(self) -> Totals:
        """With the calls of no known agent, which may be this agent's."""
        totals, scope, turns = self._checks.snapshot().totals, self._scope, self._turns()
        if scope == Scope():
            return totals
        return totals.only(
            lambda agent, at_ns: (
                (scope.agent is None or agent in (None, scope.agent))
                and scope.turn in (None, turns.at(at_ns))
            )
        )

    def _surely_own(self) -> Totals:
        totals, name = self._totals(), self._scope.agent
        return totals if name is None else totals.only(lambda agent, _: agent == name)

    def _whole(self, aspect: Aspect, name: str) -> Totals:
        __tracebackhide__ = True
        totals, question = self._totals(), f"{self._scope}{name}"
        # Another agent's or turn's call may lack what all of these have.
        despite = "unpriced" if aspect == "cost" and not totals.first_unpriced else None
        despite = "no_usage" if aspect == "tokens" and not totals.without_usage else despite
        self._checks.rely_on(self._checks.snapshot(), aspect, question, despite)
        if self._scope.agent is not None:
            embeddings = totals.calls.embeddings if aspect == "cost" else []
            self._refuse_unnamed([*totals.calls.turns, *embeddings], name)
        return totals

    def _refuse_slip(self, name: str) -> None:
        __tracebackhide__ = True
        known, _ = self._checks.known_tools(self._checks.snapshot())
        if name not in (agents := known.calls.agents) and (slip := agent_slip(name, known)):
            self._checks.refuse("unknown_agent", f"{absent_agent(name, agents)} {slip}")

    def _refuse_unnamed(self, calls: list[ModelCall], name: str) -> None:
        __tracebackhide__ = True
        if call := next((each for each in calls if each.agent is None), None):
            self._checks.refuse(
                "unknown_agent",
                f"{self._scope}{name} cannot be known. No agent is known to have made a call to "
                f"{call.model or 'a model'}. {NAME_IT}",
            )
