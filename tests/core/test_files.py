import datetime
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import schemas
from kensa.core.errors import UsageError
from kensa.core.files import encode, read_lines
from kensa.core.jsonable import jsonable
from kensa.core.secrets import remember, scrub_value
from kensa.core.text import clip
from kensa.records.events import EVENTS_SCHEMA, RunEvent

_LEAVES = st.none() | st.floats() | st.integers() | st.binary() | st.dates()
_ANY_TEXT = st.text(st.characters(exclude_categories=()))
_VALUES = st.recursive(
    _LEAVES | _ANY_TEXT, lambda inner: st.lists(inner) | st.dictionaries(_ANY_TEXT, inner)
)


@given(_VALUES)
@example({"APIKEY": b""})
def test_any_value_becomes_one_line_of_strict_json(value):
    line = encode(jsonable(value))
    assert b"\n" not in line
    assert json.loads(line, parse_constant=pytest.fail) == scrub_value(jsonable(value))


def test_awkward_values_are_described_and_not_consumed():
    class Sulky:
        def __str__(self):
            raise RuntimeError

    loop, numbers = [], iter([1])
    loop.append(loop)
    converted = jsonable([loop, Sulky(), datetime.date(2026, 1, 2), numbers])
    assert converted[:3] == [["[nested too deeply]"], "<Sulky>", "2026-01-02"]
    assert list(numbers) == [1]


@pytest.mark.parametrize(
    "value",
    [
        "line\nsk-proj-S3CRETS3CRETS3CRET",
        "Authorization: Bearer abcS3CRETabcdefgh",
        "postgres://app:S3CRET@db/shop",
        {"headers": {"X-Api-Key": "S3CRET"}},
        'known "S3CRET" value',
    ],
)
def test_secrets_are_masked_wherever_they_stand(value):
    remember('known "S3CRET" value')
    assert b"S3CRET" not in encode({"note": value})


def test_honest_text_is_left_alone():
    value = {"max_tokens": 5, "key": "value", "text": "task-oriented-dialogue, the Bearer of news"}
    assert json.loads(encode(value)) == value


def test_a_cut_never_leaves_half_a_key():
    assert "sk-0123" not in clip("x" * 40 + " sk-0123456789ABCDEFGH " + "x" * 1000, 100)


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "log").write_text('{"schema": "kensa.events/2"}\n')
    with pytest.raises(UsageError, match=r"kensa.events/2.*Upgrade"):
        list(read_lines(tmp_path / "log", RunEvent, EVENTS_SCHEMA))


def read_schema(text):
    """The order of alternatives means nothing, and differs between releases of msgspec."""

    def ordered(node):
        return node | {"anyOf": sorted(node["anyOf"], key=str)} if "anyOf" in node else node

    return json.loads(text, object_hook=ordered)


@pytest.mark.parametrize("name", schemas.FORMATS)
def test_shipped_schemas_match_the_records(name):
    shipped = read_schema((schemas.FOLDER / f"{name}.schema.json").read_text())
    assert shipped == read_schema(schemas.generate(name)), "Run tests/support/schemas.py"
