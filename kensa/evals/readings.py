"""Lists the texts that may be the answer in what a harness returned, the likeliest first."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from kensa.core.errors import UsageError
from kensa.core.jsonable import jsonable
from kensa.core.text import clip
from kensa.evals.returned import (
    data_of,
    is_unopened,
    last_output,
    refuse_unread,
    unwrapped,
)
from kensa.evals.said import Said, messages_in, replies_of
from kensa.evals.stream_events import Stream, stream_in
from kensa.evals.stream_text import parsed_payload
from kensa.trial.context import current_trial

ANSWER_KEYS = (
    *("final_answer", "final_output", "answer", "reply", "response"),
    *("output_text", "output"),
)
# These often hold the answer, and as often are one field of a structured answer.
MESSAGE_KEYS = ("text", "message", "content")
_RESULT_KEYS = ("result", "generation", "completion", "stdout")
_STREAM_KEYS = ("events", "chunks", "tokens", "stream", "body")
BESIDE_ANSWER = frozenset(
    {"input", "query", "question", "prompt", "intermediate_steps", "tool_calls", "tool_results"}
    | {"documents", "source_documents", "sources", "context", "metadata", "usage"}
)
# LangChain's result for a call that is the answer. Nothing else tells it from a tool's call.
_LANGCHAIN_RECEIPT = "Returning structured response"
# Some chat templates hold the opening tag, so that a reply has only the closing one.
_THINKING = re.compile(r"\A\s*<(think|thinking)>.*?(?:</\1>|\Z)|\A(?:(?!<think>).)*?</think>", re.S)


class Turn(NamedTuple):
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
        return without_thinking(value) == without_thinking(self.reply)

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
        named = key_in(data, ANSWER_KEYS) if isinstance(data, dict) else None
        if not (named and self._wrote_key(named)) or history_in(data):
            return []
        return [key for key in data if key != named and self._wrote_key(key)]

    def _wrote_key(self, key: str) -> bool:
        """Also under an alias in camel case."""
        spellings = "_?".join(map(re.escape, key.split("_")))
        return re.search(f'"{spellings}"', self.written, re.I) is not None


def readings_of(output: Any) -> list[str]:
    __tracebackhide__ = True
    data = with_streams_joined(output)[0]
    if isinstance(data, str):
        readings = [data]
    elif _is_misread(output, data, readings := readings_in(data, turn := turn_of(output)), turn):
        raise UsageError(
            f"Kensa cannot find the answer in the {type(unwrapped(output)).__name__} that the "
            f"agent returned: it reads {clip(repr(readings[0]), 200)}, and the model last wrote "
            f"{clip(repr(turn.written), 200)}. Have kensa_run return only the answer."
        )
    refuse_unread("".join(readings))
    return readings


def with_streams_joined(output: Any) -> tuple[Any, list[Stream]]:
    """The output as data, with a home-made stream's text in its place, and what may be streams."""
    __tracebackhide__ = True
    streams: list[Stream] = []

    def join(data: Any) -> Any:
        if isinstance(data, dict) and not messages_in(data):
            key = key_in(data, ANSWER_KEYS + MESSAGE_KEYS + _RESULT_KEYS + _STREAM_KEYS)
            return data | {key: join(data[key])} if key else data
        if not (stream := stream_in(data, lambda: turn_of(output))):
            return data
        streams.append(stream)
        return data if stream.answer is None else stream.answer

    data = data_of(output)
    return data if is_unopened(output) else join(data), streams


def _is_misread(output: Any, data: Any, readings: list[str], turn: Turn) -> bool:
    """A framework has more shapes than Kensa knows, so a guess must be what the model said."""
    if not (turn.written and is_unopened(output)):
        return False
    if history_in(data) or _is_named(data):
        is_structured = turn.gave_structure or _LANGCHAIN_RECEIPT in json.dumps(data)
        return is_structured and not readings[0].strip()
    return not (readings[0].strip() and turn.is_reply(readings[0]))


def is_speech(output: Any, data: Any, turn: Turn) -> bool:
    """Whether `data` carries the agent's words, and is not itself a structured answer."""
    if history_in(data) or turn.streamed(data):
        return True
    return bool(turn.written) and is_unopened(output) and not _is_named(data)


def _is_named(data: Any) -> bool:
    return isinstance(data, dict) and key_in(data, ANSWER_KEYS) is not None


