"""Finds the answer in whatever a harness returned.

Some data can be read in two ways, as one value or as all of them. A check stands only if both
readings agree.
"""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn, TypeVar

from kensa.core.errors import JudgeError, UsageError
from kensa.core.jsonable import jsonable
from kensa.core.text import clip
from kensa.core.text_search import holds, loose_match
from kensa.evals.returned import (
    data_of,
    is_conversation,
    is_unopened,
    json_of,
    last_output,
    opened,
    refuse_unread,
    unwrapped,
)
from kensa.evals.said import Said, messages_in, replies_of
from kensa.evals.stream_events import Stream, stream_in
from kensa.judge.prompt import as_text
from kensa.trial.context import current_trial

T = TypeVar("T")

_ANSWER_KEYS = (
    *("final_answer", "final_output", "answer", "reply", "response"),
    *("output_text", "output"),
)
# These often hold the answer, and as often are one field of a structured answer.
_MESSAGE_KEYS = ("text", "message", "content")
_RESULT_KEYS = ("result", "generation", "completion", "stdout")
_STREAM_KEYS = ("events", "chunks", "tokens", "stream", "body")
_BESIDE_ANSWER = frozenset(
    {"input", "query", "question", "prompt", "intermediate_steps", "tool_calls", "tool_results"}
    | {"documents", "source_documents", "sources", "context", "metadata", "usage"}
)
_THINKING_KEYS = ("reasoning", "rationale", "thinking", "thought", "thoughts", "chain_of_thought")
# LangChain's result for a call that is the answer. Nothing else tells it from a tool's call.
_LANGCHAIN_RECEIPT = "Returning structured response"
# Some chat templates hold the opening tag, so that a reply has only the closing one.
_THINKING = re.compile(r"\A\s*<(think|thinking)>.*?(?:</\1>|\Z)|\A(?:(?!<think>).)*?</think>", re.S)


class _Turn(NamedTuple):
    """What the trial knows of the harness's call, which tells an answer from what is beside it."""

    asked: Any = None
    reply: str | None = None
    """The model's last one."""
    written: str = ""
    """That reply, with the arguments of its calls: a structured answer is often one."""
    gave_structure: bool = False
    """Whether one of those calls is known to be the answer."""

    def is_reply(self, value: Any) -> bool:
        if not isinstance(value, str) or self.reply is None:
            return False
        return _without_thinking(value) == _without_thinking(self.reply)

    def is_question(self, value: Any) -> bool:
        """A single word, such as an order's number, may well be a field of the answer."""
        is_repeated = isinstance(value, str) and value == self.asked
        return is_repeated and " " in value and not self.is_reply(value)

    def streamed(self, data: Any) -> bool:
        """Whether `data` is a list of texts, across which the reply is spread."""
        pieces, reply = _texts_of(data), (self.reply or "").strip()
        return reply in "".join(pieces) and len(pieces) > 1 and all(reply not in p for p in pieces)

    def wrote(self, data: dict[str, Any]) -> bool:
        return bool(data) and all(map(self._wrote_key, data))

    def fields_beside_answer(self, data: Any) -> list[str]:
        """The other keys of a structured answer such as `Answer(answer, sources)`."""
        named = _key_in(data, _ANSWER_KEYS) if isinstance(data, dict) else None
        if not (named and self._wrote_key(named)) or _history_in(data):
            return []
        return [key for key in data if key != named and self._wrote_key(key)]

    def _wrote_key(self, key: str) -> bool:
        """Also under an alias in camel case."""
        spellings = "_?".join(map(re.escape, key.split("_")))
        return re.search(f'"{spellings}"', self.written, re.I) is not None


def answer_text(output: Any) -> str:
    """The text of the agent's last answer, or "" if it gave none.

    Of a structured answer, that is its values, a line each.
    """
    __tracebackhide__ = True
    return of_answer(output, lambda answer: answer)


def answer_contains(output: Any, text: str) -> bool:
    """Whether the answer holds `text`. Letter case counts, and typography and Markdown do not."""
    __tracebackhide__ = True
    beside = _beside_answer(output, but=_THINKING_KEYS)
    if any(holds(each, text) for each in beside):
        return True
    return _found([*map(_without_thinking, _readings_of(output))], output, lambda a: holds(a, text))


