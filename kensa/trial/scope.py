"""The part of a trace that `agent(...)` and `turn(...)` select, and the calls that may be in it."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from kensa.traces.agent_call import AgentCall
from kensa.traces.calls import ToolCall

NAME_IT = (
    'Give that agent a name in its framework, or put its work in `with kensa.record_span("invoke_'
    "agent NAME\")`. If the call is no agent's, make it inside `with kensa.outside_agent()`."
)


class Turns:
    def __init__(self, runs: Sequence[AgentCall]) -> None:
        self._starts = sorted(run.start_ns for run in runs)

    def at(self, time_ns: int) -> int:
        return max(1, bisect.bisect_right(self._starts, time_ns))


class Doubt(NamedTuple):
    """A call that may or may not belong to a scope."""

    call: ToolCall
    code: str
    reason: str


@dataclass(frozen=True)
class Scope:
    agent: str | None = None
    turn: int | None = None

    def __str__(self) -> str:
        """What stands before a check's name."""
        agent = "" if self.agent is None else f"agent({self.agent!r})."
        return agent if self.turn is None else f"{agent}turn({self.turn})."

    def split(self, calls: Sequence[ToolCall], turns: Turns) -> tuple[list[ToolCall], list[Doubt]]:
        """Those that are surely in it, each with its turn, and those that may be."""
        own, doubts = [], []
        for whole in calls:
            if self.agent is not None and whole.agent not in (None, self.agent):
                continue
            call = replace(whole, turn=turns.at(whole.start_ns))
            first, ran = turns.at(call.asked_ns or call.start_ns), turns.at(call.start_ns)
            # With only its result to go by, it ran at some time before that was sent.
            is_untimed = not call.span_ids and (call.has_run or call.may_have_run)
            last = turns.at(call.answered_ns) if is_untimed and call.answered_ns else ran
            if self.turn is not None and self.turn not in (first, ran):
                if ran < self.turn <= last:
                    doubts.append(Doubt(call, "unknown_turn", _unknown_turn(call, first, last)))
                continue
            if self.turn == first < last:  # In this turn it is only known to have been asked for.
                call = replace(
                    call,
                    status="requested",
                    result=None,
                    has_result=False,
                    may_have_run=ran == first,
                    turn=first,
                )
            if self.agent is not None and call.agent is None:
                reason = f"No agent is known to have made the call of {call.name}. {NAME_IT}"
                doubts.append(Doubt(call, "unknown_agent", reason))
            else:
                own.append(call)
        return own, doubts


def absent_agent(name: str, others: Sequence[str]) -> str:
    did = f" These did: {', '.join(map(repr, others))}." if others else ""
    return f"No agent called {name!r} made a call.{did}"


def _unknown_turn(call: ToolCall, first: int, last: int) -> str:
    return (
        f"The model asked for {call.name} in turn {first} and got its result in turn {last}, and "
        f"nothing shows when it ran. Add `kensa_tools.watch({call.name!r})` before case.run."
    )
