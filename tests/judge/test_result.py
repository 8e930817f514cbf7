import pytest

from kensa.pytest import JudgeResult


def test_require_without_its_brackets_is_no_pass():
    with pytest.raises(ValueError, match="require was never called"):
        assert JudgeResult(passed=False).require