def answer_excludes(output: Any, text: str) -> bool:
    """Whether the answer lacks `text`, in any letter case, spacing, typography or Markdown."""
    __tracebackhide__ = True
    return excluded_part(output, text) is None


def excluded_part(output: Any, text: str) -> str | None:
    """The part of the answer that keeps `answer_excludes` from passing."""
    __tracebackhide__ = True
    # Thinking that the harness returns is shown to its user, so it counts here.
    readings = ["\n".join([each, *_beside_answer(output)]) for each in _readings_of(output)]
    _found(readings, output, lambda answer: loose_match(answer, text) is not None)
    return loose_match(readings[0], text)


def _found(readings: list[str], output: Any, finds: Callable[[str], bool]) -> bool:
    """A text is not missing if it is in a stream's other events, or in what may be its pieces."""
    __tracebackhide__ = True
    if _agreed(readings, finds):
        return True
    others = [
        each.text
        for stream in _joined(output)[1]
        for each in stream.others
        if finds(each.text)
        and not _turn_of(output).is_question(each.text)
        and not (stream.only_if_joined and any(map(finds, each.pieces)))
    ]
    return _agreed([readings[0], *others], finds)


def of_answer(output: Any, read: Callable[[str], T]) -> T:
    """What `read` makes of the answer's text."""
    __tracebackhide__ = True
    return _agreed([*map(_without_thinking, _readings_of(output))], read)


def likeliest_answer(output: Any) -> str:
    return _without_thinking(_readings_of(output)[0])


def answer_data(output: Any, *, by_alias: bool = False) -> Any:
    """The last answer as JSON data: what was returned, or else its text, parsed if it is JSON.

    With `by_alias`, the fields of a Pydantic model go by their aliases.
    """
    __tracebackhide__ = True
    data = data_of(output)
    joined, streams = _joined(output)
    is_text = isinstance(joined, str) and (isinstance(data, str) or streams[0].is_sure)
    if not (is_text or _is_speech(output, data, _turn_of(output))):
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
    return output if is_conversation(output) else _judged(output, _turn_of(output))


def _judged(output: Any, turn: _Turn) -> Any:
    __tracebackhide__ = True
    value, data = unwrapped(output), data_of(output)
    joined, streams = _joined(output)
    if isinstance(joined, str) and joined != data and not _has_image(value):
        shown = [each.text for each in streams[0].others if each.text not in joined]
        answer = _without_thinking(joined)
        return {"answer": answer, "other_events": shown} if shown else answer
    if isinstance(value, str):
        return _without_thinking(value)
    if not isinstance(data, dict | list) or _has_image(value):
        return value
    if _is_speech(output, data, turn) or _are_pieces(data, turn):
        # Words on the way to a tool call are judged too, since the judge is shown that call.
        replies = replies_of(_history_in(data) or [])
        return "\n\n".join(map(_without_thinking, replies)).strip() or likeliest_answer(output)
    fields = value.model_dump() if hasattr(type(value), "model_dump") else opened(value)
    if not (isinstance(fields, Mapping) and isinstance(data, dict)) or turn.wrote(data):
        return value
    if key := _key_in(data, _ANSWER_KEYS):
        beside = {name: data[name] for name in turn.fields_beside_answer(data)}
        return {key: data[key], **beside} if beside else _judged(fields.get(key, data[key]), turn)
    kept = {key: each for key, each in fields.items() if key not in _BESIDE_ANSWER} or fields
    return {
        k: _judged(each, turn) if _history_in(data.get(k)) else each for k, each in kept.items()
    }


def _has_image(value: Any) -> bool:
    with contextlib.suppress(JudgeError):  # It holds itself, as a framework's events may.
        return "data:image/" in as_text(value)
    return False


def replies_in(output: Any) -> list[str] | None:
    """What the agent said since the user last spoke. None if `output` holds no messages."""
    history = _history_in(_joined(output)[0])
    return None if history is None else replies_of(history)


