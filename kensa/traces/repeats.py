"""Tells whether one attempt at a trial did again what another had done."""

from collections.abc import Sequence
from operator import attrgetter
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
    status: str = ""
    result: str = ""

    def __str__(self) -> str:
        return f"{self.what} {clip(self.detail, _MAX_QUOTE_CHARS)}"


def replies_in(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if step.kind == "model" and step.status == "ok"]


def not_repeated(earlier: Sequence[Step], later: Sequence[Step], *, by_result: bool) -> Deed | None:
    """With None, whatever checked the later attempt has seen all that the earlier one did.

    That leaves out what it did after the provider's failure. With `by_result`, a call that the
    agent acted on must also have given the same.
    """
    # After the same replies, only such details as an id or a temporary path can differ.
    is_led = 0 < len(replies_in(earlier)) <= sum(step.replayed for step in replies_in(later))
    deeds, again = _deeds(earlier[: _end_of_failure(earlier)]), _deeds(later)
    for deed in deeds:
        if is_led:  # Tools that run side by side may start in another order.
            same = next((each for each in again if each.what == deed.what), None)
        else:
            # Nothing was done about the last one's ending, so that may differ.
            ending = ("status", "result") if by_result else ("status",)
            compared = attrgetter(
                "what", "detail", "agents", *(() if deed is deeds[-1] else ending)
            )
            same = next((each for each in again[:1] if compared(each) == compared(deed)), None)
        if same is None:
            return deed
        again.remove(same)
    return None


def _end_of_failure(steps: Sequence[Step]) -> int:
    """The place after the first failed call that its model did not answer next, or the end."""
    calls = [(n, step) for n, step in enumerate(steps) if step.kind == "model"]
    for at, (place, step) in enumerate(calls):
        answered = (each.name for _, each in calls[at:] if each.status != "error")
        if step.status == "error" and next(answered, None) != step.name:
            return place + 1
    return len(steps)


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
    said = f"called {brief.name} with"
    return Deed(said, spelling(brief.arguments), agents, brief.status, spelling(brief.result))
