"""Tells a difference between values that may matter from one in ids, times or wording."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from kensa.records.trial import Step

Part = Literal["arguments", "result", "answer"]
Fields = dict[str, str]
"""The leaves of a value as JSON text, by their path. A plain value has the empty path."""

STATUS = "(status)"
ABSENT = ""
# Deeper parts of a value are compared whole.
_MAX_DEPTH = 8
# Trials that run in the same second share a time, so agreeing on one proves nothing.
_TIME = re.compile(r"\d\d:\d\d:\d\d(?:\.\d+)?|\b1\d{9}(?:\d{3})*(?:\.\d+)?\b")
_TIME_FIELD = re.compile(r"(?:elapsed|latency|timestamp|took)\w{0,10}$|_ms$", re.I)
_WORD = re.compile(r"[\w.-]{6,}")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


def fields_of(step: Step, part: Part) -> Fields:
    if part == "arguments":
        return dict(_leaves(step.arguments))
    fields = dict(_leaves(step.text if step.result is None else step.result))
    return fields if step.status == "ok" else {STATUS: step.status} | fields


class Norm:
    """What the passing trials agree on, in one part of one step."""

    def __init__(self, part: Part, passing: Sequence[Fields], failing: Sequence[Fields]) -> None:
        self._part = part
        self._usual: dict[str, tuple[Callable[[str], str], str]] = {}
        self._seen = {name for fields in passing for name in fields}
        self._same_shape = all(fields.keys() == passing[0].keys() for fields in passing)
        for name in dict.fromkeys(name for fields in passing for name in fields):
            if not _TIME_FIELD.search(name[-30:]) or part == "arguments":
                self._learn(name, passing, failing)

    def departures(self, fields: Fields) -> list[str]:
        """The fields in which these differ from every passing trial."""
        changed = [
            name
            for name, (form, usual) in self._usual.items()
            if form(fields.get(name, ABSENT)) != usual
        ]
        added = [name for name in fields if name not in self._seen]
        return [name for name in added if self._same_shape or name == STATUS] + changed

    def _learn(self, name: str, passing: Sequence[Fields], failing: Sequence[Fields]) -> None:
        """Keep the most exact form of the field on which the passing trials agree."""
        # Free text in a call, such as a query, is taken for wording unless trials repeat it.
        is_phrase = self._part == "arguments" and passing[0].get(name, ABSENT).count(" ") > 1
        if is_phrase and len(passing) == len(failing) == 1:
            return
        exact: Callable[[str], str] = str if self._part == "arguments" else _without_times
        forms = [exact, _without_ids] if len(passing) > 1 else [_without_ids]
        if self._part == "answer" and len(passing) > 1:
            forms.append(_numbers)
        for form in forms:
            usual = form(passing[0].get(name, ABSENT))
            if usual and all(form(fields.get(name, ABSENT)) == usual for fields in passing):
                # One passing trial cannot show what always varies, so the failing ones have to.
                others = {form(fields.get(name, ABSENT)) for fields in failing} - {usual}
                if len(passing) > 1 or len(others) < max(2, len(failing)):
                    self._usual[name] = (form, usual)
                return


def _without_times(text: str) -> str:
    return _TIME.sub("#", text)


def _without_ids(text: str) -> str:
    def masked(word: re.Match[str]) -> str:
        is_id = any(map(str.isdigit, word[0])) and not _NUMBER.fullmatch(word[0].strip("."))
        return "#" if is_id or (len(word[0]) > 12 and word[0][-1].isdigit()) else word[0]

    return _WORD.sub(masked, _without_times(text))


def _numbers(text: str) -> str:
    return " ".join(sorted(set(_NUMBER.findall(_without_ids(text)))))


def _leaves(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and value.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict) and depth < _MAX_DEPTH:
        for name, item in value.items():
            yield from _leaves(item, f"{path}.{name}" if path else str(name), depth + 1)
        if path and not value:
            yield path, "{}"
    elif isinstance(value, list) and value and depth < _MAX_DEPTH:
        for place, item in enumerate(value):
            yield from _leaves(item, f"{path}[{place}]", depth + 1)
    else:
        is_whole = isinstance(value, float) and value.is_integer()
        yield path, json.dumps(int(value) if is_whole else value, ensure_ascii=False, default=str)