def heard_in(output: Any) -> list[str]:
    """What a person who talks to the agent would get from it."""
    if (replies := replies_in(output)) is not None:
        return replies
    if isinstance(data := _joined(output)[0], str):
        return [_without_thinking(data)]
    turn = _turn_of(output)
    if isinstance(data, dict):
        if key := _key_in(data, _ANSWER_KEYS + _MESSAGE_KEYS):
            inner = replies_in(data[key])
            return _readings(data, turn)[:1] if inner is None else inner[-1:] or [""]
        if histories := [*filter(None, map(_history_in, data.values()))]:
            return replies_of(histories[-1])[-1:] or [""]
        data = {key: value for key, value in data.items() if key not in _BESIDE_ANSWER}
    return _readings(data, turn) if _are_pieces(data, turn) else [as_text(data)]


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


def _readings_of(output: Any) -> list[str]:
    __tracebackhide__ = True
    data = _joined(output)[0]
    if isinstance(data, str):
        readings = [data]
    elif _is_misread(output, data, readings := _readings(data, turn := _turn_of(output)), turn):
        raise UsageError(
            f"Kensa cannot find the answer in the {type(unwrapped(output)).__name__} that the "
            f"agent returned: it reads {clip(repr(readings[0]), 200)}, and the model last wrote "
            f"{clip(repr(turn.written), 200)}. Have kensa_run return only the answer."
        )
    refuse_unread("".join(readings))
    return readings


def _joined(output: Any) -> tuple[Any, list[Stream]]:
    """The output as data, with a home-made stream's text in its place, and what may be streams."""
    __tracebackhide__ = True
    streams: list[Stream] = []

    def join(data: Any) -> Any:
        if isinstance(data, dict) and not messages_in(data):
            key = _key_in(data, _ANSWER_KEYS + _MESSAGE_KEYS + _RESULT_KEYS + _STREAM_KEYS)
            return data | {key: join(data[key])} if key else data
        if not (stream := stream_in(data, lambda: _turn_of(output))):
            return data
        streams.append(stream)
        return data if stream.answer is None else stream.answer

    data = data_of(output)
    return data if is_unopened(output) else join(data), streams


def _is_misread(output: Any, data: Any, readings: list[str], turn: _Turn) -> bool:
    """A framework has more shapes than Kensa knows, so a guess must be what the model said."""
    if not (turn.written and is_unopened(output)):
        return False
    if _history_in(data) or _is_named(data):
        is_structured = turn.gave_structure or _LANGCHAIN_RECEIPT in json.dumps(data)
        return is_structured and not readings[0].strip()
    return not (readings[0].strip() and turn.is_reply(readings[0]))


def _is_speech(output: Any, data: Any, turn: _Turn) -> bool:
    """Whether `data` carries the agent's words, and is not itself a structured answer."""
    if _history_in(data) or turn.streamed(data):
        return True
    return bool(turn.written) and is_unopened(output) and not _is_named(data)


def _is_named(data: Any) -> bool:
    return isinstance(data, dict) and _key_in(data, _ANSWER_KEYS) is not None


def _beside_answer(output: Any, but: tuple[str, ...] = ()) -> list[str]:
    if not _is_named(data := data_of(output)):
        return []
    keys = [key for key in _turn_of(output).fields_beside_answer(data) if key not in but]
    return [str(leaf) for key in keys for leaf in _leaves(data[key]) if leaf is not None]


