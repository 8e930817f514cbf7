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
    result: str = ""
    """Of a call, if the agent went on to act on it."""

    def __str__(self) -> str:
        return f"{self.what} {clip(self.detail, _MAX_QUOTE_CHARS)}"


def replies_in(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if step.kind == "model" and step.status == "ok"]


def not_repeated(earlier: Sequence[Step], later: Sequence[Step]) -> Deed | None:
    """With None, whatever checked the later attempt has seen all that the earlier one did.

    That leaves out what it did about the provider's failure: see `calls_after_failure`.
    """
    # After the same replies, only such details as an id or a temporary path can differ.
    is_led = 0 < len(replies_in(earlier)) <= sum(step.replayed for step in replies_in(later))
    deeds, again = _deeds(earlier[: _end_of_failure(earlier)]), _deeds(later)
    for deed in deeds:
        if is_led:  # Tools that run side by side may start in another order.
            same = next((each for each in again if each.what == deed.what), None)
        else:
            is_same = again and again[0][:3] == deed[:3]
            is_same = is_same and (deed is deeds[-1] or again[0].result == deed.result)
            same = again[0] if is_same else None
        if same is None:
            return deed
        again.remove(same)
    return None


def calls_after_failure(steps: Sequence[Step]) -> list[Step]:
    """Such as an error handler's, which a retry that meets no failure does not make."""
    return [step for step in steps[_end_of_failure(steps) :] if step.kind == "tool"]


def _end_of_failure(steps: Sequence[Step]) -> int:
    """The place after the last model call if that failed, and else the end."""
    last = max((n for n, step in enumerate(steps) if step.kind == "model"), default=None)
    return last + 1 if last is not None and steps[last].status == "error" else len(steps)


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
    return Deed(said, spelling(brief.arguments), agents, spelling(brief.result))
