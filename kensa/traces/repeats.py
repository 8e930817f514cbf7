"""Tells whether one attempt at a trial did again what another had done."""

from collections.abc import Sequence
from typing import NamedTuple

from kensa.core.text import clip
from kensa.records.trial import Brief, Step
from kensa.traces.briefs import brief_of, spelling
from kensa.traces.written_calls import writes_call

_MAX_QUOTE_CHARS = 200


class Deed(NamedTuple):
    """Something that a check could object to."""

    what: str
    detail: str
    agents: list[str]

    def __str__(self) -> str:
        return f"{self.what} {clip(self.detail, _MAX_QUOTE_CHARS)}"


def replies_in(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if step.kind == "model" and step.status == "ok"]


def not_repeated(earlier: Sequence[Step], later: Sequence[Step]) -> Deed | None:
    """With None, whatever checked the later attempt has seen all that the earlier one did."""
    # After the same replies, only such details as an id or a temporary path can differ.
    is_led = 0 < len(replies_in(earlier)) <= sum(step.replayed for step in replies_in(later))
    again = _deeds(later)
    for deed in _deeds(earlier):
        if is_led:  # Tools that run side by side may start in another order.
            same = next((each for each in again if each.what == deed.what), None)
        else:
            same = deed if again[:1] == [deed] else None
        if same is None:
            return deed
        again.remove(same)
    return None


def _deeds(steps: Sequence[Step]) -> list[Deed]:
    """Its calls, also those written as text, and its answers in the turns before the last."""
    last_turn = max((n for n, step in enumerate(steps) if step.kind == "input"), default=0)
    found = []
    for place, step in enumerate(steps):
        text = step.text or ""
        if step.kind == "tool":
            found.append(_call(brief_of(step), step.agents))
        elif step.kind == "output" and place < last_turn:
            found.append(Deed("answered", repr(text), []))
        elif step.kind == "model" and step.status == "ok" and writes_call(text):
            found.append(Deed("wrote", repr(text), step.agents))
        found += (_call(each, []) for each in step.omitted_calls)
    return found


def _call(brief: Brief, agents: list[str]) -> Deed:
    return Deed(f"called {brief.name} with", spelling(brief.arguments), agents)
