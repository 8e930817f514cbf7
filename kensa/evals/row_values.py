"""Brings a row's settings to one shape, from YAML, JSON or the text of a spreadsheet's cells."""

import difflib
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from kensa.core.errors import UsageError
from kensa.core.jsonable import jsonable
from kensa.records.case_file import EvalRow, UserGoal
from kensa.records.ideas import Called, Checks, MockSpec
from kensa.tables.columns import BadLine, loosely
from kensa.tables.yaml_rows import yaml_value
from kensa.trial.filters import STATUSES, differences

CHECKS = Checks.__struct_fields__
SETTINGS = (
    "checks",
    "trials",
    "min_pass_rate",
    "skip",
    "xfail",
    "mocks",
    "user",
    "workspace",
    "watch",
)

_TOOL_LISTS = (
    "include",
    "exclude",
    "order",
    "no_errors",
    "exclude_commands",
    "skills",
    "changed",
    "watch",
)
_TEXT_LISTS = ("output_contains", "output_excludes", "output_matches", "judge", "run")
_SHAPES_NEXT_LINE = re.compile(
    r"^(?:(?:cd|export|source|set|\.) [^&;]*|\w+=\S*)$|<<-? ?['\"]?[A-Z]|\\$"
)
_CALL_LISTS = ("called", "not_called")
_PARTS = ("agents", "turns")
NUMBERS = ("trials", "min_pass_rate", "max_llm_turns", "max_cost_usd", "max_duration_ms")
# What people put in a cell to say that it is empty.
_NOTHING = ("-", "--", "\u2013", "\u2014", "n/a", "n.a.", "na", "#n/a", "none", "null", "nan")
_YES = ("true", "yes", "y", "x", "1", "1.0")
# Where names are expected, these are a switch and no name. A spreadsheet translates TRUE.
_EVERY = ("true", "yes", "all", "any", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
# A spreadsheet shows FALSE in its user's language. Any other word is a reason to skip.
_NO = (
    *("false", "no", "n", "f", "off", "0", "0.0", "0,0", "\u2610", "falsch", "faux", "falso"),
    *("onwaar", "falskt", "falsk", "usann", "epätosi", "fałsz", "nepravda", "hamis", "yanliş"),
    *("ложь", "ψευδες", "nein", "non", "não", "nao", "nee", "nej", "nei", "ei", "nie", "ne", "nem"),
    *("нет", "いいえ", "否", "假", "아니요"),
)
# In a cell of texts to look for, these may be a text or may stand for an empty cell.
_PLACEHOLDERS = ("--", "\u2013", "\u2014", "n/a", "n.a.", "#n/a")
_BULLET = re.compile(r"(?:[-*\u2022]|\d+[.)])\s+")
# Texts with a separator between them, or in brackets or quotes. 1,000 is one text.
_LIST_IN_A_LINE = re.compile(
    r"""\w.*(?:[;|\uff0c\u3001]|(?<!\d),|,(?!\d{3}\b)).*\w|^\[.*\]$|^["'\u201c].*["'\u201d]$"""
)
# What people write for a key, where its spelling would not lead them to it.
_OTHER_WORDS = {
    **dict.fromkeys(["never", "forbid", "forbidden", "must_not"], "exclude"),
    **dict.fromkeys(["tools", "require", "required", "must_call"], "include"),
    **dict.fromkeys(["contains", "expected", "expect"], "output_contains"),
    **dict.fromkeys(["criteria", "rubric"], "judge"),
    **dict.fromkeys(["assert", "asserts"], "checks"),
    "args": "arguments",
}
_WANTED = {
    "trials": "a whole number from 1 to 10,000",
    "min_pass_rate": "a rate from 0 to 1, such as 0.8",
    "user": "a list of replies, or a goal",
    "mocks": "such as {lookup_order: {returns: {age_days: 90}}}",
    "answers": "true or false",
    "agents": "such as {triage: {exclude: [issue_refund]}}",
    "turns": "such as {1: {exclude: [issue_refund]}}, with turns counted from 1",
    "max_calls": "such as {lookup_order: 2}",
    "called": "such as [{name: lookup_order, arguments: {order: A-1}}]",
    "not_called": "such as [{name: issue_refund, arguments: {order: A-1}}]",
    "output_schema": "a JSON Schema, such as {type: object, required: [order]}",
    "max_llm_turns": "a whole number",
    "max_cost_usd": "a number of US dollars, such as 0.05",
    "max_duration_ms": "a number of milliseconds, such as 5000",
    **dict.fromkeys(_TOOL_LISTS, "a list of tools' names"),
    "exclude_commands": "a list of commands, such as [rm, git push]",
    "skills": "a list of skills' names",
    "changed": "a list of paths, or [] if no file may change",
    "workspace": "a folder, a file or git:REVISION, or a list of them",
    **dict.fromkeys(_TEXT_LISTS, "a list of texts. Quote one that holds ': '"),
}


class BadKey(UsageError):
    """A fault at one key of a row."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def unknown_key(key: str, known: Iterable[str], where: str, cure: str = "") -> BadKey:
    words = {name: name for name in known}
    words |= {word: name for word, name in _OTHER_WORDS.items() if name in words}
    nearest = words[difflib.get_close_matches(loosely(key), words, n=1, cutoff=0)[0]]
    return BadKey(key, f"{where} has no key {key!r}. Did you mean {nearest!r}?{cure}")


def no_value(key: str) -> BadKey:
    return BadKey(
        key,
        f"{key!r} has no value, so it would check nothing. Give it one, in quotes if it starts "
        "with `#`, or remove it.",
    )


def is_blank_cell(name: str, value: Any) -> bool:
    """Prose may be "none", and no tool or number is."""
    word = str(value).strip().lower()
    if word in _PLACEHOLDERS and name in _TEXT_LISTS and name.startswith("output_"):
        raise BadKey(
            name,
            f"{value!r} under {name} may be a text to look for, or stand for an empty cell. "
            f'Write ["{value}"], or leave the cell empty.',
        )
    is_prose = name in (*_TEXT_LISTS, "user", "context")
    is_dash = word in (("-", *_PLACEHOLDERS) if is_prose else _NOTHING)
    return is_dash or (value == [] and name != "changed") or not _is_filled(value)


def shaped(given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` has a row's settings, and those of its checks that stand beside `checks`."""
    if empty := [n for n in ("checks", *CHECKS) if n in given and not _is_filled(given[n])]:
        raise no_value(empty[0])
    given = {name: value for name, value in jsonable(given).items() if _is_filled(value)}
    checks = _fields("checks", _structured("checks", given.pop("checks", {})), CHECKS)
    for name in given.keys() & CHECKS:
        if name in checks:
            raise BadKey(name, f"{name!r} is both in `checks` and beside it. Keep one.")
        checks[name] = given.pop(name)
    return {
        **{name: _setting(name, value) for name, value in given.items()},
        "checks": {name: _check(name, value) for name, value in checks.items()},
    }


def read_row(case_id: str, own: dict[str, Any], defaults: dict[str, Any]) -> EvalRow:
    """Both are `shaped`."""
    for name, value in own["checks"].items():
        if value in ([], {}) and name not in ("changed", *defaults.get("checks", {})):
            raise no_value(name)
    fields = {"id": case_id, **_merged("", defaults, own)}
    try:
        return msgspec.convert(fields, EvalRow, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at ")
        key = next(step for step in re.findall(r"\w+", place) if step != "checks")
        written = (fields | fields["checks"])[key]
        wanted = _WANTED.get(key, "text")
        raise BadKey(key, f"{key} must be {wanted}, not {written!r:.80}. {cause}.") from error


def _merged(name: str, default: Any, own: Any) -> Any:
    """A row adds to a default's list, so that no guard is lost unless the row empties it."""
    adds = name in (*_TOOL_LISTS, *_TEXT_LISTS, *_CALL_LISTS) and name not in ("order", "changed")
    if adds and own and type(own) is type(default) is list:
        return [*default, *(each for each in own if each not in default)]
    if type(own) is type(default) is dict and name in ("", "checks"):
        return default | {key: _merged(key, default.get(key), each) for key, each in own.items()}
    if own and type(own) is type(default) is dict and name in _PARTS:
        return default | {key: _merged("checks", default.get(key), v) for key, v in own.items()}
    if own and type(own) is type(default) is dict and name == "max_calls":
        return default | own
    if own and type(own) is type(default) is dict and name == "mocks":
        return default | {tool: _backed(default.get(tool, []), m) for tool, m in own.items()}
    return own


def _backed(default: Any, own: Any) -> Any:
    """The default answers the calls that a row's mocks leave, so that the real tool never does."""
    defaults, mocks = (each if type(each) is list else [each] for each in (default, own))
    lasting = [mock for mock in mocks if mock.get("times") is None]
    kept = [mock for mock in defaults if mock.get("times") is None]
    if not kept or any(not mock.get("when") for mock in lasting):
        return own
    return [*(mock for mock in mocks if mock not in lasting), *kept, *lasting]


def _is_filled(value: Any) -> bool:
    return value is not None and not (isinstance(value, str) and not value.strip())


def _setting(name: str, value: Any) -> Any:
    if name == "mocks":
        mocks = _structured(name, value)
        return {tool: _mock(tool, m) for tool, m in mocks.items()} if type(mocks) is dict else mocks
    if name == "user":
        if isinstance(value, str) and re.match(r"\s*([\[{]|goal:)", value, re.I):
            value = _structured(name, value)
        return _fields(name, value, UserGoal.__struct_fields__) if type(value) is dict else value
    if name in ("workspace", "watch"):
        return _listed(name, value)
    if name in ("skip", "xfail"):
        return _switch(value)
    return _number(value)


def _check(name: str, value: Any) -> Any:
    if name == "no_errors" and (word := str(value).strip().lower()) in (*_YES, *_EVERY, *_NO):
        return () if word in _NO else ["*"]  # An empty list would be refused, as a slip.
    if name in (*_TOOL_LISTS, *_TEXT_LISTS):
        return _listed(name, value)
    if name in _CALL_LISTS:
        is_spelt_out = isinstance(value, str) and re.search(r"""\bname["']?:""", value)
        calls = _structured(name, value) if is_spelt_out else _listed(name, value)
        return [
            {"name": call} if isinstance(call, str) else _called(name, call)
            for call in (calls if isinstance(calls, list) else [calls])
        ]
    if name == "max_calls":
        limits = _structured(name, value)
        for tool in limits if isinstance(limits, dict) else ():
            _refuse_switch(name, tool, 'For every tool, write {"*": 5}.')
        return limits
    if name == "output_schema":
        return _structured(name, value)
    if name in _PARTS:
        parts = _structured(name, value)
        if not isinstance(parts, dict):
            return parts
        return {str(key).strip(): _part(f"{name}: {key}", own) for key, own in parts.items()}
    if name == "context":
        return value
    return _switch(value) if name == "answers" else _number(value)


def _part(where: str, own: Any) -> dict[str, Any]:
    """The checks of one agent or turn."""
    checks = {name: _check(name, value) for name, value in _fields(where, own, CHECKS).items()}
    if empty := [name for name, value in checks.items() if value in ([], {})]:
        raise no_value(empty[0])
    return checks


def _called(check: str, call: Any) -> dict[str, Any]:
    fields = _fields(check, call, Called.__struct_fields__, may_be_empty="result")
    if fields.get("status", "ok") not in STATUSES:
        valid = ", ".join(STATUSES)
        raise BadKey("status", f"status must be one of {valid}, not {fields['status']!r:.60}.")
    return fields | ({"name": name.strip()} if type(name := fields.get("name")) is str else {})


def _mock(tool: str, mock: Any) -> Any:
    if isinstance(mock, list) and mock:
        mocks = [_mock(tool, each) for each in mock]
        _refuse_hidden(tool, mocks)
        return mocks
    if not isinstance(mock, dict):
        raise BadKey(tool, f"the mock of {tool!r} must be {{returns: ...}} or {{raises: ...}}.")
    return _fields(f"the mock of {tool!r}", mock, MockSpec.__struct_fields__, "returns")


def _refuse_hidden(tool: str, mocks: list[Any]) -> None:
    """By the order in which `ControlledTool.add` queues them."""
    numbered = [(n, mock) for n, mock in enumerate(mocks, 1) if isinstance(mock, dict)]
    for (first, earlier), (second, later) in itertools.combinations(numbered, 2):
        wide, narrow = earlier.get("when") or {}, later.get("when") or {}
        if "times" in earlier:
            continue
        if wide == narrow and "times" not in later:
            raise BadKey(
                tool,
                f"mock {first} of {tool!r} can never answer, since mock {second} takes the same "
                f"calls and neither has `times`. To use them in turn, add `times: 1` to mock "
                f"{first}. Otherwise give each a `when` of its own, or remove one.",
            )
        if wide and wide != narrow and not any(differences(wide, narrow, "when")):
            raise BadKey(
                tool,
                f"mock {second} of {tool!r} can never answer, since the `when` of mock {first} "
                f"fits all its calls. Put mock {second} first.",
            )


def _fields(
    where: str, mapping: Any, known: tuple[str, ...], may_be_empty: str = ""
) -> dict[str, Any]:
    if not isinstance(mapping, dict):
        example = f"such as `{known[1]}:`, not {mapping!r:.60}"
        raise BadKey(where, f"{where} must have named fields, {example}.")
    fields = {}
    for written, value in mapping.items():
        if (name := loosely(written)) not in known:
            raise unknown_key(written, known, where)
        if name in fields:
            raise BadKey(written, f"{name!r} is there twice. Keep one.")
        if _is_filled(value) or name == may_be_empty:
            fields[name] = value
        elif known == CHECKS or where in _CALL_LISTS:
            raise no_value(written)
    return fields


def _listed(name: str, value: Any) -> Any:
    """Prose is split only at line breaks, since it has commas of its own."""
    if name in (*_TOOL_LISTS, *_CALL_LISTS, "judge"):
        verb = "watch" if name == "watch" else "check"
        every = ' For every tool, write ["*"].' * (name in ("exclude", "not_called"))
        _refuse_switch(name, value, f"Give it a list of what it is to {verb}.{every}")
    if isinstance(value, int | float) and not isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str):
        if isinstance(value, list) and (None in value or "" in value):
            raise BadKey(
                name,
                f"an item of {name} is empty. Remove it, or put it in quotes if it starts with #.",
            )
        if name in _TEXT_LISTS and isinstance(value, list):
            texts = [str(each) if type(each) in (int, float) else each for each in value]
            # YAML ends a `>` or `|` block with a line break, which its writer did not mean.
            return [each.rstrip("\n") or each if type(each) is str else each for each in texts]
        if name in _TOOL_LISTS and isinstance(value, list):
            return [each.strip() if isinstance(each, str) else each for each in value]
        return value
    text = value.strip()
    if name in _TEXT_LISTS:
        if re.fullmatch(r"""\[\s*["'].*["']\s*\]""", text, re.S):
            return _listed(name, _structured(name, text))
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        if name == "judge" and not _are_criteria(lines):
            return ["\n".join(lines)]
        if name == "output_excludes":
            return [*map(_forbidden_text, lines)]
        if name == "run" and (joined := next(filter(_SHAPES_NEXT_LINE.search, lines[:-1]), None)):
            raise BadKey(
                name,
                f"each line of `run` has its own shell, so {joined!r:.60} would not reach the "
                "next. Join the lines with &&, or run a script.",
            )
        return lines
    if text.startswith("["):
        return _listed(name, _structured(name, text))
    return [each.strip() for each in re.split(r"[,;|\n→]|-?>", text) if each.strip()] or [text]


def _refuse_switch(name: str, value: Any, cure: str) -> None:
    """A guard against a tool called "true" would always pass."""
    if str(value).strip().lower() in _EVERY:
        raise BadKey(name, f"{name} is no switch, and would take {value!r} as written. {cure}")


def _are_criteria(lines: list[str]) -> bool:
    """Half a sentence may mean its opposite, while several criteria can be judged as one."""
    is_sentence = (
        not line[0].islower() and line.endswith((".", "?", "!", "\u3002")) for line in lines
    )
    return all(map(_BULLET.match, lines)) or all(is_sentence)


def _forbidden_text(line: str) -> str:
    """A list that was taken for one text would never be found, and so would always pass."""
    text = line[bullet.end() :] if (bullet := _BULLET.match(line)) else line
    if _LIST_IN_A_LINE.search(text):
        raise BadKey(
            "output_excludes",
            f"output_excludes has {text!r:.80}, which may be one text or a list. Write a list "
            'with each text in quotes, such as ["full refund", "Sorry, no"].',
        )
    return text


def _structured(name: str, value: Any) -> Any:
    """A cell holds JSON or YAML, with or without the outer braces."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    is_bare_pairs = name == "max_calls" and not text.startswith("{") and "\n" not in text
    try:
        return jsonable(yaml_value(f"{{{text}}}" if is_bare_pairs else text, name))
    except BadLine as error:
        wanted = _WANTED.get(name, "a mapping")
        raise BadKey(name, f"{name} must be JSON or YAML, {wanted}; {error.cause}") from error


def _switch(value: Any) -> Any:
    word = str(value).strip().lower()
    return True if word in _YES else False if word in (*_NO, *_NOTHING) else value


def _number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip().removeprefix("$")
    # A decimal comma, unless it could be one of thousands, as in 5,000.
    if re.fullmatch(r"(0,\d+|\d+,\d\d?)\s*%?", text):
        text = text.replace(",", ".")
    if found := re.fullmatch(r"(\d{1,3}(?:\.\d+)?)\s*%", text):
        return float(found[1]) / 100
    return f"0{text}" if text.startswith(".") else text
