"""Replaces each private value in a trace by a placeholder of its own, such as `[email-1]`."""

import hashlib
import re
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from kensa.core.jsonable import jsonable
from kensa.core.secrets import scrub
from kensa.importing.private_text import (
    PHONE_NAME,
    SECRET_NAME,
    Private,
    find_private,
    phone_digits,
)
from kensa.records.imported import ImportedTrace

_SECRET_FIELD = re.compile(f"{SECRET_NAME}$", re.I)
_PHONE_FIELD = re.compile(f"{PHONE_NAME}s?$", re.I)
_PHONE_VALUE = re.compile(r"\+?[\d ().-]{7,24}")
_MACHINE_ID = re.compile(r"[0-9a-f]{16,32}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Redactor:
    def __init__(self, patterns: Iterable[str], number_for: Callable[[str, str], int]) -> None:
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._number_for = number_for

    def trace(self, trace: ImportedTrace) -> ImportedTrace:
        """In the order of the conversation, so that the numbers count up as it is read."""
        return replace(
            trace,
            messages=self.value(jsonable(trace.messages)),
            input=self.value(jsonable(trace.input)),
            calls=[
                replace(
                    call,
                    name=self.text(call.name),
                    arguments=self.value(jsonable(call.arguments)),
                    result=self.value(jsonable(call.result)),
                    error=self.value(call.error),
                )
                for call in trace.calls
            ],
            output=self.value(jsonable(trace.output)),
            error=self.value(trace.error),
            name=self.text(trace.name),
            source=self.text(trace.source),
            tools=self.value(trace.tools),
            models=self.value(trace.models),
            gaps=self.value(trace.gaps),
        )

    def identifier(self, trace_id: str) -> str:
        """An application may choose its own ids. One that is private gets a lasting stand-in."""
        if _MACHINE_ID.fullmatch(trace_id):
            return trace_id
        if not self._find(trace_id) and scrub(trace_id) == trace_id:
            return trace_id
        return hashlib.sha256(trace_id.encode()).hexdigest()[:32]

    def value(self, value: Any, field: str = "") -> Any:
        if isinstance(value, dict):
            return {self.text(name): self.value(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self.value(item, field) for item in value]
        if isinstance(value, bool) or not isinstance(value, str | int):
            return value
        text = str(value)
        if text and _SECRET_FIELD.search(field) and (isinstance(value, str) or "passw" in field):
            return self._placeholder("secret", text)
        if _PHONE_FIELD.search(field) and _PHONE_VALUE.fullmatch(text):
            return self._placeholder("phone", phone_digits(text))
        if isinstance(value, str):
            return self.text(value)
        return value if (redacted := self.text(text)) == text else redacted

    def text(self, text: str) -> str:
        pieces, done = [], 0
        for found in sorted(self._find(text), key=lambda each: (each.start, -each.end)):
            if found.start >= done:
                pieces += [text[done : found.start], self._placeholder(found.kind, found.value)]
            done = max(done, found.end)
        return "".join([*pieces, text[done:]])

    def _find(self, text: str) -> list[Private]:
        own = (found for pattern in self._patterns for found in pattern.finditer(text) if found[0])
        return [*find_private(text), *(Private(*each.span(), "redacted", each[0]) for each in own)]

    def _placeholder(self, kind: str, value: str) -> str:
        return f"[{kind}-{self._number_for(kind, value)}]"
