"""Stores what a harness returned as JSON, and builds it again for an audit's stand-in.

A stored file can make Kensa import nothing and call no constructor of the user's. It can only fill
the fields of a record whose class is already loaded.
"""

import contextlib
import dataclasses
import datetime
import decimal
import enum
import json
import sys
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from types import AsyncGeneratorType, GeneratorType, SimpleNamespace
from typing import Any, NoReturn

from kensa.core.text import encodable
from kensa.traces.steps import ANSWER_FIELDS

FORM = "$kensa"
NOTHING_OF_USE = "Hmm."
# An answer is text or a small record. What lies past these is left out, and the rest is kept.
_MAX_CONTAINERS = 5000
_MAX_ITEMS = 50_000
_MAX_CHARS = 2_000_000
_MAX_DEPTH = 32
_MAX_NUMBER = 1e300
_COLLECTIONS: dict[str, type] = {each.__name__: each for each in (tuple, set, frozenset, dict)}
_FROM_TEXT: dict[type, Callable[[str], Any]] = {
    float: float,
    decimal.Decimal: decimal.Decimal,
    uuid.UUID: uuid.UUID,
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.date: datetime.date.fromisoformat,
}
# These say what kind of thing a message is, and nothing of use.
_FRAMING = ("role", "type", "finish_reason", "stop_reason")
_ZEROS = {
    "uuid:UUID": "0" * 32,
    "datetime:datetime": "1970-01-01",
    "datetime:date": "1970-01-01",
}


def stored_answer(value: Any) -> Any:
    """Never raises, and consumes nothing."""
    if isinstance(value, GeneratorType | AsyncGeneratorType):
        return {FORM: "stream", "is_async": isinstance(value, AsyncGeneratorType), "value": None}
    try:
        return _Writer().write(value, 0)
    except Exception:  # The user's own property failed, or a thread changed it.
        return _formed("unstored", value, None)


def stored_error(error: BaseException) -> Any:
    return _formed("raised", error, stored_answer(error.args))


def form_of(stored: Any) -> str | None:
    return stored.get(FORM) if isinstance(stored, dict) else None


def _formed(form: str, thing: Any, value: Any) -> dict[str, Any]:
    kind = type(thing)
    return {FORM: form, "class": f"{kind.__module__}:{kind.__qualname__}", "value": value}


class _Writer:
    def __init__(self) -> None:
        self._containers = self._items = self._chars = 0

    def write(self, value: Any, depth: int) -> Any:
        kind = type(value)
        is_number = kind in (int, float) and abs(value) < _MAX_NUMBER
        if value is None or kind is bool or is_number:
            return value
        if kind is str and self._chars + len(value) <= _MAX_CHARS:
            self._chars += len(value)
            return encodable(value)
        if kind in _FROM_TEXT:
            return _formed("text", value, str(value))
        if isinstance(value, enum.Enum):
            return _formed("enum", value, value.name)
        if kind in (list, tuple, set, frozenset) and self._has_room(len(value), depth):
            items = [self.write(each, depth + 1) for each in value]
            return items if kind is list else {FORM: kind.__name__, "value": items}
        is_plain = isinstance(value, dict)  # A subclass comes back as a dict, which equals it.
        if is_plain and (FORM in value or not all(type(key) is str for key in value)):
            return {FORM: "dict", "value": self.write([*map(list, value.items())], depth + 1)}
        fields = value if is_plain else _fields_of(value)
        if fields is None or not self._has_room(len(fields), depth):
            return _formed("unstored", value, None)
        written = {name: self.write(each, depth + 1) for name, each in fields.items()}
        return written if is_plain else _formed("record", value, written)

    def _has_room(self, items: int, depth: int) -> bool:
        self._containers += 1
        self._items += items
        fits = self._containers <= _MAX_CONTAINERS and self._items <= _MAX_ITEMS
        return fits and depth < _MAX_DEPTH


def _is_record(kind: type) -> bool:
    return (
        dataclasses.is_dataclass(kind)
        or (issubclass(kind, tuple) and hasattr(kind, "_fields"))
        or hasattr(kind, "model_construct")
        or kind is SimpleNamespace
    )


