import pytest

from kensa.core.errors import UsageError
from kensa.results.selection import select_cases
from made_runs import case, run

CASES = run(
    case("refund", "p"),
    case("refund_late", "p", tags=["slow"]),
    case("not (yet", "p", test="test_other.py::test_chat", params="gpt"),
).cases


@pytest.mark.parametrize(
    ("expression", "ids"),
    [
        ("refund", ["refund"]),
        ("REFUND", ["refund", "refund_late"]),
        ("not (yet", ["not (yet"]),
        ("test_shop[refund]", ["refund"]),
        ("ref and not slow", ["refund"]),
        ("gpt or ref and late", ["refund_late", "not (yet"]),
        ("not (late or chat)", ["refund"]),
        ("absent", []),
    ],
)
def test_selection(expression, ids):
    assert [each.id for each in select_cases(CASES, expression)] == ids


@pytest.mark.parametrize("expression", ["a b", "a and", "(a", "a)", "or", "(" * 5000])
def test_a_wrong_expression(expression):
    with pytest.raises(UsageError, match="-k"):
        select_cases(CASES, expression)
