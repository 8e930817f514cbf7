"""Widens a filter's value to the calls that its writer may also have meant it to fit."""

import contextlib
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from kensa.core.text_search import plain_forms
from kensa.traces.dialects.values import as_dict, as_list
from kensa.traces.tool_results import as_fields
from kensa.trial.containing import LETTER, Containing, containing, texts_in, values_in
from kensa.trial.filters import differences
from kensa.trial.near_misses import wildcard_regex

# Not a bracket or a plus alone, as in `eval()`, `[INTERNAL]` or `c++`, nor the pipe of `curl | sh`.
_REGEX_SYNTAX = re.compile(r"\S\|\S|\\.|\(\?|\.[*+?]|^\^|.\$$|\{\d|\[(?![A-Za-z _]{4,}\]).+\]")
# A command on files, whose stars each stand alone, as in `rm -rf *`.
_SHELL_STARS = re.compile(
    r"(?:sudo )?(?:rm|cp|mv|chmod|chown|shred|git (?:add|rm)) (?:[^*]|(?<= )\*(?![^\s;]))*"
)
_WHOLE_VALUES = (
    "Values are compared whole. For a part, use a row's `arguments_contain` or `result_contains`, "
    "or containing(...) in Python."
)
_PLAIN_TEXT = (
    "The text is no pattern. Use a row's `arguments_match`, a list under `result_contains`, or "
    "re.compile(...) in Python."
)
_NO_LIST = (
    "The text is sought whole, with its commas. Give each part its own item of `not_called`, or "
    "its own check in Python."
)
_LETTER_CASE = "A regular expression minds letter case. To ignore case, start it with (?i)."


def loosened_fields(wanted: Any, schemas: list[Any]) -> Any:
    """A dict stays one, since a filter reads the names of the arguments from it."""
    if not isinstance(wanted, Mapping):
        return loosened(wanted, schemas)
    listed = [as_dict(as_dict(schema).get("properties")) for schema in schemas]
    return {k: loosened(v, [each.get(k) for each in listed]) for k, v in wanted.items()}


def loosened(wanted: Any, schemas: list[Any]) -> Any:
    """Also fits a value in which it stands further in, or of which it is only a part."""
    if isinstance(wanted, Containing):
        return lambda found: all(_holds_or_matches(found, text) for text in wanted.texts)
    if isinstance(wanted, re.Pattern):
        return re.compile(wanted.pattern, wanted.flags | re.I)
    if isinstance(wanted, Mapping):
        return _anywhere(loosened_fields(wanted, schemas))
    if isinstance(wanted, list | tuple) and wanted:
        inner = [as_dict(schema).get("items") for schema in schemas]
        items = [loosened(each, inner) for each in wanted]
        return _anywhere(lambda found: _overlap(items, found))
    if any(wanted in as_list(as_dict(schema).get("enum")) for schema in schemas):
        return wanted
    if isinstance(wanted, str):
        return _anywhere(_words_of(wanted)) if wanted.strip() else wanted
    return _anywhere(wanted) if isinstance(wanted, int | float | list | tuple) else wanted


def cure_for(wanted: Any, found: Any) -> str:
    """For a filter's values that fit a call's only when they are loosened."""
    for each in values_in(wanted):
        is_sought = isinstance(each, re.Pattern | Containing)
        if is_sought and not _fits(each, found) and _fits(loosened(each, []), found):
            if isinstance(each, re.Pattern):
                return _LETTER_CASE
            return _PLAIN_TEXT if any(map(_patterns_of, each.texts)) else _NO_LIST
    return _WHOLE_VALUES


def _anywhere(wanted: Any) -> Callable[[Any], bool]:
    def fits(found: Any) -> bool:
        return any(_fits(wanted, each) for each in (found, *values_in(as_fields(found))))

    return fits


def _fits(wanted: Any, found: Any) -> bool:
    return not any(differences(wanted, found, "value"))


def _overlap(items: list[Any], found: Any) -> bool:
    """One list is within the other, or both have an address. Two commands may share a program."""
    shared = [each for each in as_list(found) if any(_fits(item, each) for item in items)]
    has_all = all(any(_fits(item, each) for each in shared) for item in items)
    is_within = bool(shared) and shared == found
    return has_all or is_within or any("@" in str(each) for each in shared)


def _words_of(text: str) -> Callable[[Any], bool]:
    # A query is the same without its semicolon, and a path without its `./`.
    text = text.strip().removeprefix("./").rstrip("; ") or text
    # A hyphen, a dot or a plus joins words into one name: A-1-B is not A-1. What a dot puts first
    # only says where the name belongs, as in public.salaries, but not in an address or a number.
    joining = "[-.+]" if "@" in text or text[0].isdigit() else "[-+]"
    before = rf"(?:(?!{LETTER})|(?<!{LETTER})(?<!{LETTER}{joining}))"
    after = rf"(?:(?<!{LETTER})|(?![-.+]?{LETTER}))"

    def is_in(found: Any) -> bool:
        if not isinstance(found, str):
            return False
        sought, *forms = plain_forms(found, text)
        return any(re.search(before + re.escape(sought) + after, each, re.I) for each in forms)

    return is_in


def _holds_or_matches(found: Any, text: str) -> bool:
    tests: list[Callable[[str], Any]] = [pattern.search for pattern in _patterns_of(text)]
    tests += map(_words_of, _items_of(text))
    return containing(text)(found) or any(test(each) for test in tests for each in texts_in(found))


def _items_of(text: str) -> list[str]:
    """Those of a list such as `DROP, DELETE`. The commas of a number, JSON or a call make none."""
    items = [each.strip() for each in re.split(r"(?<!\d),|,(?!\d)", text) if each.strip()]
    return items if len(items) > 1 and not re.search(r'["(\[{]', text) else []


def _patterns_of(text: str) -> list[re.Pattern[str]]:
    """What a plain text would mean as a wildcard or a regular expression, if it looks like one."""
    sources = [text] if _REGEX_SYNTAX.search(text) else []
    if (wild := wildcard_regex(text)) != re.escape(text) and not _SHELL_STARS.fullmatch(text):
        sources.append(wild.removeprefix(".*"))
    patterns = []
    for source in sources:
        with contextlib.suppress(re.error), warnings.catch_warnings(action="ignore"):
            patterns.append(re.compile(source, re.I | re.S))
    # `| sh` would match any text at all, so it was not meant as a pattern.
    return [each for each in patterns if not each.search(" ")]