def _fields_of(thing: Any) -> dict[str, Any] | None:
    if not _is_record(kind := type(thing)):
        return None
    if dataclasses.is_dataclass(kind):
        # A field that is kept out of the repr may be a secret. A framework's hold the whole run.
        only = ANSWER_FIELDS.get(kind.__module__.partition(".")[0], "")
        only = only if only in kind.__dataclass_fields__ else ""
        return {
            each.name: getattr(thing, each.name, _LeftOut())
            if each.name == only or (each.repr and not only)
            else _LeftOut()
            for each in dataclasses.fields(kind)
        }
    if isinstance(thing, tuple):
        return dict(zip(kind._fields, thing, strict=True))
    return {**vars(thing), **(getattr(thing, "__pydantic_extra__", None) or {})}


class _LeftOut:
    pass


class Unstored(Exception):
    """The test used a part of the answer that was not stored."""


def rebuilt_answer(stored: Any, on_unstored: Callable[[str], None]) -> Any:
    """Raises what the harness raised. What cannot be built raises `Unstored` once it is used."""
    form = form_of(stored)

    def build(value: Any) -> Any:
        return rebuilt_answer(value, on_unstored)

    if isinstance(stored, list):
        return [build(each) for each in stored]
    if form is None:
        return {k: build(v) for k, v in stored.items()} if isinstance(stored, dict) else stored
    name = str(stored.get("class", form))
    kind, value = _loaded(name), stored.get("value")
    if form == "raised" and kind and issubclass(kind, Exception):
        error = kind.__new__(kind)
        error.args = build(value)
        raise error
    name = "stream" if form == "stream" else name.partition(":")[2]
    try:
        if form == "record" and kind is None and value:
            return _look_alike(name, build(value), on_unstored)
        return _built(form, kind, build(value), stored)
    except Exception:  # Its class is not loaded, or has changed since.
        return _placeholder(name, on_unstored)


def _built(form: str, kind: Any, value: Any, stored: dict[str, Any]) -> Any:
    if form in _COLLECTIONS:
        return _COLLECTIONS[form](value)
    if form == "text":
        return _FROM_TEXT[kind](value)
    if form == "enum" and issubclass(kind, enum.Enum):
        member = kind.__members__[value]
        others = (each for each in kind if stored.get("is_other") and each is not member)
        return next(others, member)
    if form == "blank":
        return _Blank(NOTHING_OF_USE)
    if form == "stream" and isinstance(value, str):
        return _streamed(value) if stored.get("is_async") else (each for each in [value])
    if form != "record" or not _is_record(kind):
        raise TypeError(form)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, value.values())
    if hasattr(kind, "model_construct"):
        return kind.model_construct(**value)
    record = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
    for name, each in value.items():
        object.__setattr__(record, name, each)
    return record


async def _streamed(text: str) -> AsyncIterator[str]:
    yield text


def _loaded(name: str) -> type | None:
    module, _, qualified = name.partition(":")
    found: Any = sys.modules.get(module)
    for step in qualified.split("."):
        found = getattr(found, "__dict__", {}).get(step)
    return found if isinstance(found, type) else None


def _placeholder(name: str, on_unstored: Callable[[str], None]) -> Any:
    return type("Unstored", (), _refusals(name, on_unstored))()


def _look_alike(name: str, fields: dict[str, Any], on_unstored: Callable[[str], None]) -> Any:
    """For a record whose class the harness imports or defines. It has the fields and no more."""

    def shown(_: Any) -> str:
        return f"{name}({', '.join(f'{key}={each!r}' for key, each in fields.items())})"

    methods = _refusals(name, on_unstored) | {"__str__": shown, "__repr__": shown}
    del methods["__call__"]
    record = type("Unstored", (), methods | {"__bool__": lambda _: True})()
    vars(record).update(fields)
    return record


