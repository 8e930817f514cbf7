"""Writes values as Python source, laid out as `ruff format` would. Text is only ever a literal."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

# Ruff's default. A trailing comma keeps a broken-up call broken up at any greater width.
WIDTH = 88
INDENT = "    "
# Leaves room for text however deeply it is nested.
_MIN_TEXT_WIDTH = 20

Item = tuple[str, Any]
"""What comes before a value, such as `id=`, and the value."""


class Code(str):
    """Source that Kensa wrote itself, such as `output`, to be used as it is."""


def bracketed(opening: str, items: Sequence[Item], closing: str, depth: int) -> list[str]:
    """One line if it fits, else a line for each item."""
    indent = INDENT * depth
    line = f"{indent}{opening}{_joined(items)}{closing}"
    if _width(line) <= WIDTH or not items:
        return [line]
    return exploded(opening, items, closing, depth)


def exploded(opening: str, items: Sequence[Item], closing: str, depth: int) -> list[str]:
    inner = [line for before, value in items for line in _item(before, value, depth + 1)]
    return [INDENT * depth + opening, *inner, INDENT * depth + closing]


def _item(before: str, value: Any, depth: int) -> list[str]:
    indent = INDENT * depth
    if isinstance(value, dict):
        return bracketed(before + "{", _items(value), "},", depth)
    if isinstance(value, list):
        return bracketed(before + "[", _items(value), "],", depth)
    line = f"{indent}{before}{flat(value)},"
    if _width(line) <= WIDTH or type(value) is not str:
        return [line]
    room = max(WIDTH - len(indent + INDENT) - len('""'), _MIN_TEXT_WIDTH)
    pieces = [f"{indent}{INDENT}{_quoted(piece)}" for piece in _pieces(value, room)]
    return [f"{indent}{before}(", *pieces, f"{indent}),"]


def _items(container: dict[str, Any] | list[Any]) -> list[Item]:
    if isinstance(container, dict):
        return [(f"{_quoted(key)}: ", value) for key, value in container.items()]
    return [("", value) for value in container]


def _joined(items: Sequence[Item]) -> str:
    return ", ".join(before + flat(value) for before, value in items)


def flat(value: Any) -> str:
    if isinstance(value, Code):
        return value
    if isinstance(value, dict):
        return "{" + _joined(_items(value)) + "}"
    if isinstance(value, list):
        return "[" + _joined(_items(value)) + "]"
    return _quoted(value) if isinstance(value, str) else repr(value).replace("e+", "e")


def _quoted(text: str) -> str:
    quote = "'" if text.count('"') > text.count("'") else '"'
    return quote + "".join(map(_escaped, text)).replace(quote, "\\" + quote) + quote


def _escaped(character: str) -> str:
    if character.isprintable() and character != "\\":
        return character
    return character.encode("unicode_escape").decode()


def _pieces(text: str, room: int) -> Iterator[str]:
    """Break after a space where there is one, and inside a word only if it is too long."""
    piece, used = "", 0
    for word in re.findall(r"\S+\s*|\s+", text):
        for part in [word] if _text_width(word) <= room else word:
            needed = _text_width(part)
            if used + needed > room:
                yield piece
                piece, used = "", 0
            piece, used = piece + part, used + needed
    yield piece


def _text_width(text: str) -> int:
    # Whichever quote is chosen, no more than the double ones need a backslash.
    return _width("".join(map(_escaped, text))) + text.count('"')


def _width(source: str) -> int:
    if source.isascii():
        return len(source)
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in source)
    marks = sum(unicodedata.category(character) in {"Mn", "Me"} for character in source)
    return len(source) + wide - marks
