"""A trial's story as steps, cut to a bound so that a result file stays small."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import msgspec

from kensa.core.files import encode
from kensa.core.jsonable import jsonable
from kensa.core.text import clip
from kensa.records.span import Span
from kensa.records.trial import Step
from kensa.traces.agent_call import AgentCall
from kensa.traces.calls import ModelCall, ToolCall
from kensa.traces.pricing import Unpriced
from kensa.traces.totals import Totals

MAX_STEPS = 200
MAX_VALUE_CHARS = 2000
MAX_TRIAL_CHARS = 32_000
_MAX_NAME_CHARS = 200
_MAX_DEPTH = 32
_VALUES = ("text", "arguments", "result")
# A framework's result holds the whole run, with its times and ids, around the answer.
_ANSWER_FIELDS = {"agents": "final_output", "pydantic_ai": "output"}

_Moment = tuple[int, ModelCall | ToolCall | Span | tuple[str, AgentCall]]


def steps_of(totals: Totals, runs: Sequence[AgentCall]) -> tuple[list[Step], int]:
    """The steps, and how many were left out: first plain spans, then the middle."""
    calls = totals.calls
    found: list[ModelCall | ToolCall] = [
        *calls.turns,
        *calls.embeddings,
        *calls.rejected,
        *calls.tools,
    ]
    claimed = {span_id for call in found for span_id in call.span_ids}
    moments: list[_Moment] = [(run.start_ns, ("input", run)) for run in runs]
    moments += [(call.start_ns, call) for call in found]
    for run in runs:
        if run.returned_ns and run.error is None:
            end_ns = max(run.returned_ns, run.start_ns + int(run.duration_ms(totals.spans) * 1e6))
            moments.append((end_ns + 1, ("output", run)))
    plain = [span for span in totals.spans if span.span_id not in claimed]
    total = len(moments) + len(plain)
    moments += [(span.start_ns, span) for span in plain[: max(0, MAX_STEPS - len(moments))]]
    moments.sort(key=lambda moment: moment[0])
    del moments[MAX_STEPS * 3 // 4 : max(0, len(moments) - MAX_STEPS // 4)]
    teller = _Teller(totals, moments)
    return _fitted([teller.step(*moment) for moment in moments]), total - len(moments)


class _Teller:
    def __init__(self, totals: Totals, moments: list[_Moment]) -> None:
        self._totals = totals
        self._origin_ns = moments[0][0] if moments else 0
        self._parents = {span.span_id: span.parent_id for span in totals.spans}
        self._step_of = {
            span_id: index for index, (_, what) in enumerate(moments) for span_id in _ids(what)
        }

    def step(self, start_ns: int, what: Any) -> Step:
        fields: dict[str, Any] = {"start_ms": round((start_ns - self._origin_ns) / 1e6, 2)}
        if isinstance(what, tuple):
            kind, run = what
            return Step(
                kind=kind, text=_text(run.said if kind == "input" else run.output), **fields
            )
        fields["depth"] = self._depth(_ids(what))
        if what.end_ns is not None:
            fields["duration_ms"] = round((what.end_ns - start_ns) / 1e6, 2)
        is_open = what.end_ns is None and bool(_ids(what))
        if isinstance(what, ToolCall):
            fields |= {"arguments": what.arguments, "result": what.result}
            status = "open" if is_open else what.status
            return Step(kind="tool", name=what.name, status=status, **fields)
        fields["status"] = "error" if what.error else "open" if is_open else "ok"
        if isinstance(what, Span):
            return Step(kind="span", name=what.name, text=what.error, **fields)
        cost = self._totals.costs.get(what.span_ids[0], 0.0)
        return Step(
            kind="model",
            name=what.model or "",
            text=what.text or what.error,
            input_tokens=what.usage and what.usage.input_tokens,
            output_tokens=what.usage and what.usage.output_tokens,
            cost_usd=None if isinstance(cost, Unpriced) else cost,
            **fields,
        )

    def _depth(self, ids: tuple[str, ...]) -> int:
        steps = set()
        above = ids[0] if ids else None
        for _ in range(_MAX_DEPTH):
            if (above := self._parents.get(above or "")) is None:
                break
            if above not in ids and above in self._step_of:
                steps.add(self._step_of[above])
        return len(steps)


def _ids(what: object) -> tuple[str, ...]:
    return (what.span_id,) if isinstance(what, Span) else getattr(what, "span_ids", ())


def _text(value: Any) -> str:
    if isinstance(value, Iterator | AsyncIterator):
        return f"<{type(value).__name__}>"  # Its repr holds an address, which differs each time.
    if answer := _ANSWER_FIELDS.get(type(value).__module__.partition(".")[0]):
        value = getattr(value, answer, value)
    plain = jsonable(value)
    return plain if isinstance(plain, str) else encode(plain).decode()


def _fitted(steps: list[Step]) -> list[Step]:
    """Short values stay whole, and long ones share what room is left."""
    texts = [
        {name: _text(value) for name in _VALUES if (value := getattr(step, name)) is not None}
        for step in steps
    ]
    sizes = sorted(len(text) for each in texts for text in each.values())
    room, limit = MAX_TRIAL_CHARS, MAX_VALUE_CHARS
    for index, size in enumerate(sizes):
        if min(size, limit) * (len(sizes) - index) > room:
            limit = room // (len(sizes) - index)
            break
        room -= min(size, limit)
    return [
        msgspec.structs.replace(
            step,
            name=clip(step.name, _MAX_NAME_CHARS),
            **{name: clip(text, limit) for name, text in each.items() if len(text) > limit},
        )
        for step, each in zip(steps, texts, strict=True)
    ]
