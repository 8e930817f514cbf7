"""Joins the calls of an agent that `instrument()` captured with no span around them.

Each such call is a trace of its own. A call that carries a tool's result continues the call that
asked for that tool, and a file holds spans in the order in which they ended.
"""

from collections import OrderedDict

from msgspec.structs import replace

from kensa.records.span import Span
from kensa.traces.calls import CAPTURED, RECORDED
from kensa.traces.dialects.conversation import read_prompt, read_reply
from kensa.traces.dialects.kinds import kind_of
from kensa.traces.dialects.tool_spans import read_tool_span
from kensa.traces.tool_calls import spelling

# Far more tool calls than an application has under way at once.
_MAX_REMEMBERED = 50_000


class Stitcher:
    def __init__(self) -> None:
        self._asked_in: OrderedDict[int, str] = OrderedDict()
        """Trace ids, by the hash of a request's id and by that of its name and arguments."""

    def place(self, span: Span) -> Span:
        """The span, moved to the trace that it continues, if any."""
        if span.parent_id is not None:
            return span
        if span.attributes.get(RECORDED) and kind_of(span) == "tool":
            run = read_tool_span(span)
            return self._moved(span, [hash((run.name, spelling(run.arguments)))])
        if span.attributes.get(CAPTURED):
            span = self._moved(span, [hash(key) for key in read_prompt(span.attributes).results])
            for request in read_reply(span.attributes).requests:
                for key in (hash(request.key), hash((request.name, spelling(request.arguments)))):
                    self._asked_in[key] = span.trace_id
                    self._asked_in.move_to_end(key)
            while len(self._asked_in) > _MAX_REMEMBERED:
                self._asked_in.popitem(last=False)
        return span

    def _moved(self, span: Span, keys: list[int]) -> Span:
        trace_id = next(filter(None, map(self._asked_in.get, reversed(keys))), None)
        return replace(span, trace_id=trace_id) if trace_id else span
