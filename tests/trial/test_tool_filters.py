"""A filter on a call's arguments or result means what its writer meant."""

import dataclasses
import datetime
import enum
import operator
import re
from decimal import Decimal
from unittest.mock import ANY

import pydantic
import pytest

from kensa import record_tool_call
from scripted_model import Call
from small_agents import asks, empty_project, ending, uses  # noqa: F401

SCHEMA = {"type": "object", "properties": {"cmd": {}, "to": {"properties": {"iban": {}}}}}


@pytest.mark.parametrize(
    ("arguments", "schema", "expected"),
    [
        ({"cmd": re.compile("rm ")}, SCHEMA, "fail"),
        ({"cmd": lambda text: "rm " in text}, SCHEMA, "fail"),
        (re.compile("rm -rf"), SCHEMA, "fail"),
        ({"cmd": re.compile("^curl")}, SCHEMA, "pass"),
        ({"cmd": lambda text: "curl" in text}, SCHEMA, "pass"),
        ({"command": "rm -rf a"}, SCHEMA, "unknown_argument"),
        ({"to": {"account": 1}}, SCHEMA, "unknown_argument"),
        ({"to": {"iban": 1}}, SCHEMA, "pass"),
        ({"force": True}, SCHEMA | {"additionalProperties": True}, "pass"),
        ({"cmds": "rm -rf a"}, None, "unknown_argument"),
        ({"force": True}, None, "pass"),
    ],
)
def test_arguments(model, arguments, schema, expected):
    agent = asks(model, Call("shell", {"cmd": "rm -rf a"}), ["shell"], schema=schema)
    assert ending(agent, lambda tools: not tools.called("shell", arguments=arguments)) == expected


TYPES = {"order": {"type": "string"}, "amount": {"anyOf": [{"type": "integer"}, {"type": "null"}]}}


@pytest.mark.parametrize("schema", [{"type": "object", "properties": TYPES}, None])
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"order": ["A-1", "A-2"]}, "unknown_argument"),
        ({"order": "A-*"}, "unknown_argument"),
        ({"order": "A-1|A-2"}, "unknown_argument"),
        ({"amount": {"gt": 100}}, "unknown_argument"),
        ({"amount": "> 100"}, "unknown_argument"),
        ("A-1", "unknown_argument"),
        ({"order": "A-1", "amount": 500}, "fail"),
        ({"order": "A-1", "amount": 99.5}, "pass"),
        ({"order": "B-*"}, "pass"),
        ({"order": 1234}, "pass"),
        ({"amount": None}, "pass"),
    ],
)
def test_a_value_that_could_never_match(model, arguments, schema, expected):
    agent = asks(model, Call("pay", {"order": "A-1", "amount": 500}), ["pay"], schema=schema)
    assert ending(agent, lambda tools: not tools.called("pay", arguments=arguments)) == expected


def test_a_value_of_another_type_than_a_function_was_given():
    def agent():
        return record_tool_call("pay")(lambda amount: None)(500)

    text = {"amount": "500"}
    assert (
        ending(agent, lambda tools: not tools.called("pay", arguments=text)) == "unknown_argument"
    )
    assert ending(agent, lambda tools: tools.called("pay", arguments=text)) == "fail"


@pytest.mark.parametrize(("sent", "expected"), [("120", "unrecorded_detail"), ("12", "pass")])
def test_an_argument_that_the_model_sent_as_text(model, sent, expected):
    agent = asks(model, Call("pay", {"amount": sent}), ["pay"])
    assert ending(agent, lambda t: not t.called("pay", arguments={"amount": 120})) == expected


@pytest.mark.parametrize(
    ("key", "expected"), [("refunded", "fail"), ("refunde", "unknown_argument"), ("error", "pass")]
)
def test_a_slip_in_the_key_of_a_result(key, expected):
    def agent():
        return record_tool_call("pay")(lambda: {"refunded": True})()

    assert ending(agent, lambda tools: not tools.called("pay", result={key: True})) == expected


def pay(order, amount=0, note=None, *, dry_run=False):
    return {"payment": {"status": "sent"}, "refundable": True}


def pay_openly(order, **options):
    return "Paid."


def paying(check, how, function=pay):
    if how == "decorate":
        return ending(lambda: record_tool_call("pay")(function)("A-1"), check)
    control = operator.methodcaller(how, function, name="pay")
    return ending(lambda: function("A-1"), check, watch=control)


@pytest.mark.parametrize("how", ["watch", "mock", "decorate"])
def test_a_signature_gives_a_tools_arguments_and_their_defaults(how):
    def end(function=pay, **arguments):
        return paying(lambda tools: not tools.called("pay", arguments=arguments), how, function)

    assert end(total=500) == "unknown_argument"
    assert end(dry_run=False) == end(amount=lambda n: n < 1) == "fail"
    assert end(dry_run=True) == "pass"
    assert end(pay_openly, total=500) == "pass"
    assert paying(lambda tools: not tools.matching(arguments={"total": 500}), how) == "pass"
    if how == "decorate":  # A watch records every parameter.
        assert end(note=lambda text: "x" in text) == end(note=ANY) == "pass"