def _refusals(name: str, on_unstored: Callable[[str], None]) -> dict[str, Any]:
    def refuse(*_: Any) -> NoReturn:
        on_unstored(name)
        raise Unstored(f"The test uses a {name} in the answer, which was not stored.")

    def attribute(_: Any, wanted: str) -> NoReturn:
        if wanted == "model_dump":  # Libraries probe for it, and a test may call it.
            on_unstored(name)
        if wanted.startswith("_") or wanted == "model_dump":
            raise AttributeError(wanted)
        refuse()

    uses = ["eq", "ne", "bool", "len", "getitem", "contains", "str", "call", "enter"]
    uses += ["lt", "le", "gt", "ge", "float", "int", *(["aiter"] if name == "stream" else [])]
    return {f"__{use}__": refuse for use in uses} | {"__getattr__": attribute}


class _Blank(str):
    """Stands for an object of unknown shape, every part of which says nothing of use."""

    def __getattr__(self, name: str) -> "_Blank":
        if name.startswith("_") or name in ("model_dump", "role"):
            raise AttributeError(name)
        return self

    def __getitem__(self, key: Any) -> str:
        return self if isinstance(key, str) else super().__getitem__(key)


def blanked(stored: Any, under: str = "") -> Any:
    """An answer of the same shape that says nothing of use, so that the test can still read it."""
    if isinstance(stored, list):
        speech = [blanked(each) for each in stored if _is_speech(each, under)]
        # Items of several types, such as [text, calls], are fields that the test unpacks.
        is_record = not speech and len({type(each) for each in stored}) > 1
        return [blanked(each) for each in stored] if is_record else speech[-1:]
    if (data := _json_in(stored)) is not None:
        return json.dumps(blanked(data), ensure_ascii=False)
    if not isinstance(stored, dict):
        return NOTHING_OF_USE if isinstance(stored, str) else stored and type(stored)()
    if (form := form_of(stored)) is None:
        return {k: each if k in _FRAMING else blanked(each, k) for k, each in stored.items()}
    if form in ("unstored", "raised"):
        return {FORM: "blank"}
    if form == "enum":
        return stored | {"is_other": True}
    if form == "text":
        return stored | {"value": _ZEROS.get(stored["class"], "0")}
    if form == "tuple":
        return stored | {"value": [blanked(each) for each in stored["value"]]}
    return stored | {"value": NOTHING_OF_USE if form == "stream" else blanked(stored["value"])}


def _is_speech(item: Any, under: str) -> bool:
    """A message, a choice or a block of text: even an idle model's reply has one."""
    fields = _fields_in(item)
    if "text" in fields:
        return "type" in fields or under in ("content", "parts")
    return "content" in fields or "parts" in fields or (under == "choices" and bool(fields))


def _fields_in(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return {}
    return stored["value"] if form_of(stored) == "record" else stored


def _json_in(stored: Any) -> Any:
    """The object or array that a text spells, if it does."""
    if isinstance(stored, str) and stored.lstrip()[:1] in ("{", "["):
        with contextlib.suppress(ValueError, RecursionError):
            return None if FORM in stored else stored_answer(json.loads(stored))
    return None


def outline_of(stored: Any) -> object:
    """Equal for two answers that the same code could read."""
    if (data := _json_in(stored)) is not None:
        return "json", outline_of(data)
    if isinstance(stored, list):
        return list, outline_of(stored[-1]) if stored else None
    return type_of(stored), frozenset(_fields_in(stored))


def type_of(stored: Any) -> object:
    form = form_of(stored)
    return (form, stored.get("class"), stored.get("is_async")) if form else type(stored)


def speech_in(stored: Any, under: str = "") -> Iterator[str]:
    """What the messages in an answer say, without an API's ids and counts."""
    if isinstance(stored, list):
        for each in [each for each in stored if _is_speech(each, under)][-1:]:
            yield from speech_in(each)
    elif isinstance(stored, str) and under in ("content", "text"):
        yield stored
    elif form_of(stored) in (None, "record"):
        for name, each in _fields_in(stored).items():
            yield from speech_in(each, name)


def texts_in(stored: Any) -> Iterator[str]:
    """The text and numbers that `str` of the answer would show."""
    if isinstance(stored, list):
        for each in stored:
            yield from texts_in(each)
    elif form := form_of(stored):
        yield from texts_in(stored["value"]) if form in ("record", *_COLLECTIONS) else ()
    elif isinstance(stored, dict):
        yield from texts_in([each for name, each in stored.items() if name not in _FRAMING])
    elif stored is not None:
        yield str(stored)
