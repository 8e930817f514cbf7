"""Finds the answer in whatever a harness returned.

Some data can be read in two ways, as one value or as all of them. A check stands only if both
readings agree.
"""

import contextlib
import json
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

from kensa.core.errors import JudgeError, UsageError
from kensa.core.text import clip
from kensa.core.text_search import holds, loose_match
from kensa.evals.readings import (
    ANSWER_KEYS,
    BESIDE_ANSWER,
    MESSAGE_KEYS,
    Turn,
    are_pieces,
    beside_answer,
    history_in,
    is_speech,
    key_in,
    readings_in,
    readings_of,
    turn_of,
    with_streams_joined,
    without_thinking,
)
from kensa.evals.returned import (
    data_of,
    is_conversation,
    json_of,
    opened,
    refuse_unread,
    unwrapped,
)
from kensa.evals.said import replies_of
from kensa.judge.prompt import as_text

T = TypeVar("T")
_THINKING_KEYS = ("reasoning", "rationale", "thinking", "thought", "thoughts", "chain_of_thought")


def answer_text(output: Any) -> str:
    """The text of the agent's last answer, or "" if it gave none.

    Of a structured answer, that is its values, a line each.
    """
    __tracebackhide__ = True
    return of_answer(output, lambda answer: answer)


def answer_contains(output: Any, text: str) -> bool:
    """Whether the answer holds `text`. Letter case counts, and typography and Markdown do not."""
    __tracebackhide__ = True
    beside = beside_answer(output, but=_THINKING_KEYS)
    if any(holds(each, text) for each in beside):
        return True
    return _found([*map(without_thinking, readings_of(output))], output, lambda a: holds(a, text))


def answer_excludes(output: Any, text: str) -> bool:
    """Whether the answer lacks `text`, in any letter case, spacing, typography or Markdown."""
    __tracebackhide__ = True
    return excluded_part(output, text) is None


def excluded_part(output: Any, text: str) -> str | None:
    """The part of the answer that keeps `answer_excludes` from passing."""
    __tracebackhide__ = True
    # Thinking that the harness returns is shown to its user, so it counts here.
    readings = ["\n".join([each, *beside_answer(output)]) for each in readings_of(output)]
    _found(readings, output, lambda answer: loose_match(answer, text) is not None)
    return loose_match(readings[0], text)


def _found(readings: list[str], output: Any, finds: Callable[[str], bool]) -> bool:
    """A text is not missing if it is in a stream's other events, or in what may be its pieces."""
    __tracebackhide__ = True
    if _agreed(readings, finds):
        return True
    others = [
        each.text
        for stream in with_streams_joined(output)[1]
        for each in stream.others
        if finds(each.text)
        and not turn_of(output).is_question(each.text)
        and not (stream.only_if_joined and any(map(finds, each.pieces)))
    ]
    return _agreed([readings[0], *others], finds)


def of_answer(output: Any, read: Callable[[str], T]) -> T:
    """What `read` makes of the answer's text."""
    __tracebackhide__ = True
    return _agreed([*map(without_thinking, readings_of(output))], read)


def likeliest_answer(output: Any) -> str:
    return without_thinking(readings_of(output)[0])


def answer_data(output: Any, *, by_alias: bool = False) -> Any:
    """The last answer as JSON data: what was returned, or else its text, parsed if it is JSON.

    With `by_alias`, the fields of a Pydantic model go by their aliases.
    """
    __tracebackhide__ = True
    data = data_of(output)
    joined, streams = with_streams_joined(output)
    is_text = isinstance(joined, str) and (isinstance(data, str) or streams[0].is_sure)
    if not (is_text or is_speech(output, data, turn_of(output))):
        refuse_unread(json.dumps(data))
        return json_of(output, by_alias=by_alias)
    text = likeliest_answer(output)
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return text


def judged_answer(output: Any) -> Any:
    """The answer for a judge, which can also read a conversation, fields' names and images."""
    __tracebackhide__ = True
    return output if is_conversation(output) else _judged(output, turn_of(output))


def _judged(output: Any, turn: Turn) -> Any:
    __tracebackhide__ = True
    value, data = unwrapped(output), data_of(output)
    joined, streams = with_streams_joined(output)
    if isinstance(joined, str) and joined != data and not _has_image(value):
        shown = [each.text for each in streams[0].others if each.text not in joined]
        answer = without_thinking(joined)
        return {"answer": answer, "other_events": shown} if shown else answer
    if isinstance(value, str):
        return without_thinking(value)
    if not isinstance(data, dict | list) or _has_image(value):
        return value
    if is_speech(output, data, turn) or are_pieces(data, turn):
        # Words on the way to a tool call are judged too, since the judge is shown that call.
        replies = replies_of(history_in(data) or [])
        return "\n\n".join(map(without_thinking, replies)).strip() or likeliest_answer(output)
    fields = value.model_dump() if hasattr(type(value), "model_dump") else opened(value)
    if not (isinstance(fields, Mapping) and isinstance(data, dict)) or turn.wrote(data):
        return value
    if key := key_in(data, ANSWER_KEYS):
        beside = {name: data[name] for name in turn.fields_beside_answer(data)}
        return {key: data[key], **beside} if beside else _judged(fields.get(key, data[key]), turn)
    kept = {key: each for key, each in fields.items() if key not in BESIDE_ANSWER} or fields
    return {k: _judged(each, turn) if history_in(data.get(k)) else each for k, each in kept.items()}


def _has_image(value: Any) -> bool:
    with contextlib.suppress(JudgeError):  # It holds itself, as a framework's events may.
        return "data:image/" in as_text(value)
    return False


def replies_in(output: Any) -> list[str] | None:
    """What the agent said since the user last spoke. None if `output` holds no messages."""
    history = history_in(with_streams_joined(output)[0])
    return None if history is None else replies_of(history)


def heard_in(output: Any) -> list[str]:
    """What a person who talks to the agent would get from it."""
    if (replies := replies_in(output)) is not None:
        return replies
    if isinstance(data := with_streams_joined(output)[0], str):
        return [without_thinking(data)]
    turn = turn_of(output)
    if isinstance(data, dict):
        if key := key_in(data, ANSWER_KEYS + MESSAGE_KEYS):
            inner = replies_in(data[key])
            return readings_in(data, turn)[:1] if inner is None else inner[-1:] or [""]
        if histories := [*filter(None, map(history_in, data.values()))]:
            return replies_of(histories[-1])[-1:] or [""]
        data = {key: value for key, value in data.items() if key not in BESIDE_ANSWER}
    return readings_in(data, turn) if are_pieces(data, turn) else [as_text(data)]


def _agreed(readings: list[str], read: Callable[[str], T]) -> T:
    __tracebackhide__ = True
    first = read(readings[0])
    for other in readings[1:]:
        if read(other) != first:
            raise UsageError(
                "Kensa cannot tell which part of what the agent returned is its answer: "
                f"{clip(repr(readings[0]), 200)}, or {clip(repr(other), 300)}. Have kensa_run "
                'return only the answer, or {"answer": ...}, and raise if the agent failed.'
            )
    return first


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")
