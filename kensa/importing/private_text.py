"""Finds keys, e-mail addresses, and phone, card and bank numbers in text, in linear time."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kensa.core.secret_shapes import KEY_FORMATS, find_shapes


class Private(NamedTuple):
    start: int
    end: int
    kind: str
    value: str
    """One spelling for all the ways in which it is written."""


SECRET_NAME = (
    r"(?:api[_ -]?key|access[_-]?key|private[_-]?key|secret(?:[_-]?key)?|token|passw(?:or)?d)"
)
PHONE_NAME = r"(?:phone|mobile|\btel|\bcell|\bfax|whatsapp)(?:[ _-]?(?:number|no))?"

# Not within a word, a number or an id. JSON text spells a line break `\n`, which ends a word too.
_START = r"(?:(?<![\w+])(?<!\d[.-])|(?<=\\[nrt]))"
_END = r"(?!\w|[.:-]\d)"
_ASSIGNED = re.compile(
    rf"""{SECRET_NAME}\\?["']?\s?[:=]\s?\\?["']?(?=[^\s"']{{0,64}}\d)([^\s"'\\,;&<>()\[\]{{}}]{{6,}})"""
    r"|authorization\W{1,6}basic ([\w+/=]{8,})",
    re.I | re.ASCII,
)
_MAIL_HOST = re.compile(r"(?:@|%40)(?:[\w-]{1,63}\.){1,8}(?:[a-z]{2,24}|[^\W\d_]{2,24})", re.I)
_MAIL_USER_REVERSED = re.compile(r"(?:(?![nrt]\\)[\w.%+-]|'(?=\w)){1,64}")
_NUMBERS = re.compile(r"\d[\d ()./\u00a0-]{5,}\d")
_CARD = re.compile(
    rf"{_START}(?:[2-6]\d{{12,18}}|[2-6]\d{{3}}([ .\u00a0-])"
    r"(?:\d{4}\1\d{4}\1\d{4}(?P<more>\1\d{3}(?!\d))?|\d{6}\1\d{4,5}))(?!\w|[.-]\d)",
    re.ASCII,
)
_IBAN = re.compile(rf"{_START}[A-Z]{{2}}\d\d(?:[ \u00a0-]?[A-Z\d]){{11,30}}", re.I | re.ASCII)
_WORD = re.compile(r"[A-Za-z0-9]+")
_GAP = r"[ .\u00a0-]"
_PHONE = re.compile(
    rf"{_START}(?:"
    rf"(?:\+(?!\d+\.\d+\b(?!\.\d))|00(?=\d{{1,3}} ))[1-9](?:[ ().\u00a0-]{{0,2}}\d){{7,14}}"
    rf"|(?:1{_GAP})?(?:\(\d{{3}}\){_GAP}?|\d{{3}}{_GAP})\d{{3}}{_GAP}\d{{4}}"
    r"|(?!\d\d[./-]\d\d[./-]\d{4})(?:\((?=\d{2,5}\)))?0[1-9](?=\d{0,3}[ )./-])"
    rf"(?:[ )./\u00a0-]{{0,2}}\d){{8,10}}"
    rf"){_END}",
    re.ASCII,
)
_NAMED_PHONE = re.compile(
    rf"(?:{PHONE_NAME}|\bcall(?: me| us)?|\btext me)(?: is| at| on)?\W{{1,6}}?"
    rf"(?!\d{{4}}-\d\d-\d\d)(\d(?:{_GAP}?\d){{6,14}}){_END}",
    re.I | re.ASCII,
)
# Room for a bank code, or a word such as "phone number is", on each side of a run of digits.
_MARGIN_CHARS = 32


def find_private(text: str) -> Iterator[Private]:
    """What is found may overlap."""
    yield from _secrets(text)
    if "@" in text or "%40" in text:
        yield from _addresses(text)
    # Most text has few long numbers, so only their surroundings get the slow patterns.
    for number in _NUMBERS.finditer(text):
        region = max(0, number.start() - _MARGIN_CHARS), number.end() + _MARGIN_CHARS
        yield from _ibans(text, *region)
        yield from _cards(text, *region)
        for pattern, group in ((_PHONE, 0), (_NAMED_PHONE, 1)):
            for found in pattern.finditer(text, *region):
                if found.start(group) < number.end() and found.end() > number.start():
                    yield Private(*found.span(group), "phone", phone_digits(found[group]))


def phone_digits(text: str) -> str:
    """The last nine, which are the same with and without a country's code."""
    return _digits(text)[-9:]


def _is_card(digits: str) -> bool:
    if not (13 <= len(digits) <= 19 and digits[0] in "23456"):
        return False
    doubled = (sum(divmod(int(digit) * 2, 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _secrets(text: str) -> Iterator[Private]:
    if any(find_shapes(text.encode("utf-8", "replace"))):
        for found in re.finditer(KEY_FORMATS, text, re.ASCII):
            yield Private(*found.span(), "secret", found[0])
    lowered = text.lower()
    if any(word in lowered for word in ("key", "secret", "token", "passw", "basic ")):
        for found in _ASSIGNED.finditer(text):
            group = found.lastindex or 0
            yield Private(*found.span(group), "secret", found[group])


def _addresses(text: str) -> Iterator[Private]:
    for host in _MAIL_HOST.finditer(text):
        before = text[max(0, host.start() - 66) : host.start()]
        if user := _MAIL_USER_REVERSED.match(before[::-1]):
            start = host.start() - user.end()
            address = text[start : host.end()].lower().replace("%40", "@")
            yield Private(start, host.end(), "email", address)


def _cards(text: str, start: int, end: int) -> Iterator[Private]:
    while found := _CARD.search(text, start, end):
        start = found.start() + 1
        # Three more digits are the end of a long number, or its security code.
        for stop in (found.start("more"), found.end()):
            if stop > 0 and _is_card(digits := _digits(text[found.start() : stop])):
                yield Private(found.start(), stop, "card", digits)
                start = stop
                break


def _ibans(text: str, start: int, end: int) -> Iterator[Private]:
    """The pattern runs on into the words after the number, so the checksum picks the end."""
    while found := _IBAN.search(text, start, end):
        start, code, best = found.start() + 1, "", None
        for word in _WORD.finditer(text, *found.span()):
            code += word[0].upper()
            # One run-on in 97 passes the checksum too.
            if len(code) >= 15 and not (best and word[0].isalpha()) and _has_iban_checksum(code):
                best = Private(found.start(), word.end(), "iban", code)
        if best and not _WORD.match(text, best.end):
            start = best.end
            yield best


def _has_iban_checksum(code: str) -> bool:
    return int("".join(str(int(each, 36)) for each in code[4:] + code[:4])) % 97 == 1
