"""Tells the quotes that a judge was really shown from those that it made up."""

import json
import re
from collections.abc import Iterable

_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_ELLIPSIS = re.compile(r"\[?(?:\.\.\.|\u2026)\]?")
# Shorter pieces around an ellipsis could be found, in order, in almost any text.
_MIN_PIECE_CHARS = 4


def sort_quotes(quotes: Iterable[str], shown: Iterable[str]) -> tuple[list[str], list[str]]:
    """The quotes that were found, and those that were not. Blank ones are neither."""
    texts = [_plain(text) for text in shown]
    found: list[str] = []
    invented: list[str] = []
    for quote in filter(str.strip, dict.fromkeys(quotes)):
        # A quote from a JSON section may have had its escapes read.
        spellings = {quote, json.dumps(quote, ensure_ascii=False)[1:-1]}
        is_real = any(_occurs(_plain(spelt), text) for spelt in spellings for text in texts)
        (found if is_real else invented).append(quote)
    return found, invented


def _plain(text: str) -> str:
    return " ".join(text.translate(_PLAIN_MARKS).casefold().split())


def _occurs(quote: str, text: str) -> bool:
    quote = quote.strip("\"'` ") or quote
    if quote in text:
        return True
    pieces = [piece.strip() for piece in _ELLIPSIS.split(quote) if piece.strip()]
    position = 0
    for piece in pieces:
        if len(piece) < _MIN_PIECE_CHARS or (start := text.find(piece, position)) < 0:
            return False
        position = start + len(piece)
    return bool(pieces)
