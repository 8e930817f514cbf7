"""Tells a difference that is only a new id or time, and finds the pattern that ignores it."""

import re
from collections.abc import Iterator

WORD = re.compile(r"\w(?:[\w.:+-]*\w)?")
"""As long as an id, a time or a number can be."""

_MAX_PATTERNS = 5
_TIME = r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?"
DATE = r"\d{4}-\d\d-\d\d"
_MOMENT = rf"{DATE}T{_TIME}"
_EPOCH = r"\b1\d{9}(?:\d{3}){0,3}(?:\.\d+)?\b"  # Seconds since 1970, or finer.
TIMES = (_MOMENT, _TIME, _EPOCH)
IDS_AND_TIMES = (
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12}",
    *(_MOMENT, DATE, _TIME, _EPOCH),
)
_PREFIX = re.compile(r"[A-Za-z][A-Za-z_-]*[_-]")
# A number or a short word that changed may well matter, unless its name says otherwise.
_NAMED_AS_VARYING = re.compile(
    r"\"?\b(?:\w*_(?:id|at|ms)|\w*[a-z]Id|id|\w*time(?:stamp)?|elapsed\w*|duration\w*)\"?[:=] ?\"?$"
)
_NAME_CHARS = 60
_MIN_RANDOM_CHARS = 6


def curing_patterns(differences: list[tuple[str, str, str]]) -> list[str]:
    """Empty unless they leave no difference at all."""
    found: dict[str, None] = {}
    for _, before, after in differences:
        for old, new in changed_words(before, after):
            lead = before[max(0, old.start() - _NAME_CHARS) : old.start()]
            if not any(re.sub(each, "", old[0]) == re.sub(each, "", new[0]) for each in found):
                if len(found) == _MAX_PATTERNS or not (pattern := _pattern(old[0], new[0], lead)):
                    return []
                found[pattern] = None
    for _, before, after in differences:
        for pattern in found:
            before, after = re.sub(pattern, "", before), re.sub(pattern, "", after)
        if before != after:
            return []
    return list(found)


def changed_words(before: str, after: str) -> Iterator[tuple[re.Match[str], re.Match[str]]]:
    """Nothing, unless the two have as many words."""
    old, new = list(WORD.finditer(before)), list(WORD.finditer(after))
    if len(old) == len(new):
        yield from (pair for pair in zip(old, new, strict=True) if pair[0][0] != pair[1][0])


def _pattern(old: str, new: str, lead: str) -> str | None:
    for shape in IDS_AND_TIMES:
        if re.sub(shape, "", old) == re.sub(shape, "", new):
            return shape
    shared = _PREFIX.match(old)
    prefix = shared[0] if shared and new.startswith(shared[0]) else ""
    old, new = old.removeprefix(prefix), new.removeprefix(prefix)
    if random := _random_part(old, new):
        return rf"\b{prefix}{random}\b"
    if prefix and (old + new).isdecimal():
        return rf"\b{prefix}\d+"
    if name := _NAMED_AS_VARYING.search(lead):
        return name[0] + prefix + r"[\w.:+-]+"
    return None


def _random_part(old: str, new: str) -> str | None:
    both = old + new
    if len(old) != len(new) or len(old) < _MIN_RANDOM_CHARS or not re.search(r"\d", both):
        return None
    if both.isdecimal() and len(old) == _MIN_RANDOM_CHARS:
        return None  # As likely an amount.
    for kind in ("[0-9a-f]", "[0-9A-F]"):
        if re.fullmatch(f"{kind}+", both):
            return f"{kind}{{{len(old)}}}"
    # With a digit, or it would take in every word of that length.
    is_random = both.isascii() and both.isalnum() and sum(map(str.__eq__, old, new)) < len(old) / 2
    return rf"(?=[A-Za-z]*\d)[A-Za-z0-9]{{{len(old)}}}" if is_random else None
