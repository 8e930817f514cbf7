"""Says how far a failed trial got in its test, in terms that outlast comments and layout."""

import ast
import inspect
import traceback
from collections.abc import Iterator

import pytest

from kensa.evals.checks import CheckFailed
from kensa.pytest_hooks.case_digests import definition_of
from kensa.records.trial import FailedAt, FailedCheck
from kensa.trial.outcome import Outcome


def failed_at(item: pytest.Item, outcome: Outcome, check: FailedCheck | None) -> FailedAt:
    place = _place(item, outcome.error) if outcome.error else ()
    if not (outcome.is_proven or (check and check.check == "output_excludes")):
        return FailedAt(place=place)
    if not check:
        return FailedAt(place=place, broke="limit")
    return FailedAt(place=place, broke=check.check, tools=tuple(sorted(check.tools)))


def _place(item: pytest.Item, error: BaseException) -> tuple[int, ...]:
    if not isinstance(item, pytest.Function):
        return ()
    function = inspect.unwrap(item.function)
    if not (test := definition_of(function)):
        return ()
    body = [*_in_order(test.body[1:] if ast.get_docstring(test) else test.body)]
    if isinstance(error, CheckFailed):  # A row's checks follow the test's body.
        return (len(body) + 1, error.number) if error.number else ()
    frames = traceback.walk_tb(error.__traceback__)
    line = next((line for frame, line in frames if frame.f_code is function.__code__), 0)
    # The definition's lines are counted from its own start, and not from the file's.
    line += (
        test.decorator_list[0] if test.decorator_list else test
    ).lineno - function.__code__.co_firstlineno
    spans = enumerate(((each.lineno, each.end_lineno or each.lineno) for each in body), 1)
    return next(((number,) for number, (first, last) in spans if first <= line <= last), ())


def _in_order(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """A loop counts as one statement, since a later line of it may run before an earlier one."""
    for each in body:
        yield from _in_order(each.body) if isinstance(each, ast.With | ast.AsyncWith) else [each]
