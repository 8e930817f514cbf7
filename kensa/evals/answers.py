"""Finds the answer in whatever a harness returned, and looks for text in it.

Some data can be read in two ways, as one value or as all of them. A check stands only if both
readings agree.
"""

import json
import re
import unicodedata
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn, TypeVar

from kensa.core.errors import UsageError
from kensa.core.jsonable import jsonable
from kensa.core.text import clip
from kensa.evals.said import Said, messages_in, replies_of
from kensa.judge.prompt import as_text
from kensa.trial.context import current_trial

T = TypeVar("T")

# The attribute that holds the answer, in each framework's result.
_RESULTS = {
    "agents": "final_output",
    "pydantic_ai": "output",
    "smolagents": "output",
    "strands": "message",
    "crewai": "raw",
    "subprocess": "stdout",
}
_ANSWER_KEYS = (
    *("final_answer", "final_output", "answer", "reply", "response"),
    *("output_text", "output"),
)
# These often hold the answer, and as often are one field of a structured answer.
_MESSAGE_KEYS = ("text", "message", "content")
_RESULT_KEYS = ("result", "generation", "completion", "stdout")
_BESIDE_ANSWER = frozenset(
    {"input", "query", "question", "prompt", "intermediate_steps", "tool_calls", "tool_results"}
    | {"documents", "source_documents", "sources", "context", "metadata", "usage"}
)
_UNREAD = re.compile("<Kensa cannot read this (.*?)>")
# Some chat templates hold the opening tag, so that a reply has only the closing one.
_THINKING = re.compile(r"\A\s*<(think|thinking)>.*?(?:</\1>|\Z)|\A(?:(?!<think>).)*?</think>", re.S)
_PLAIN_FORMS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u00a0\u2007\u2009\u202f", " ")
    | dict.fromkeys("\u00ad\u200b\u2060\ufeff", "")
    | {"\u2026": "..."}
)


class _Turn(NamedTuple):
    """What the trial knows of the harness's call, which tells an answer from what is beside it."""

    asked: Any = None
    reply: str | None = None
    """The model's last one."""
    written: str = ""
    """That reply, with any structured answer that the model gave through a tool."""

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
        return bool(data) and all(f'"{key}"' in self.written for key in data)


def answer_text(output: Any) -> str:
    """The text of the agent's last answer, or "" if it gave none.

    Of a structured answer, that is its values, a line each.
    """
    __tracebackhide__ = True
    return of_answer(output, lambda answer: answer)


def answer_contains(output: Any, text: str) -> bool:
    """Whether the answer holds `text`. Letter case counts, and typographic forms do not."""
    __tracebackhide__ = True
    return of_answer(output, lambda answer: _plain(text, text) in _plain(answer, text))


def answer_excludes(output: Any, text: str) -> bool:
    """Whether the answer lacks `text`, in any letter case, spacing or typographic form."""
    __tracebackhide__ = True

    def loose(each: str) -> str:
        return re.sub(r"\s+", " ", _plain(each, text).casefold())

    def lacks(answer: str) -> bool:
        without_emphasis = re.sub(r"[*`]", "", answer)
        return all(loose(text) not in loose(each) for each in (answer, without_emphasis))

    # Thinking that the harness returns is shown to its user, so it counts here.
    return _agreed(_readings_of(output), lacks if text.strip() else lambda each: text not in each)


def of_answer(output: Any, read: Callable[[str], T]) -> T:
    """What `read` makes of the answer's text."""
    __tracebackhide__ = True
    return _agreed([*map(_without_thinking, _readings_of(output))], read)


def likeliest_answer(output: Any) -> str:
    return _without_thinking(_readings_of(output)[0])


def answer_data(output: Any) -> Any:
    """The last answer as JSON data: what was returned, or else its text, parsed if it is JSON."""
    __tracebackhide__ = True
    data = _data_of(output)
    if not (isinstance(data, str) or _history_in(data) or _turn_of(output).streamed(data)):
        _refuse_unread(json.dumps(data))
        return data
    text = likeliest_answer(output)
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return text


def replies_in(output: Any) -> list[str] | None:
    """What the agent said since the user last spoke. None if `output` holds no messages."""
    history = _history_in(_data_of(output))
    return None if history is None else replies_of(history)


def heard_in(output: Any) -> list[str]:
    """What a person who talks to the agent would get from it."""
    if (replies := replies_in(output)) is not None:
        return replies
    if isinstance(data := _data_of(output), str):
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
    data = _data_of(output)
    readings = [data] if isinstance(data, str) else _readings(data, _turn_of(output))
    _refuse_unread("".join(readings))
    return readings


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
    output = _last_output(output)
    if not (runs := [run for run in trial.sink.ownership.runs if run.output is output]):
        return _Turn()
    run, calls = runs[-1], trial.checks.snapshot().totals.calls
    later = [each.start_ns for each in trial.sink.ownership.runs if each.start_ns > run.start_ns]

    def is_own(start_ns: int) -> bool:
        return start_ns >= run.start_ns and all(start_ns < each for each in later)

    texts = [call.text or "" for call in calls.turns if is_own(call.start_ns)][-1:]
    structured = [jsonable(c.arguments) for c in calls.output_calls if is_own(c.start_ns)]
    written = "".join([*texts, *map(json.dumps, structured)])
    return _Turn(run.said, texts[0] if texts else None, written)


def _last_output(output: Any) -> Any:
    is_conversation = hasattr(output, "stop_reason") and hasattr(output, "transcript")
    return output.output if is_conversation else output


def _data_of(output: Any) -> Any:
    __tracebackhide__ = True
    output = _last_output(output)
    if isinstance(output, Iterator | AsyncIterable | Awaitable | BaseException):
        _refuse_unread(_unreadable(output) or "")
    if field := _RESULTS.get(type(output).__module__.partition(".")[0]):
        output = getattr(output, field, output)
    return jsonable(_opened(output), _unreadable)


def _opened(value: Any) -> Any:
    """An object with no text of its own is read by its attributes, and never by its repr."""
    if isinstance(value, list | tuple):
        return [_opened(each) for each in value]
    kind: Any = type(value)
    is_bare = kind.__str__ is object.__str__ and not hasattr(kind, "model_dump")
    is_bare = is_bare and not isinstance(value, Mapping | Iterator | AsyncIterable | Awaitable)
    if is_bare and getattr(value, "__dict__", None):
        return {name: each for name, each in vars(value).items() if not name.startswith("_")}
    return value


def _unreadable(value: Any) -> str | None:
    """A mark in place of the value, which is an error only if it is part of the answer."""
    kind: Any = type(value)
    has_no_text = kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__
    is_unread = isinstance(value, Iterator | AsyncIterable | Awaitable | BaseException)
    if is_unread or (has_no_text and not isinstance(value, Mapping)):
        return f"<Kensa cannot read this {kind.__name__}>"
    return None


def _refuse_unread(text: str) -> None:
    __tracebackhide__ = True
    if found := _UNREAD.search(text):
        raise UsageError(
            f"The checks cannot read the {found[1]} that the agent returned. Have kensa_run "
            "return the whole text: read a stream to its end, and raise an exception."
        )


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


def _without_thinking(text: str) -> str:
    return (_THINKING.sub("", text, count=1) if "think" in text else text).strip()


def _plain(text: str, sought: str) -> str:
    """A check for a mark alone, such as a curly quote, means exactly that mark."""
    if not any(map(str.isalnum, sought)):
        return text
    return unicodedata.normalize("NFC", text).translate(_PLAIN_FORMS)
