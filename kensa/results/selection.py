"""Picks stored cases by a -k expression: words to find, joined by `and`, `or` and `not`."""

import re
from collections.abc import Sequence

from kensa.core.errors import UsageError
from kensa.records.run import Case

_TOKEN = re.compile(r"[()]|[^\s()]+")
# Far beyond what anyone types, and well inside the interpreter's stack.
_MAX_TOKENS = 200


def select_cases(cases: Sequence[Case], expression: str) -> list[Case]:
    """A case's exact id picks that case alone, whatever characters it holds."""
    if exact := [case for case in cases if case.id == expression]:
        return exact
    return [cases[place] for place in sorted(_Matcher(cases, expression).everything())]


class _Matcher:
    """Each rule of the grammar returns the places of the cases that it matches."""

    def __init__(self, cases: Sequence[Case], expression: str) -> None:
        self._expression = expression
        self._tokens = _TOKEN.findall(expression)[::-1]
        self._names = [
            f"{case.test}[{case.id}] {case.id}-{case.params} {' '.join(case.tags)}".lower()
            for case in cases
        ]

    def everything(self) -> set[int]:
        if len(self._tokens) > _MAX_TOKENS:
            raise UsageError(f"-k takes at most {_MAX_TOKENS} words and brackets.")
        matched = self._either()
        if self._tokens:
            raise self._expected("`and` or `or`")
        return matched

    def _either(self) -> set[int]:
        matched = self._both()
        while self._take("or"):
            matched |= self._both()
        return matched

    def _both(self) -> set[int]:
        matched = self._term()
        while self._take("and"):
            matched &= self._term()
        return matched

    def _term(self) -> set[int]:
        if self._take("not"):
            return set(range(len(self._names))) - self._term()
        if self._take("("):
            matched = self._either()
            if not self._take(")"):
                raise self._expected("`)`")
            return matched
        if not self._tokens or self._tokens[-1] in ("and", "or", ")"):
            raise self._expected("a word")
        word = self._tokens.pop().lower()
        return {place for place, name in enumerate(self._names) if word in name}

    def _take(self, token: str) -> bool:
        return self._tokens[-1:] == [token] and bool(self._tokens.pop())

    def _expected(self, what: str) -> UsageError:
        where = f"before {self._tokens[-1]!r}" if self._tokens else "at the end"
        return UsageError(f"Cannot read -k {self._expression!r}: expected {what} {where}.")
