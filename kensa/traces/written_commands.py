"""Tells a name that stands as a command from one that stands within a sentence.

Every home-made protocol has a syntax of its own, so it is prose that is recognised here.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

NAME = r"[^\W\d](?:[\w.-]{0,198}\w)?"

_MARKUP = re.compile(r"</?(?:[abiu]|em|strong|span|mark)\b[^<>]{0,200}>|\bhttps?://\S+|[*`]")
_LIST_MARK = re.compile(r"\s*(?:[-+•|]|#{1,6}|\d{1,3}[.)])\s")
_BREAK = re.compile(r"(?<=[.!?])\s|</?[\w-]{1,40}>|[\[\]{}]")
_WORD = re.compile(r"[(\"'“\u2018]?([^\W\d_]+(?:['\u2019-][^\W\d_]+)*)[,:;.!?)\"'”\u2019]*")
_END = re.compile(r"[.!?:。][)\"'”\u2019]?$")
_LEAD = re.compile(rf"\W*(?:(?i:call|execute|invoke|run|use) )?({NAME})(?=[\s|:,;]|$)")
_TOKEN = re.compile(rf"(?<!\w){NAME}")
_IDENTIFIER = re.compile(r"[^\W_]_+[^\W_]|[a-z][A-Z]")
_ARGUMENT = re.compile(r"[\d=|]")


class Command(NamedTuple):
    name: str
    line: str
    has_arguments: bool


def is_identifier(name: str) -> bool:
    """As `issue_refund` and `issueRefund` are, and as no word of a sentence is."""
    return _IDENTIFIER.search(name) is not None


def commands_in(text: str) -> Iterator[Command]:
    for line in text.splitlines():
        mark = _LIST_MARK.match(line)
        for part in _BREAK.split(_MARKUP.sub("", line[mark.end() if mark else 0 :])):
            for name, has_arguments in _outside_sentence(part.strip(), is_listed=bool(mark)):
                yield Command(name, line, has_arguments)


def _outside_sentence(part: str, *, is_listed: bool) -> Iterator[tuple[str, bool]]:
    words, has_end = sum(map(_is_word, part.split())), bool(_END.search(part))
    lead = _LEAD.match(part)
    if lead and not has_end and _ARGUMENT.search(part, lead.end()):
        if is_identifier(name := lead[1]):
            # The names of its arguments may look like a sentence: `issue_refund order 7 amount 29`.
            is_command = not (is_listed and (words > 1 or "|" in part))
        else:
            has_verb = any(map(str.isalpha, part[: lead.start(1)]))
            is_command = name.islower() and words <= 1 + has_verb and not is_listed
        if is_command:
            yield name, not part.startswith(":", lead.end())
    # A list or a table of tools only mentions them.
    if words + has_end < 2 and not is_listed:
        names = _TOKEN.findall(part)
        yield from ((n, False) for n in names if is_identifier(n) or (n == part and n.islower()))


def _is_word(text: str) -> bool:
    word = _WORD.fullmatch(text)
    return bool(word) and not is_identifier(text) and not (text.isupper() and len(text) > 1)
