"""Looks for a check's text in an answer or a tool call, whatever its typography and Markdown."""

import re
import unicodedata
from collections.abc import Iterator

_PLAIN_FORMS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u00a0\u2007\u2009\u202f", " ")
    | dict.fromkeys("\u00ad\u200b\u2060\ufeff", "")
    | {"\u2026": "..."}
)
# Only marks that come in pairs and stand outside a word, so that 2*3*4 and a_b_c keep theirs.
# The limit on length keeps the search linear.
_EMPHASIS = re.compile(
    r"(?<![A-Za-z0-9\\])(\*{1,3}|_{1,3}|`{1,2})(?=\S)(.{1,1000}?)(?<=\S)\1(?![A-Za-z0-9])"
)
_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")
_QUOTED_CHARS = 30


def holds(answer: str, text: str) -> bool:
    """Letter case and spacing count."""
    return any(_plain(text, text) in _plain(each, text) for each in (answer, _rendered(answer)))


def loose_match(answer: str, text: str) -> str | None:
    """The part of `answer` around `text`, in any spacing or letter case. None if it is absent."""
    if not text.strip():
        return text if text in answer else None
    sought, *spaced = plain_forms(answer, text)
    for form in spaced:
        for start in _starts(form, sought):
            return form[max(start - _QUOTED_CHARS, 0) : start + len(sought) + _QUOTED_CHARS]
    return None


def plain_forms(answer: str, text: str) -> list[str]:
    """`text`, and then each reading of `answer`, with plain marks and single spaces."""
    rendered = _rendered(answer)
    forms = dict.fromkeys([answer, rendered, re.sub(r"[*`]", "", rendered)])
    return [re.sub(r"\s+", " ", _plain(each, text)) for each in (text, *forms)]


def _starts(answer: str, text: str) -> Iterator[int]:
    """In another letter case only whole words count, or PIN would be found in "shipping"."""
    if text in answer:
        yield answer.index(text)
    # "refund" is still in "Refunds", whose capital only opens a sentence.
    may_go_on = text.islower() or " " in text
    folded, sought = answer.casefold(), text.casefold()
    for found in re.finditer(f"(?={re.escape(sought)})", folded):
        start, end = found.start(), found.start() + len(sought)
        if not _splits_word(folded, start) and (may_go_on or not _splits_word(folded, end)):
            yield start


def _splits_word(text: str, index: int) -> bool:
    """Letters with no case do not count: Chinese puts no space beside a Latin word."""
    return 0 < index < len(text) and text[index - 1].islower() and text[index].islower()


def _rendered(markdown: str) -> str:
    nested = _EMPHASIS.sub(r"\2", markdown)
    return _ESCAPE.sub(r"\1", _EMPHASIS.sub(r"\2", nested))


def _plain(text: str, sought: str) -> str:
    """A check for a mark alone, such as a curly quote, means exactly that mark."""
    if not any(map(str.isalnum, sought)):
        return text
    return unicodedata.normalize("NFC", text).translate(_PLAIN_FORMS)
