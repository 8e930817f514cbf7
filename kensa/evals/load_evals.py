"""Turns the rows of a file into cases that carry their own checks. No key goes unread."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from kensa.core.errors import UsageError
from kensa.evals.case import KensaCase
from kensa.evals.checks import check_faults, mock_faults, set_checks
from kensa.evals.declared import Declared, outages_of
from kensa.evals.load_cases import cases_of, load_with, with_defaults
from kensa.evals.row_values import (
    CHECKS,
    NUMBERS,
    SETTINGS,
    BadKey,
    is_blank_cell,
    read_row,
    shaped,
    unknown_key,
)
from kensa.evals.skill_evals import is_skills_file, skill_rows
from kensa.records.case_file import EvalRow
from kensa.tables.columns import Row, loosely
from kensa.tables.reading import read_rows, read_text

_OF_A_CASE = ("id", "input", "messages", "tags")
_TYPED = (".yaml", ".yml", ".json", ".jsonl", ".ndjson")


def load_evals(path: str | os.PathLike[str], *, fields: Iterable[str] = ()) -> list[KensaCase]:
    """Cases with checks, mocks and users, from the formats of `load_cases` or a skill's evals.json.

    The checks apply when the test's body ends. `fields` names the keys that are the test's own.
    """
    __tracebackhide__ = True
    own = [fields] if isinstance(fields, str) else list(fields)
    return load_with(lambda file: _evals_in(file, own), path, sys._getframe(1))


def _evals_in(file: Path, own: list[str]) -> list[KensaCase]:
    shown = os.path.relpath(file).replace(os.sep, "/")
    spelling = {loosely(name): name for name in own}
    # A user's own `order` or `user` column is theirs, and is then no check or setting.
    ours = [name for name in (*SETTINGS, *CHECKS) if name not in spelling]
    rows = (
        skill_rows(file, ["tags", *ours, *own])
        if is_skills_file(file)
        else read_rows(
            file,
            [*_OF_A_CASE, *ours],
            nested_text=ours,
            beside_rows=["$schema", *own],
            numbers=[name for name in NUMBERS if name in ours],
        )
    )
    may_be_blank = _columns_that_may_be_blank(file, rows)

    def split(row: Row, fields: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The fields of the case, and the row's settings."""
        named = {spelling.get(loosely(name), name): value for name, value in fields.items()}
        known = [*_OF_A_CASE, *ours, *own]
        try:
            if (key := next((name for name in named if name not in known), None)) is not None:
                other = next((name for name in named if name in known), None)
                if other and "id" not in named and any(map(_are_rows, named.values())):
                    raise BadKey(
                        other,
                        f"{other!r} stands beside the list of rows, and would apply to none of "
                        "them. Put it in each row, or under `defaults:`.",
                    )
                cure = f" If it is your own, name it: load_evals(..., fields={[*own, key]!r})."
                raise unknown_key(key, known, "a row", cure)
            given = {name: named.pop(name) for name in ours if name in named}
            blank = {n for n in given.keys() & may_be_blank if is_blank_cell(n, given[n])}
            return named, shaped({n: value for n, value in given.items() if n not in blank})
        except BadKey as error:
            raise _placed(error, file, row) from error

    plain, settings = [], []
    for row in rows:
        shared, default_settings = split(Row(1, {}), row.defaults)
        named, own_settings = split(row, row.fields)
        plain.append(with_defaults(Row(row.line, named, shared)))
        settings.append((own_settings, default_settings))
    cases = cases_of(plain, shown, "id", None)
    declared = []
    for case, row, given in zip(cases, rows, settings, strict=True):
        try:
            read = read_row(case.id, *given)
            for key, faults in (
                ("checks", check_faults(read.checks)),
                ("mocks", mock_faults(read.mocks)),
            ):
                if fault := next(faults, None):
                    raise BadKey(key, fault)
        except BadKey as error:
            raise _placed(error, file, row) from error
        whole = {**case.row, **_as_written(read), **case.row}
        declared.append(KensaCase(whole, Declared(read, shown, row.line, outages_of(given[0]))))
    return declared


def _are_rows(value: Any) -> bool:
    return isinstance(value, list) and any(type(each) is dict and "id" in each for each in value)


def _columns_that_may_be_blank(file: Path, rows: list[Row]) -> set[str]:
    """Any of a sheet. In JSON exported from one, a row has null where another is filled."""
    suffix = file.suffix.lower()
    if suffix not in _TYPED:
        return {name for row in rows for name in row.fields}
    if suffix in (".yaml", ".yml"):
        return set()
    pairs = [(name, value) for row in rows for name, value in row.fields.items()]
    return {name for name, value in pairs if value} & {n for n, v in pairs if v in (None, "")}


def _as_written(row: EvalRow) -> dict[str, Any]:
    """For `case.row`, and so for the case's digest, which a new kind of check must not change."""
    written: dict[str, Any] = msgspec.to_builtins(row)
    written["checks"] = set_checks(row.checks)
    return written


def _placed(error: BadKey, file: Path, row: Row) -> UsageError:
    """At the key's own line, where the format has a line for it."""
    place = f"line {row.line}"
    if file.suffix.lower() in (".yaml", ".yml", ".json"):
        written = re.compile(rf"""(?<![\w-]){re.escape(error.key)}["']?\s*:""")
        below = enumerate(read_text(file).split("\n")[row.line - 1 :], row.line)
        line = next((number for number, text in below if written.search(text)), row.line)
        if line != row.line:
            within = f"the row of line {row.line}" if row.fields else "the defaults"
            place = f"line {line}, in {within}"
    return UsageError(f"{os.path.relpath(file)}, {place}: {error}")