def beside_answer(output: Any, but: tuple[str, ...] = ()) -> list[str]:
    if not _is_named(data := data_of(output)):
        return []
    keys = [key for key in turn_of(output).fields_beside_answer(data) if key not in but]
    return [str(leaf) for key in keys for leaf in _leaves(data[key]) if leaf is not None]


def readings_in(data: Any, turn: Turn) -> list[str]:
    """Each text that may be the answer, the likeliest first."""
    if (history := history_in(data)) is not None:
        return [_last_reply(history)]
    if not isinstance(data, dict | list):
        return ["" if data is None else str(data)]
    if are_pieces(data, turn):
        return ["".join(filter(None, data))]
    named: list[Any]
    if isinstance(data, list):
        values = data
        match data:
            case [*_, [asked, answer]] if turn.is_question(asked):  # A chat's pairs, as in Gradio.
                return readings_in(answer, turn)
            case [str() | None as first, *rest] if any(type(each) is not str for each in rest):
                named = [first]  # Such as (text, usage).
            case _:
                named = []
    elif key := key_in(data, ANSWER_KEYS):
        return readings_in(data[key], turn)
    elif turn.wrote(data):
        return [_lines(data.values(), turn)]
    else:
        values = [value for key, value in data.items() if key not in BESIDE_ANSWER]
        inner = [each for each in values if type(each) is dict and key_in(each, ANSWER_KEYS)]
        key = key_in(data, MESSAGE_KEYS + _RESULT_KEYS)
        histories = [each for each in values if history_in(each)]
        if histories and not key:
            return readings_in(histories[-1], turn)
        if not values or _reports_failure(data):
            return ["", _lines(data.values(), turn)]
        named = [data[key]] if key else []
        named = inner if len(inner) == 1 else named
    likely = [readings_in(each, turn)[0] for each in named]
    if any(map(turn.is_reply, likely)):
        return likely
    likely = [*filter(turn.is_reply, _leaves(values))][:1] + likely
    return [*likely, _lines(values, turn)]


def _lines(values: Any, turn: Turn) -> str:
    kept = [each for each in values if not turn.is_question(each)] or values
    return "\n".join(filter(None, (readings_in(each, turn)[-1] for each in kept)))


def _leaves(data: Any) -> Iterator[Any]:
    if isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _leaves(each)
    else:
        yield data


def are_pieces(data: Any, turn: Turn) -> bool:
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
    status = data.get("status", data.get("status_code", data.get("statusCode")))
    if isinstance(status, int) and "body" in data and not says_something(data["body"]):
        return True
    return bool(data.get("error") or data.get("is_error")) or status in ("error", *range(400, 600))


def says_something(answer: Any) -> bool:
    """A blank answer is none, also as the JSON text that a web handler sends."""
    if isinstance(answer, str) and answer.lstrip().startswith("{"):
        answer = parsed_payload(answer)
    if isinstance(answer, dict):
        key = key_in(answer, ANSWER_KEYS + (MESSAGE_KEYS if len(answer) == 1 else ()))
        return key is None or says_something(answer[key])
    return answer is not None and bool(str(answer).strip())


def _last_reply(history: list[Said]) -> str:
    reply = next(reversed(replies_of(history)), "")
    if history[-1].ends_on_tool and reply.strip():
        raise UsageError(
            "The messages that the agent returned end on a tool's call or result, so it may have "
            f"stopped before it answered. Its last words were {clip(repr(reply), 200)}. Let it run "
            "to its end or, if that is its answer, have kensa_run return that text."
        )
    return reply


def history_in(data: Any) -> list[Said] | None:
    if (history := messages_in(data)) or not isinstance(data, dict):
        return history
    has_result = any(isinstance(data.get(key), str) and data[key] for key in _RESULT_KEYS)
    if has_result or key_in(data, ANSWER_KEYS + MESSAGE_KEYS):
        return None
    return history_in(data.get("messages"))


def key_in(data: dict[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((key for key in keys if key in data), None)


def turn_of(output: Any) -> Turn:
    if (trial := current_trial()) is None:
        return Turn()
    output = last_output(output)
    if not (runs := [run for run in trial.sink.ownership.runs if run.output is output]):
        return Turn()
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
    return Turn(run.said, texts[0] if texts else None, written, bool(outputs))


def without_thinking(text: str) -> str:
    return (_THINKING.sub("", text, count=1) if "think" in text else text).strip()
