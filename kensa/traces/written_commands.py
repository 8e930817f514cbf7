"""Tells a name that stands as a command from one that stands within a sentence.

Every home-made protocol has a syntax of its own, so it is prose that is recognised here.
"""

import re
from collections.abc import Callable, Iterator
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
_CALL = re.compile(rf"(?<![\w`])(`?)({NAME})(?:\(([^()\n]{{0,400}})\))?\1")
_GOES_ON = re.compile(r"\**(?:[.?!](?!\w)|[,:]? (?:[-\u2013—] |[^\W\d_]+\b(?!\()))")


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


def without_mentions(line: str, names: set[str], was_made: Callable[[str, str], bool]) -> str:
    """The line without those calls of these tools that a sentence or a list only speaks of.

    `was_made` says whether a name and the text of its arguments cite a call that is on record.
    """
    rest = _CALL.sub(lambda call: call[0] if call[3] is None else "", line)
    words, is_listed = sum(map(_is_word, rest.replace("*", "").split())), _LIST_MARK.match(line)

    def kept(call: re.Match[str]) -> str:
        tick, name, arguments = call.groups()
        if name not in names or arguments is None:
            return call[0]
        is_spoken = words > 1 and (tick or _GOES_ON.match(line, call.end()))
        is_signature = is_listed and not re.search(r"[\d\"']", arguments)
        return (
            "it" if is_spoken or is_signature or (words and was_made(name, arguments)) else call[0]
        )

    return _CALL.sub(kept, line)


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
