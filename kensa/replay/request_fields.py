"""A model request as a flat list of values, by which two requests are compared."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from kensa.core.secrets import MASK, scrub, scrub_value
from kensa.records.replay import Difference

Fields = tuple[tuple[str, str], ...]
"""The place and text of each value, in a fixed order."""

_CONTEXT_CHARS = 40
_ABSENT = "(absent)"
# Ends the place of a value that is no string, so that false is not "false".
_NOT_TEXT = "\0"
# Recordings of version 0.1.0 hold the mask for any word or field of these forms, secret or not.
_ONCE_MASKED = re.compile(r"\b(?:sk-|xai-|hf_)[\w-]{16,}|(?<=Bearer )[\w.~+/=-]{12,}", re.ASCII)
_ONCE_MASKED_FIELD = re.compile(
    r"(authorization|api[_-]?key|access_token|client_secret|password|cookie)(?:\[\d+\])?$", re.I
)
# Where each API keeps the id that pairs a call with its result. Never inside a tool's own values.
_CALL_ID = re.compile(
    r"(?:messages|input|contents)\[\d+\]\.(?:(?:tool_)?call_id|tool_calls\[\d+\]\.id"
    r"|content\[\d+\]\.(?:id|tool_use_id|tool(?:Use|Result)\.toolUseId)"
    r"|parts\[\d+\]\.function_?(?:[cC]all|[rR]esponse)\.id)"
)
# The hash of its sections that `judge.prompt` adds. It would give away each ignored value.
_SECTION_MARK = re.compile(r"(?<=\w-)[0-9a-f]{24}(?=>)|(?<=tags that end in )[0-9a-f]{24}")


class FieldReader:
    """Each request repeats the history of the last, so each message is read only once."""

    def __init__(self, ignored: list[re.Pattern[str]], is_the_models: Callable[[str], bool]):
        self._ignored = ignored
        self._is_the_models = functools.cache(is_the_models)
        self._item = functools.cache(self._read_item)
        self._ignoring = functools.cache(self._without_ignored)

    def fields_of(self, path: str, request: str) -> Fields:
        """Where an API gives a call no id, some clients invent one, which is new on each run.

        Those are numbered, which keeps all that they say: which result answers which call.
        """
        fields = [("(path)", scrub(path))]
        numbers: dict[str, int] = {}
        for own, invented in self._items(request):
            start = len(fields)
            fields += own
            for at in invented:
                place, text = own[at]
                fields[start + at] = (place, f"(call {numbers.setdefault(text, len(numbers) + 1)})")
        return tuple(fields)

    def ignoring(self, fields: Fields) -> Fields:
        return tuple(map(self._ignoring, fields)) if self._ignored else fields

    def _items(self, request: str) -> list[tuple[Fields, list[int]]]:
        try:
            parts = msgspec.json.decode(request, type=dict[str, msgspec.Raw])
        except msgspec.DecodeError:
            return [((("", scrub(request)),), [])]
        found = []
        for name in sorted(parts):
            raw = bytes(parts[name])
            items = msgspec.json.decode(raw, type=list[msgspec.Raw]) if raw[:1] == b"[" else []
            found += [self._item(name, n, bytes(item)) for n, item in enumerate(items)]
            found += [] if items else [self._item(name, None, raw)]
        return found

    def _read_item(self, name: str, index: int | None, raw: bytes) -> tuple[Fields, list[int]]:
        """Its fields, and which of them are invented ids."""
        ((name, value),) = scrub_value({name: msgspec.json.decode(raw)}).items()
        fields = tuple(_flatten(value, name if index is None else f"{name}[{index}]"))
        return fields, [
            at
            for at, (place, text) in enumerate(fields)
            if _CALL_ID.fullmatch(place) and not self._is_the_models(text)
        ]

    def _without_ignored(self, field: tuple[str, str]) -> tuple[str, str]:
        place, text = field
        for pattern in self._ignored:
            text = pattern.sub("[ignored]", text)
        return place, text


def without_section_marks(fields: Fields) -> Fields:
    return tuple((place, _SECTION_MARK.sub("", text)) for place, text in fields)


def same_once_masked(recorded: Fields, sent: Fields) -> bool:
    if len(recorded) != len(sent):
        return False
    for (old_place, old), (place, new) in zip(recorded, sent, strict=True):
        is_secret_field = old == MASK and _ONCE_MASKED_FIELD.search(place.rstrip(_NOT_TEXT))
        if is_secret_field and place.startswith(old_place):
            continue
        if old_place != place or (
            old != new
            and (MASK not in old or _ONCE_MASKED.sub(MASK, old) != _ONCE_MASKED.sub(MASK, new))
        ):
            return False
    return True


def differing(recorded: Fields, sent: Fields) -> list[tuple[str, str, str]]:
    """Each place, with what it held and what it holds now."""
    before, after = dict(recorded), dict(sent)
    changed = (place for place in before | after if before.get(place) != after.get(place))

    def shown(held: dict[str, str], other: dict[str, str], place: str) -> str:
        if place in held and place + _NOT_TEXT in other:
            return f'"{held[place]}"'
        return held.get(place, held.get(place + _NOT_TEXT, _ABSENT))

    return [
        (place, shown(before, after, place), shown(after, before, place))
        for place in dict.fromkeys(each.rstrip(_NOT_TEXT) for each in changed)
    ]


def shown_difference(place: str, before: str, after: str) -> Difference:
    shared = sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, before, after)))
    start = max(0, shared - _CONTEXT_CHARS)

    def excerpt(text: str) -> str:
        end = start + 3 * _CONTEXT_CHARS
        return f"{'...' if start else ''}{text[start:end]!r}{'...' if len(text) > end else ''}"

    return Difference(place=place, recorded=excerpt(before), now=excerpt(after))


def _flatten(value: Any, place: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        if place.endswith("chema.properties"):  # A model writes an answer's fields in this order.
            yield f"{place} (order)", ", ".join(value)
        for name in sorted(value):
            yield from _flatten(value[name], f"{place}.{name}" if place else name)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _flatten(item, f"{place}[{index}]")
    elif isinstance(value, str):
        yield place, value
    else:
        yield place + _NOT_TEXT, msgspec.json.encode(value).decode()
