"""Private values become placeholders, and nothing else changes."""

import contextlib
import json
from pathlib import Path

import pytest

from kensa.importing.redaction import Redactor
from kensa.importing.spool import Spool
from kensa.traces.imported import stored_traces
from made_spans import otlp, otlp_span

KEY = "sk-proj-" + "A1b2" * 8
PRIVATE = {
    "email": [
        *("ada@example.com", "Ada.O'Neil+x@mail.example.co.uk", "ada%40example.com"),
        "zoë@bücher.example",
    ],
    "phone": [
        *("+1 415 555 0132", "+14155550132", "(415) 555-0132", "415-555-0132", "415.555.0132"),
        *("1-800-555-0199", "+44 (0)20 7946 0958", "020 7946 0958", "07700 900123"),
        *("06 12 34 56 78", "+49 30 901820", "0044 20 7946 0958", "+1 (415) 555-0132"),
    ],
    "card": [
        *("4111111111111111", "4111 1111 1111 1111", "5555-5555-5555-4444", "3782 822463 10005"),
    ],
    "iban": [
        *("DE89370400440532013000", "GB82 WEST 1234 5698 7654 32", "nl91 abna 0417 1643 00"),
        *("NO9386011117947", "MT84 MALT 0110 0001 2345 MTLC AST0 01S"),
    ],
    "secret": [KEY, "AKIA" + "Q7" * 8, "ghp_" + "aB3" * 12],
}


@pytest.fixture
def redactor():
    with contextlib.closing(Spool()) as spool:
        yield Redactor([r"ACME-\d+", "x*"], spool.number_for)


@pytest.mark.parametrize(("kind", "value"), [(k, v) for k in PRIVATE for v in PRIVATE[k]])
def test_each_kind_wherever_it_stands(kind, value, redactor):
    for frame in ("{}", "It is {} and more words.", "({}).", '"a": "{}"', "a,{},b", "See:\n{}\n"):
        assert redactor.text(frame.format(value)) == frame.format(f"[{kind}-1]")


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("a@b.io, c@d.io, A@B.IO", "[email-1], [email-2], [email-1]"),
        ("+1 415 555 0132 or 415-555-0132", "[phone-1] or [phone-1]"),
        ("415-555-0132 415-555-0133", "[phone-1] [phone-2]"),
        ("My phone number is 4155550132.", "My phone number is [phone-1]."),
        ("4111 1111 1111 1111 12/26", "[card-1] 12/26"),
        ("4111 1111 1111 1111 123", "[card-1] 123"),
        ("2026 4111 1111 1111 1111", "2026 [card-1]"),
        ("BE68 5390 0754 7034 to NO9386011117947", "[iban-1] to [iban-2]"),
        (r"Hi\nada@example.com\n4111111111111111", r"Hi\n[email-1]\n[card-1]"),
        ("?token=abc123def&page=2", "?token=[secret-1]&page=2"),
        ('{"password": "hunter22"', '{"password": "[secret-1]"'),
        ("ACME-1, ACME-2, ACME-1", "[redacted-1], [redacted-2], [redacted-1]"),
        ("请联系13800138000或+8613800138000。", "请联系13800138000或[phone-1]。"),
    ],
)
def test_one_placeholder_for_each_value(text, redacted, redactor):
    assert redactor.text(text) == redacted


@pytest.mark.parametrize(
    "text",
    [
        *("2026-03-31 09:15:00", "01-02-2026 10:30", "11:24:39.926237192 +0100", "1790000000123"),
        *("order 1234567890", "4111111111111112", "0.4111111111111111", "$1,234,567.89"),
        *("192.168.100.200", "v1.22.333", "pkg@1.2.3", "+37.7749295", "tokens: 1234567"),
        *("550e8400-e29b-41d4-a716-446655440000", "DE89370400440532013001", "call on 2026-03-31"),
    ],
)
def test_honest_text_is_left_alone(text, redactor):
    assert redactor.text(text) == text


def test_names_of_fields_and_numbers(redactor):
    value = {"a@b.io": [4111111111111111, 7], "phone": 4155550132, "api_key": "abc", "ok": True}
    assert redactor.value(value) == {
        "[email-1]": ["[card-1]", 7],
        "phone": "[phone-1]",
        "api_key": "[secret-1]",
        "ok": True,
    }


def test_nothing_private_reaches_a_file(bring_in):
    values = [values[0] for values in PRIVATE.values()] + ["ACME-77"]
    text = "; ".join(values)
    failed = {"code": 2, "message": text}
    export = otlp(otlp_span(1, text=text, name=text, status=failed, traceId=values[0]))
    outcome = bring_in(export, redact=[r"ACME-\d+"])
    assert outcome.redacted == dict.fromkeys([*PRIVATE, "redacted"], 1)
    written = json.dumps([path.read_text() for path in Path(".kensa").rglob("*.*")])
    assert [value for value in values if value in written] == []
    [trace] = stored_traces()
    assert trace.input == "[email-1]; [phone-1]; [card-1]; [iban-1]; [secret-1]; [redacted-1]"
    assert bring_in(export).already_stored == 1
