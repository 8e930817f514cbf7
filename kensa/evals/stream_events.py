"""Reads a stream whose events are in no SDK's shape, as a list or as SSE or NDJSON text.

The texts at the same place in each event are the pieces of one text. Data records have the same
form, so that text is the answer only if something shows that it was streamed.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from kensa.evals.said import is_chunk, message_of, messages_in
from kensa.evals.stream_text import (
    FRAME,
    body_of,
    json_lines,
    parsed_payload,
    server_events,
    vercel_parts,
)
from kensa.wire.shapes import objects

_LABEL_KEYS = ("type", "event", "kind", "role")
_TOKEN = re.compile("token|delta", re.I)
_TOKEN_LABEL = re.compile(r"\btoken\b|(?:llm|new|text)_token|delta\b", re.I)
_STAMP = re.compile("(?:id|at|ts|time|timestamp|created|index|seq|agent|node)$", re.I)
_TEXT = re.compile("token|delta|chunk|text|content|answer|reply|response|output|message", re.I)
# What the agent read or sent to a tool, which is no more part of an answer than in a history.
_UNSAID = re.compile("tool|function|source|document|context|metadata|usage", re.I)
_ASIDE = re.compile("think|thought|reason|status|progress|error", re.I)
# The keys of facts about an event, and the further ones of an error's event.
_FACT = re.compile(
    r"(?:.*_)?(?:id|ms|tokens|model|cost|usd)|.*(?-i:Id|Ms|Tokens)"
    r"|ts|timestamp|created(?:_at)?|index|seq|agent|node|duration|elapsed|latency",
    re.I,
)
_OF_ERROR = re.compile("code|detail|data|more|retry|recover|trace|exception", re.I)


@dataclass
class Strand:
    """The texts at one place in the events."""

    labels: str
    """The events' types."""
    keys: tuple[str, ...]
    by_event: dict[int, str] = field(default_factory=dict)

    @property
    def pieces(self) -> list[str]:
        return list(self.by_event.values())

    @property
    def text(self) -> str:
        """Some streams send all the text so far in each event."""
        pieces = self.pieces
        grows = len(set(pieces)) > 2 and all(b.startswith(a) for a, b in itertools.pairwise(pieces))
        return pieces[-1] if grows else "".join(pieces)

    @property
    def is_text(self) -> bool:
        """Whether its name is one for words, and not for a record's field such as `sku`."""
        key = self.keys[-1] if self.keys else "data"
        is_bare = key in ("data", "value") and (not self.labels or _TEXT.search(self.labels))
        return bool(is_bare or _TEXT.search(key)) and not key.lower().endswith(("_id", "type"))

    def is_named(self, names: re.Pattern[str]) -> bool:
        return names.search(" ".join([self.labels, *self.keys])) is not None


@dataclass
class Stream:
    answer: str | None
    """None if the events may as well be records or whole messages."""
    others: list[Strand]
    """What else its user may have been shown."""
    is_sure: bool = False
    """False if only the spaces around its pieces tell it from records."""
    only_if_joined: bool = False
    """True if a text in the others counts only where it spans their pieces."""


class Reply(Protocol):
    """The model's last one, as far as the trial saw it."""

    def is_reply(self, value: Any) -> bool: ...

    def streamed(self, data: Any) -> bool: ...

    def wrote(self, data: dict[str, Any]) -> bool: ...


def stream_in(data: Any, last_reply: Callable[[], Reply]) -> Stream | None:
    """None unless `data` may hold events. Only then is the trace read for `last_reply`."""
    text = body_of(data)
    sent = None if text is None else server_events(text) or vercel_parts(text)
    events = data if text is None else sent or json_lines(text) or _lone_event(text)
    if not isinstance(events, list) or (reply := last_reply()).is_reply(text):
        return None
    messages = messages_in(events)
    if messages and (any(map(is_chunk, events)) or not any(map(message_of, events))):
        return None if text is None else Stream(messages[0].text, [], is_sure=True)
    strands = _strands(events)
    has_whole = any(reply.is_reply(piece) for each in strands for piece in each.pieces)
    is_models = has_whole or any(map(reply.wrote, objects(events)))
    if not is_models and (text or not messages) and _is_blank(_labelled(events), bool(sent)):
        return Stream("", strands, is_sure=bool(sent))
    spoken = [each for each in strands if not each.is_named(_ASIDE)]
    texts = [each for each in spoken if each.is_text]
    sure = [each for each in spoken if reply.streamed(each.pieces)]
    sure = sure or [each for each in texts if len(each.by_event) > 1 and reply.is_reply(each.text)]
    sure = sure or [each for each in texts if _is_of_tokens(each, strands)]
    if sent and len(texts) == 1 and not messages:
        sure = sure or texts
    likely = sure or [each for each in texts if not has_whole and _is_cut(each, strands, events)]
    if not likely:
        # One whole message or record is read as that. In a text, JSON's escapes may hide it.
        others = [each for each in strands if each.is_text or text or _is_alone(each, strands)]
        return Stream(None, others, only_if_joined=text is None)
    main = max(likely, key=lambda each: len(each.text))
    # Such as the id in each token's event.
    own = [each for each in _beside(main, strands) if len(each.pieces) > 1 and not each.is_text]
    others = [each for each in strands if each is not main and each not in own]
    # A last event may repeat the answer, and add to it.
    later = [each.text for each in texts if min(each.by_event) > max(main.by_event)]
    answer = next((each for each in later if main.text.strip() in each), main.text)
    return Stream(answer, others, is_sure=bool(sure or sent or main.is_named(_TOKEN)))


