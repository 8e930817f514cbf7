"""Finds what each request to a model adds to the conversation, so no history is kept twice."""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from kensa.core.files import encode
from kensa.records.span import Span
from kensa.records.trial import Message
from kensa.traces.calls import ToolCall
from kensa.traces.dialects.conversation import offered_tools, read_prompt
from kensa.traces.dialects.messages import Said, ToolRequest, read_messages
from kensa.traces.dialects.values import parsed

SYSTEM_ROLES = ("system", "developer")


class Prompts:
    """Is told of one trial's model calls, in order."""

    def __init__(self, tools: Sequence[ToolCall]) -> None:
        self._tools = deque(tools)
        self._system: list[Said] = []
        self._offered: list[str] = []
        self._is_first = True

    def news(self, spans: Sequence[Span]) -> tuple[list[Message], list[str] | None]:
        """The new messages of the call that these spans saw, and its tools if they changed."""
        said = next(filter(None, map(said_in, spans)), [])
        if not said:
            return [], None
        system = [each for each in said if each.role in SYSTEM_ROLES]
        if not self._is_first:
            spoken = (at for at, each in enumerate(said, 1) if each.role == "assistant")
            said = [each for each in said[max(spoken, default=0) :] if each not in system]
            said = said if system == self._system else system + said
        offers = (list(offered_tools(span.attributes)) for span in spans)
        before, self._offered = self._offered, next(filter(None, offers), [])
        self._system, self._is_first = system or self._system, False
        returned = self._results_before(spans[0].start_ns)
        messages = [_message(each, returned) for each in said]
        return messages, None if self._offered == before else self._offered

    def _results_before(self, start_ns: int) -> defaultdict[str, deque[str]]:
        """The tools that ran since the last request, by what they returned."""
        returned: defaultdict[str, deque[str]] = defaultdict(deque)
        while self._tools and self._tools[0].start_ns <= start_ns:
            call = self._tools.popleft()
            returned[_text(call.result)].append(call.name)
        return returned


def _message(said: Said, returned: defaultdict[str, deque[str]]) -> Message:
    if isinstance(request := said.value, ToolRequest):
        return Message(role=said.role, tool=request.name, text=_text(request.arguments))
    if said.role != "tool":
        return Message(role=said.role, text=said.value)
    if tools := returned[text := _text(parsed(said.value))]:
        return Message(role="tool", tool=tools.popleft())
    return Message(role="tool", text=text)


def said_in(span: Span) -> list[Said]:
    instructions = read_messages(span.attributes.get("gen_ai.system_instructions"), "system")
    return instructions.said + read_prompt(span.attributes).said


def _text(value: Any) -> str:
    return value if isinstance(value, str) else encode(value).decode()
