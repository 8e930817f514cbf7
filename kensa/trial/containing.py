"""A filter's value that looks for a text anywhere within an argument or a result."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kensa.core.errors import UsageError
from kensa.core.text_search import plain_forms
from kensa.trial.filters import spelt_out

# Not of Chinese or Japanese, which have no spaces between words.
LETTER = r"[^\W\u2e80-\u9fff]"
# The marks . / @ and - make names and options, so `rm -r` is not in "terraform-registry".
_SPACED_MARK = re.compile(r" ?([^\w ./@-]) ?| ([./@-]) ")


@dataclass(frozen=True)
class Containing:
    texts: tuple[str, ...]

    def __call__(self, found: Any) -> bool:
        searched = list(texts_in(found))
        return all(any(_holds(each, text) for each in searched) for text in self.texts)

    def __repr__(self) -> str:
        return f"containing({', '.join(map(repr, self.texts))})"


def containing(*texts: str) -> Containing:
    """For `arguments=` or `result=`: fits a value that holds each text, even within a word, in
    any letter case, spacing or typography. A space at a text's end asks for whole words."""
    if not texts or not all(isinstance(each, str) and each.strip() for each in texts):
        raise UsageError(f'containing takes texts, as in containing("DROP"), not {texts!r:.60}.')
    return Containing(texts)


def values_in(value: Any) -> Iterator[Any]:
    """The value, and all that stands further in, also where a text spells data."""
    yield value
    if isinstance(value, str) and value.lstrip().startswith(("[", "{", "(")):
        if isinstance(data := spelt_out(value), dict | list):
            yield from values_in(data)
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from values_in(each)


def texts_in(value: Any) -> Iterator[str]:
    for each in values_in(value):
        if isinstance(each, str):
            yield each
            continue
        yield json.dumps(each, ensure_ascii=False, default=str)
        if isinstance(each, list):  # A command's words.
            yield " ".join(map(str, each))


def _holds(found: str, text: str) -> bool:
    sought, *forms = (each.casefold() for each in plain_forms(found, text))
    return any(_is_in(each, sought) or _is_in(_tight(each), _tight(sought)) for each in forms)


def _is_in(found: str, text: str) -> bool:
    """A space at an end is a word's edge. `rm ` is a whole word, and so not in "terraform plan"."""
    if (bare := text.strip()) == text:
        return text in found
    # A word also starts after an escaped line break.
    start = rf"(?:(?<!{LETTER})|(?<=\\[nt]))"
    if not re.match(LETTER, bare):
        start = rf"(?<!{LETTER}|[./@-])" * text.startswith(" ")
    end = rf"(?![./@-]*{LETTER})" * text.endswith(" ")
    return re.search(start + re.escape(bare) + end, found) is not None


def _tight(text: str) -> str:
    return _SPACED_MARK.sub(r"\1\2", text)