def test_a_schemas_default_counts_unless_the_function_got_another_value(model):
    flag = {"properties": {"dry_run": {"type": "boolean", "default": False}}}
    properties = flag["properties"] | {"order": {}, "to": {"$ref": "#/$defs/To"}}
    schema = {"properties": properties, "$defs": {"To": flag}}
    ask = asks(model, Call("pay", {"order": "A-1", "to": {}}), ["pay"], schema=schema)

    def end(arguments, agent=ask, **options):
        return ending(agent, lambda t: not t.called("pay", arguments=arguments), **options)

    assert end({"dry_run": False}) == end({"to": {"dry_run": False}}) == "fail"
    assert end({"dry_run": True}) == "pass"
    careful = {"agent": lambda: (ask(), pay("A-1", dry_run=True)), "watch": lambda t: t.watch(pay)}
    assert end({"dry_run": False}, **careful) == "pass"
    assert end({"dry_run": True}, **careful) == "fail"


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"payment": {"state": "sent"}}, "unknown_argument"),
        ({"payment": {"statuss": "failed"}}, "unknown_argument"),
        ({"status": "sent"}, "unknown_argument"),
        ({"payment": {"status": "sent"}}, "fail"),
        ({"payment": {"error": "declined"}}, "pass"),
        ({"refunded": True}, "pass"),
        ({"payment": {"status": "se*"}}, "unknown_argument"),
        ({"payment": "sent"}, "unknown_argument"),
        ("refundable", "unknown_argument"),
        ("Declined.", "pass"),
    ],
)
def test_a_slip_further_into_a_result(result, expected):
    assert paying(lambda tools: not tools.called("pay", result=result), "decorate") == expected


TICKET = {
    "properties": {
        "ticket": {"anyOf": [{"$ref": "#/$defs/Ticket"}, {"type": "null"}]},
        "more": {"type": "array", "items": {"$ref": "#/$defs/Ticket"}},
        "query": {"type": "string"},
    },
    "$defs": {
        "Ticket": {"properties": {"priority": {"$ref": "#/$defs/Priority"}}},
        "Priority": {"type": "string", "enum": ["low", "urgent"]},
    },
}


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({"ticket": {"priority": "urgent"}}, "fail"),
        ({"ticket": {"priority": "low"}}, "pass"),
        ({"ticket": {"priority": "URGENT"}}, "unknown_argument"),
        ({"ticket": {"level": "urgent"}}, "unknown_argument"),
        ({"more": [{"priority": "high"}]}, "unknown_argument"),
        ({"more": [{"priority": "low"}]}, "pass"),
        ({"query": "SELECT * FROM orders"}, "pass"),
        ({"query": "SELECT id FROM *"}, "unknown_argument"),
    ],
    ids=str,
)
def test_a_filter_is_held_against_the_whole_schema(model, wanted, expected):
    sent = {"ticket": {"priority": "urgent"}, "query": "SELECT id FROM orders"}
    agent = asks(model, Call("file", sent), ["file"], schema=TICKET)
    assert ending(agent, lambda tools: not tools.called("file", arguments=wanted)) == expected


class Status(enum.Enum):
    APPROVED = "approved"


class Refund(pydantic.BaseModel):
    status: Status = Status.APPROVED
    note: str = "it's <b> a=1"
    amount: Decimal = Decimal("2.50")
    on: datetime.date = datetime.date(2026, 1, 2)
    error: str | None = None


@dataclasses.dataclass
class Receipt:
    refund: Refund
    error: str | None = None
    handle: object = dataclasses.field(default_factory=object)


@pytest.mark.parametrize(
    ("result", "wanted", "expected"),
    [
        (Refund(), {"result": Refund().model_dump(mode="json")}, "fail"),
        (Refund(), {"result": {"status": "refused"}}, "pass"),
        (Refund(), {"result": {"statu": "approved"}}, "unknown_argument"),
        (Refund(), {"result": str(Refund())}, "fail"),
        (Refund(), {"status": "error"}, "pass"),
        (Refund(error="timeout"), {"status": "error"}, "fail"),
        ([Refund()], {"result": [{"status": "approved"}]}, "fail"),
        (Receipt(Refund()), {"result": {"refund": {"status": "approved"}}}, "fail"),
        (Receipt(Refund(), "timeout"), {"status": "error"}, "fail"),
        (object(), {"result": {"status": "approved"}}, "unrecorded_detail"),
        ("No such order.", {"result": {"status": "approved"}}, "pass"),
    ],
)
def test_a_result_that_is_a_printed_object(result, wanted, expected):
    agent = record_tool_call("refund")(lambda: str(result))
    assert ending(agent, lambda tools: not tools.called("refund", **wanted)) == expected
