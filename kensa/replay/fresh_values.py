"""Puts today's ids and times in the place of the recorded ones that a served reply repeats."""

import base64
import bisect
import contextlib
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import ne
from typing import Any

from msgspec.structs import replace

from kensa.records.span import Exchange
from kensa.replay.request_fields import Fields
from kensa.replay.varying import TIMES, changed_words
from kensa.traces.briefing import TEMPORARY_PATH
from kensa.traces.workspace_text import WHOLE_VALUES
from kensa.wire.framing import editable_documents, frames_of

# A shorter value, such as 12, may stand in a reply for something else.
_MIN_SURE_CHARS = 4
# The API's own fields, and reasoning, whose signature the provider checks when it is sent back.
_LEFT_ALONE = frozenset(
    {"id", "call_id", "item_id", "model", "usage", "usageMetadata", "index", "created"}
    | {"created_at", "thinking", "signature", "thoughtSignature", "encrypted_content"}
    | {"reasoningContent", "logprobs", "sequence_number", "output_index", "content_index"}
)
_ARGUMENTS = ("input", "args", "arguments")

_Leaf = tuple[Any, Any]
"""A dict or a list, and the key of a value in it."""


class FreshValues:
    def __init__(self, ignored: list[re.Pattern[str]]) -> None:
        self._ignored = ignored
        self._today: dict[str, str | None] = {}
        """By its recorded value. None if it is not sure what a reply would mean by that."""
        self._learnt: set[object] = set()
        self._clocks: set[re.Pattern[str]] = set()
        """The patterns of the times that have moved."""

    def learn(self, recorded: Fields, sent: Fields) -> None:
        """From two requests that match."""
        pairs = itertools.compress(zip(recorded, sent, strict=True), map(ne, recorded, sent))
        for pair in itertools.filterfalse(self._learnt.__contains__, pairs):
            self._learnt.add(pair)
            (_, before), (_, after) = pair
            self.learn_by(self._ignored, before, after)

    def learn_by(self, patterns: list[re.Pattern[str]], before: str, after: str) -> None:
        """From two texts that differ only in what these patterns match."""
        for pattern in patterns:
            olds, news = ([m[0] for m in pattern.finditer(text)] for text in (before, after))
            for old, new in zip(olds, news, strict=True) if len(olds) == len(news) else ():
                if old != new and pattern.pattern in TIMES:
                    self._clocks.add(pattern)
                # A pattern may take in a value's name, which a reply need not repeat.
                words = [(was[0], now[0]) for was, now in changed_words(old, new)]
                words = [] if pattern in (TEMPORARY_PATH, *WHOLE_VALUES) else words
                for was, now in [(old, new), *words] if old and old != new else ():
                    is_sure = len(was) >= _MIN_SURE_CHARS and self._today.get(was, now) == now
                    self._today[was] = now if is_sure else None

    def as_recorded(self, sent: Fields) -> Fields:
        """A value that was put in a reply comes back in later requests, perhaps by another name."""
        recorded = {now: was for was, now in self._today.items() if now}
        if not recorded:
            return sent
        values = _any_of(recorded)
        return tuple((place, values.sub(lambda m: recorded[m[0]], text)) for place, text in sent)

    def still_used(self, request: str) -> list[str]:
        """The recorded values that were taken to be outdated, and that this request holds."""
        return _any_of(self._today).findall(request) if self._today else []

    def old_time_in(self, exchange: Exchange) -> str | None:
        """One that the model may have worked out from a time that has moved since."""
        if not self._clocks:
            return None
        texts = ("".join(each) for each, _ in _texts_in(editable_documents(exchange.response)[0]))
        found = (each[0] for text in texts for p in self._clocks for each in p.finditer(text))
        today = " ".join(filter(None, self._today.values()))
        return next((each for each in found if each not in today), None)

    def put_into(self, exchange: Exchange) -> tuple[Exchange, bool]:
        """The reply, and whether it is sure to hold no recorded value that is now another."""
        if not self._today:
            return exchange, True
        if exchange.response_base64:
            events = frames_of(base64.b64decode(exchange.response_base64)).documents
            return exchange, self._rewrite(events) == (False, True)
        documents, written = editable_documents(exchange.response)
        changed, is_sure = self._rewrite(documents)
        return replace(exchange, response=written()) if changed else exchange, is_sure

    def _rewrite(self, events: list[Any]) -> tuple[bool, bool]:
        """In place. Returns whether anything changed, and whether all that should have did."""
        values, changed, is_sure = _any_of(self._today), False, True
        for pieces, leaves in _texts_in(events):
            starts = [0, *itertools.accumulate(map(len, pieces))]
            for found in reversed(list(values.finditer("".join(pieces)))):
                if (now := self._today[found[0]]) is None:
                    is_sure = False
                    continue
                changed = True
                first = bisect.bisect_right(starts, found.start()) - 1
                for n in range(first, bisect.bisect_left(starts, found.end())):
                    head = pieces[n][: found.start() - starts[n]] + now if n == first else ""
                    pieces[n] = head + pieces[n][found.end() - starts[n] :]
                    holder, key = leaves[n]
                    holder[key] = _like(holder[key], pieces[n])
        return changed, is_sure


def _texts_in(events: list[Any]) -> list[tuple[list[str], list[_Leaf]]]:
    """A stream splits a text anywhere, so its pieces are searched as one."""
    texts: defaultdict[object, list[_Leaf]] = defaultdict(list)
    for event in events:
        for place, leaf in _leaves(event, ()):
            texts[place].append(leaf)
    return [([str(holder[key]) for holder, key in each], each) for each in texts.values()]


def _any_of(values: Iterable[str]) -> re.Pattern[str]:
    """The longest first, and none as part of a longer number or word."""

    def bounded(value: str) -> str:
        before, after = (
            "" if not end.isalnum() else r"\d" if end.isdigit() else "[A-Za-z0-9]"
            for end in (value[0], value[-1])
        )
        return (before and f"(?<!{before})") + re.escape(value) + (after and f"(?!{after})")

    return re.compile("|".join(map(bounded, sorted(values, key=len, reverse=True))))


def _leaves(value: Any, place: tuple[object, ...]) -> Iterator[tuple[object, _Leaf]]:
    """Each text, and each number among a call's arguments, with the place that its pieces share."""
    in_arguments = any(name in place for name in _ARGUMENTS)
    if isinstance(value, dict) and not in_arguments:
        place += tuple(str(value.get(name)) for name in ("index", "output_index"))
    keys = value if isinstance(value, dict) else range(len(value) if type(value) is list else 0)
    for key in keys:
        if key in _LEFT_ALONE and not in_arguments:
            continue
        item = value[key]
        if isinstance(item, dict | list):
            yield from _leaves(item, (*place, key))
        elif in_arguments and type(item) in (str, int, float):
            yield (id(value), key), (value, key)  # Arguments that are an object come whole.
        elif isinstance(item, str):
            yield (*place, key), (value, key)


def _like(was: object, text: str) -> object:
    with contextlib.suppress(ValueError):
        return text if isinstance(was, str) else json.loads(text)
    return text