def _is_blank(events: list[Any], is_sent: bool) -> bool:
    """Whether they are a stream's events, of which none says anything."""
    is_stream = is_sent or any(map(_shows_stream, objects(events)))
    return is_stream and not any([*map(_has_words, events), *map(_is_record, objects(events))])


def _is_record(event: dict[str, Any]) -> bool:
    """Such as {"approved": false} or {"id": 7, "status": "shipped"}, which need no other words."""
    if _shows_stream(event) or any(map(_is_aside, _labels(event))):
        return False
    own = {key: each for key, each in event.items() if key not in _LABEL_KEYS}
    return bool in map(type, own.values()) or ("status" in own and len(own) > 1)


def _shows_stream(event: dict[str, Any]) -> bool:
    """A linter's record may have the type `error` too, but it has fields of its own."""
    names = _labels(event)
    if len(own := event.keys() - _LABEL_KEYS) == 1:  # Such as {"done": true} or {"status": "done"}.
        names += [key if key != "status" else str(event[key]) for key in own]
    if "error" in names:
        known = (_TEXT, _ASIDE, _OF_ERROR, _FACT)
        return all(any(each.match(key) for each in known) for key in own)
    has_blank = any(_TEXT.fullmatch(key) and not str(event[key]).strip() for key in own)
    return has_blank or any(map(FRAME.fullmatch, names))


def _has_words(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_words, value))
    if not isinstance(value, dict):
        return not isinstance(value, bool | None) and str(value).strip() not in ("", "[DONE]")
    own = (k for k in value if not (k in _LABEL_KEYS or _is_aside(k) or _FACT.fullmatch(k)))
    return not any(map(_is_aside, _labels(value))) and any(_has_words(value[key]) for key in own)


def _is_aside(name: str) -> bool:
    return bool(_UNSAID.search(name) or _ASIDE.search(name))


def _labels(event: dict[str, Any]) -> list[str]:
    return [event[key] for key in _LABEL_KEYS if isinstance(event.get(key), str)]


def _beside(strand: Strand, strands: list[Strand]) -> list[Strand]:
    return [s for s in strands if s is not strand and s.by_event.keys() == strand.by_event.keys()]


def _varying_beside(strand: Strand, strands: list[Strand]) -> list[Strand]:
    return [each for each in _beside(strand, strands) if len(set(each.pieces)) > 1]


def _is_alone(strand: Strand, strands: list[Strand]) -> bool:
    """Whether only an id or a time varies beside it. In records, other fields do too."""
    fields = _varying_beside(strand, strands)
    return all(_STAMP.search(key) for each in fields for key in each.keys[-1:])


def _is_of_tokens(strand: Strand, strands: list[Strand]) -> bool:
    """A record may have the type `token` too."""
    return _TOKEN_LABEL.search(strand.labels) is not None and _is_alone(strand, strands)


def _is_cut(strand: Strand, strands: list[Strand], events: list[Any]) -> bool:
    """Records differ in their other fields too, and their texts have no space at either end."""
    if len(strand.pieces) < 2 or _varying_beside(strand, strands):
        return False
    if strand.is_named(_TOKEN):
        return True
    own = objects([events[number] for number in strand.by_event])
    numbered = (key for each in own for key in each if type(each[key]) in (int, float))
    is_spaced = any(each != each.strip(" ") for each in strand.pieces)
    return is_spaced and all(map(_STAMP.search, numbered))


def _labelled(events: list[Any]) -> list[Any]:
    """With a dict for each tuple such as ("token", "Hi")."""
    heads = [each[0] for each in events if isinstance(each, list) and each]
    are_labels = all(isinstance(each, str) and re.fullmatch(r"[a-z_.-]+", each) for each in heads)
    return [
        {"type": each[0], "data": each[1], "more": each[2:]}
        if are_labels and isinstance(each, list) and len(each) > 1 and not message_of(each)
        else each
        for each in events
    ]


def _strands(events: list[Any]) -> list[Strand]:
    found: dict[tuple[str, tuple[str, ...]], Strand] = {}
    for number, event in enumerate(_labelled(events)):
        if message := message_of(event):
            if message.speaker != "assistant" or message.ends_on_tool:
                found.pop(("assistant", ("content",)), None)  # What follows is a new message.
                continue
            event = {"role": "assistant", "content": message.text}
        elif isinstance(event, list) and [*map(type, event)] == [str, dict]:
            event = event[0]  # A token, and facts about it.
        for labels, keys, text in _texts(event, "", ()):
            pieces = found.setdefault((labels, keys), Strand(labels, keys)).by_event
            pieces[number] = pieces.get(number, "") + text
    return [each for each in found.values() if not each.is_named(_UNSAID)]


def _texts(
    value: Any, labels: str, keys: tuple[str, ...]
) -> Iterator[tuple[str, tuple[str, ...], str]]:
    if isinstance(value, dict):
        own = [key for key in _LABEL_KEYS if isinstance(value.get(key), str)]
        labels = " ".join([labels, *(value[key] for key in own)]).strip()
        for key in (each for each in value if each not in own):
            yield from _texts(value[key], labels, (*keys, key))
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from _texts(each, labels, (str(index), *keys))
    elif isinstance(value, str) and value:
        yield labels, keys, value


def _lone_event(text: str) -> list[Any] | None:
    if re.fullmatch(r"\s*(?:data: ?)?\[DONE]\s*", text):
        return [{"type": "done"}]
    event = parsed_payload(text)
    is_event = type(event) is dict and (_labels(event) or text.endswith("\n"))
    return [event] if is_event and _is_blank([event], is_sent=False) else None
