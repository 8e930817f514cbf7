"""Finds the conversation that a trace's agent was answering."""

from collections.abc import Sequence
from typing import Any

from kensa.records.span import Span
from kensa.traces.calls import Calls
from kensa.traces.dialects.conversation import read_prompt
from kensa.traces.dialects.messages import Content, read_messages

Transcript = list[dict[str, Any]]


def transcript_of(asked: Any, spans: Sequence[Span], calls: Calls) -> Transcript:
    """What user and agent said, up to the user's last message. `asked` is the root span's input.

    The system prompt is the agent's own, and a case that repeated it would hide a fix.
    """
    by_id = {span.span_id: span for span in spans}
    longest: Transcript = []
    for call in sorted((*calls.turns, *calls.rejected), key=lambda each: each.start_ns):
        prompts = (spoken(read_prompt(by_id[each].attributes)) for each in call.span_ids)
        # A sub-agent's conversation does not begin as the user's does.
        if (sent := max(prompts, key=len))[: len(longest)] == longest:
            longest = sent
    given = spoken(read_messages(asked, "user"))
    return given if len(given) >= len(longest) else longest


def spoken(content: Content) -> Transcript:
    said = [
        {"role": each.role, "content": each.value}
        for each in content.said
        if each.role in ("user", "assistant") and isinstance(each.value, str)
    ]
    while said and said[-1]["role"] != "user":
        said.pop()
    return said