def _readings(data: Any, turn: _Turn) -> list[str]:
    """Each text that may be the answer, the likeliest first."""
    if (history := _history_in(data)) is not None:
        return [_last_reply(history)]
    if not isinstance(data, dict | list):
        return ["" if data is None else str(data)]
    if _are_pieces(data, turn):
        return ["".join(filter(None, data))]
    named: list[Any]
    if isinstance(data, list):
        values = data
        match data:
            case [*_, [asked, answer]] if turn.is_question(asked):  # A chat's pairs, as in Gradio.
                return _readings(answer, turn)
            case [str() | None as first, *rest] if any(type(each) is not str for each in rest):
                named = [first]  # Such as (text, usage).
            case _:
                named = []
    elif key := _key_in(data, _ANSWER_KEYS):
        return _readings(data[key], turn)
    elif turn.wrote(data):
        return [_lines(data.values(), turn)]
    else:
        values = [value for key, value in data.items() if key not in _BESIDE_ANSWER]
        inner = [each for each in values if type(each) is dict and _key_in(each, _ANSWER_KEYS)]
        key = _key_in(data, _MESSAGE_KEYS + _RESULT_KEYS)
        histories = [each for each in values if _history_in(each)]
        if histories and not key:
            return _readings(histories[-1], turn)
        if not values or _reports_failure(data):
            return ["", _lines(data.values(), turn)]
        named = [data[key]] if key else []
        named = inner if len(inner) == 1 else named
    likely = [_readings(each, turn)[0] for each in named]
    if any(map(turn.is_reply, likely)):
        return likely
    likely = [*filter(turn.is_reply, _leaves(values))][:1] + likely
    return [*likely, _lines(values, turn)]


def _lines(values: Any, turn: _Turn) -> str:
    kept = [each for each in values if not turn.is_question(each)] or values
    return "\n".join(filter(None, (_readings(each, turn)[-1] for each in kept)))


def _leaves(data: Any) -> Iterator[Any]:
    if isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _leaves(each)
    else:
        yield data


def _are_pieces(data: Any, turn: _Turn) -> bool:
    """Whether a list holds one text that was streamed, and not several texts."""
    pieces = _texts_of(data)
    if len(pieces) < 2 or any(map(turn.is_reply, pieces)) or turn.is_question(pieces[0]):
        return False
    return turn.streamed(data) or any(each != each.strip() for each in pieces)


def _texts_of(data: Any) -> list[str]:
    """Those of a list that holds nothing else."""
    are_texts = isinstance(data, list) and all(isinstance(each, str | None) for each in data)
    return [*filter(None, data)] if are_texts else []


def _reports_failure(data: dict[str, Any]) -> bool:
    status = data.get("status", data.get("status_code"))
    return bool(data.get("error") or data.get("is_error")) or status in ("error", *range(400, 600))


def _last_reply(history: list[Said]) -> str:
    reply = next(reversed(replies_of(history)), "")
    if history[-1].ends_on_tool and reply.strip():
        raise UsageError(
            "The messages that the agent returned end on a tool's call or result, so it may have "
            f"stopped before it answered. Its last words were {clip(repr(reply), 200)}. Let it run "
            "to its end or, if that is its answer, have kensa_run return that text."
        )
    return reply


def _history_in(data: Any) -> list[Said] | None:
    if (history := messages_in(data)) or not isinstance(data, dict):
        return history
    has_result = any(isinstance(data.get(key), str) and data[key] for key in _RESULT_KEYS)
    if has_result or _key_in(data, _ANSWER_KEYS + _MESSAGE_KEYS):
        return None
    return _history_in(data.get("messages"))


def _key_in(data: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if key in data), None)


def _turn_of(output: Any) -> _Turn:
    if (trial := current_trial()) is None:
        return _Turn()
    output = last_output(output)
    if not (runs := [run for run in trial.sink.ownership.runs if run.output is output]):
        return _Turn()
    run, calls = runs[-1], trial.checks.snapshot().totals.calls
    later = [each.start_ns for each in trial.sink.ownership.runs if each.start_ns > run.start_ns]

    def is_own(start_ns: int) -> bool:
        return start_ns >= run.start_ns and all(start_ns < each for each in later)

    last = [call for call in calls.turns if is_own(call.start_ns)][-1:]
    texts = [call.text or "" for call in last]
    outputs = [call for call in calls.output_calls if is_own(call.start_ns)]
    closing = [c for c in calls.tools if c.requested_by and last and c.start_ns >= last[0].start_ns]
    arguments = [jsonable(c.arguments) for c in (*outputs, *closing) if is_own(c.start_ns)]
    written = "".join([*texts, *map(json.dumps, arguments)])
    return _Turn(run.said, texts[0] if texts else None, written, bool(outputs))


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


def _without_thinking(text: str) -> str:
    return (_THINKING.sub("", text, count=1) if "think" in text else text).strip()
