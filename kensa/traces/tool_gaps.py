"""Says where a tool call may have gone unrecorded, and what cures it."""

import bisect
import math
from collections.abc import Iterator, Sequence

from kensa.traces.calls import CAPTURED, RECORDED
from kensa.traces.model_calls import SeenCall
from kensa.traces.tool_calls import CountedTools

_ASKS = {"tool_calls", "tool_call", "tool-calls", "tool_use", "function_call", "pause_turn"}
_ANSWERS = {"end_turn", "stop_sequence", "refusal", "content_filter"}
WITHHELD_CALLS = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS")
"""With these finish reasons, Gemini leaves out the call that the model tried to make."""
UNFETCHED = "background response"
"""In place of the calls of a reply that was still being made when the agent last asked."""
_WRAP = "wrap each tool in kensa.record_tool_call"
_OTEL_CURE = (
    "Set OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental and "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only, "
    "or your instrumentor's own switch for recording content"
)
_ANTHROPIC_CURE = (
    "Set ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content before making the client"
)


def find_tool_gaps(turns: Sequence[SeenCall], tools: CountedTools) -> list[str]:
    gaps = [
        f"The span {name!r} shows a call to a tool, but not its name. "
        f"Set gen_ai.tool.name on the tool's span, or {_WRAP}."
        for name in tools.nameless
    ]
    return list(dict.fromkeys([*_reply_gaps(turns, tools), *gaps]))


def find_tool_doubt(turns: Sequence[SeenCall]) -> str | None:
    """A reply in which the provider ran a tool finishes just as one without."""
    unread = next(filter(_is_unread, turns), None)
    if unread is None:
        return None
    return (
        f"The reply to the model call {unread.members[0].span.name!r} was not recorded, so a tool "
        f"with no span, such as a hosted or MCP tool, would go unseen. {_cure(unread)}."
    )


def may_hide_mcp(turns: Sequence[SeenCall]) -> bool:
    return not all(map(_is_chat_completion, filter(_is_unread, turns)))


def _reply_gaps(turns: Sequence[SeenCall], tools: CountedTools) -> Iterator[str]:
    starts = [turn.call.start_ns for turn in turns]
    unasked = [call.start_ns for call in tools.calls if call.requested_by is None]
    claimed = 0
    for turn in turns:
        best = turn.members[0]
        name = best.span.name
        # What capture read from the wire settles what an instrumentor may have renamed.
        is_settled = best.source == CAPTURED and best.reply.is_recorded
        replies = [each.reply for each in ([best] if is_settled else turn.members)]
        for kind in (kind for reply in replies for kind in reply.unknown_types):
            if kind == UNFETCHED:
                yield (
                    "The agent started a reply in the background, and did not fetch its result. "
                    "Have it wait for the result within the same call of the harness."
                )
                continue
            if kind in WITHHELD_CALLS:
                yield (
                    f"The model tried to call a tool, and its provider withheld the call ({kind}). "
                    "Simplify the tool's schema, or raise the limit on output tokens."
                )
                continue
            yield (
                f"A model's reply held {kind!r}, which may be a kind of call that Kensa does not "
                "know. Upgrade kensa-runner, or check the agent's output instead of its tools."
            )
        reasons = {each.lower() for reply in replies for each in reply.finish_reasons}
        if turn.reply.requests:
            continue
        if reasons & _ASKS:
            # A tool span that no request explains, before the next turn, accounts for this one.
            following = bisect.bisect_right(starts, max(turn.call.start_ns, _end(turn) - 1))
            deadline = starts[following] if following < len(starts) else math.inf
            claimed = bisect.bisect_left(unasked, turn.call.start_ns, lo=claimed)
            if claimed < len(unasked) and unasked[claimed] <= deadline:
                claimed += 1
            else:
                yield (
                    f"The model call {name!r} asked for tools whose names were not recorded. "
                    f"{_cure(turn)}, or {_WRAP}."
                )
        elif _is_unread(turn) and not _rules_out_tools(turn, reasons):
            yield (
                f"The reply to the model call {name!r} was not recorded, so it may have asked "
                f"for tools. {_cure(turn)}."
            )


def _end(turn: SeenCall) -> int:
    return turn.call.end_ns or turn.call.start_ns


def _is_unread(turn: SeenCall) -> bool:
    return not (turn.reply.is_recorded or all(each.source == RECORDED for each in turn.members))


def _is_chat_completion(turn: SeenCall) -> bool:
    return any(
        (each.id or "").startswith("chatcmpl")
        or each.span.attributes.get("openai.api.type") == "chat_completions"
        for each in turn.members
    )


def _rules_out_tools(turn: SeenCall, reasons: set[str]) -> bool:
    """Spans of the Responses API and of Gemini say `stop` even when they ask for tools."""
    stop_is_final = _is_chat_completion(turn) or any(
        (each.id or "").startswith("msg_") or "ai.operationId" in each.span.attributes
        for each in turn.members
    )
    return bool(reasons) and reasons <= _ANSWERS | ({"stop"} if stop_is_final else set())


def _cure(turn: SeenCall) -> str:
    best = turn.members[0]
    if best.source == CAPTURED:
        return "Have the agent read each reply to its end"
    return _ANTHROPIC_CURE if best.span.name.startswith("anthropic.messages") else _OTEL_CURE
