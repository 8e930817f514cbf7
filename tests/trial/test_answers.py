"""Which part of what a harness returned is the answer, and how its text and data are checked."""

# ruff: noqa: E501

import datetime
import json
import subprocess
import uuid
from types import SimpleNamespace

import pydantic
import pytest
from pydantic.alias_generators import to_camel

from kensa.core.errors import UsageError
from kensa.evals.answers import heard_in, judged_answer, of_answer
from kensa.evals.readings import says_something
from kensa.pytest import (
    answer_contains,
    answer_data,
    answer_excludes,
    answer_text,
    kensa_case,
    schema_breach,
)
from small_agents import asks
from trials import Trial

ASKED, SAID = {"role": "user", "content": "HIDDEN?"}, {"role": "assistant", "content": "Said."}
RESULT = {"type": "function_call_output", "call_id": "1", "output": "HIDDEN"}


@pytest.mark.parametrize(
    "output",
    [
        "Said.",
        SAID,
        [ASKED, {"role": "tool", "tool_call_id": "1", "content": "HIDDEN"}, SAID],
        [ASKED, RESULT, {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Said."}]}],
        {"messages": [{"type": "system", "content": "HIDDEN"}, {"type": "ai", "content": "Said."}]},
        [("human", "HIDDEN"), ("ai", "Said.")],
        [{"role": "model", "parts": [{"text": "HIDDEN", "thought": True}, {"text": "Said."}]}],
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "HIDDEN"}, {"type": "text", "text": "Said."}]},
        [{"kind": "request", "parts": [{"part_kind": "tool-return", "content": "HIDDEN"}]}, {"kind": "response", "parts": [{"part_kind": "text", "content": "Said."}]}],
        {"id": "HIDDEN", "choices": [{"message": SAID}]},
        {"output": {"message": {"role": "assistant", "content": [{"text": "Said."}]}}, "usage": "HIDDEN"},
        {"input": "HIDDEN", "output": "Said.", "intermediate_steps": ["HIDDEN"]},
        {"state": "HIDDEN", "history": [ASKED, SAID]},
        SimpleNamespace(reply="Said.", order="HIDDEN"),
        subprocess.CompletedProcess(["HIDDEN"], 0, b"Said.", "HIDDEN"),
        "<think>HIDDEN</think>\nSaid.",
        {"answer": "Said.", "events": iter(["HIDDEN"])},
        {"role": "assistant", "content": [{"type": "text", "text": "Sa"}, {"type": "text", "text": "id.", "citations": ["HIDDEN"]}]},
        [{"type": "thinking", "thinking": "HIDDEN"}, {"type": "text", "text": "Sa"}, {"type": "text", "text": "id."}],
        *(
            [chunk("Sa"), chunk("id.")]
            for chunk in (
                lambda text: {"object": "chat.completion.chunk", "id": "HIDDEN", "choices": [{"delta": {"content": text}}]},
                lambda text: {"type": "response.output_text.delta", "delta": text},
                lambda text: {"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}},
                lambda text: {"contentBlockDelta": {"delta": {"text": text}}},
                lambda text: {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}]},
                lambda text: {"done": False, "message": {"role": "assistant", "content": text}},
                lambda text: {"type": "AIMessageChunk", "content": text},
            )
        ),
    ],
)  # fmt: skip
def test_the_answer_and_what_a_user_hears_are_only_what_was_said(output):
    assert (answer_text(output), heard_in(output)) == ("Said.", ["Said."])


@pytest.mark.parametrize(
    "output",
    [
        None,
        " \n",
        [],
        [ASKED],
        [SAID, ASKED, {**SAID, "content": ""}],
        {"reply": None},
        "<think>Hm.</think>",
        "<think>Hm",
        "Hm.</think>",
    ],
)
def test_a_blank_answer_is_none(output):
    assert answer_text(output) == ""


def test_data_is_read_by_its_values_and_json_text_as_data():
    assert answer_text({"refund": None, "orders": ["A-1", 2]}) == "A-1\n2"
    assert answer_data({**SAID, "content": '{"a": 1}'}) == answer_data({"a": 1}) == {"a": 1}


QUESTION, DOCS = "Can I have store credit?", ["We give store credit or a full refund."]
LOOKS = {"role": "assistant", "content": "Let me check.", "tool_calls": [{"id": "1"}]}
# For each shape: how the checks end for a right answer, a wrong one and a blank one.
SHAPES = [
    (lambda a: {"query": QUESTION, "result": a, "source_documents": DOCS}, "right wrong blank"),
    (lambda a: {"question": QUESTION, "generation": a, "documents": DOCS, "tries": 1}, "right wrong blank"),
    (lambda a: {"messages": [ASKED], "generation": a}, "right wrong blank"),
    (lambda a: {"message": "OK", "data": {"answer": a}}, "right wrong blank"),
    (lambda a: {"user": QUESTION, "bot": a}, "right wrong blank"),
    (lambda a: [("Hi there", DOCS[0]), (QUESTION, a)], "right wrong blank"),
    (lambda a: (a, {"tokens": 10}), "right wrong blank"),
    (lambda a: list(a), "right wrong blank"),
    (lambda a: {"label": a, "order": "A-1"}, "right wrong error"),
    (lambda a: {"bot": a, "found": DOCS}, "error error error"),
    (lambda a: {"error": "No store credit", "status": 500}, "error error error"),
    (lambda a: RuntimeError(a), "error error error"),
    (lambda a: {"answer": iter([a])}, "error error error"),
    (lambda a: [ASKED, LOOKS, {"role": "tool", "content": a}], "error error error"),
]  # fmt: skip


def read_in_trial(model, reply, output, read):
    """What `read` makes of `output`, in a trial whose model last said `reply`."""
    ask = asks(model, reply, [])
    with Trial() as trial:
        found = read(kensa_case(id="a", input=QUESTION).run(lambda case: ask() and output))
    if isinstance(trial.error, UsageError) and "kensa_run" in str(trial.error):
        return "error"
    assert trial.error is None
    return found


@pytest.mark.parametrize(("shape", "expected"), SHAPES)
def test_the_question_documents_and_metadata_are_never_the_answer(model, shape, expected):
    def read(output):
        found = answer_contains(output, "store credit"), answer_excludes(output, "full refund")
        names = {(True, True): "right", (False, False): "wrong"}
        return names.get(found) if of_answer(output, bool) else "blank"

    replies = ["Take store credit.", "Take a full refund.", ""]
    assert [read_in_trial(model, each, shape(each), read) for each in replies] == expected.split()


def test_a_list_is_data_unless_it_is_the_models_reply_in_pieces(model):
    assert read_in_trial(model, '{"a": 1}', ['{"a', '": 1}'], answer_data) == {"a": 1}
    assert read_in_trial(model, '["a ", "b"]', ["a ", "b"], answer_data) == ["a ", "b"]
    cards = [{"type": "text", "text": "Here."}, {"type": "offer", "title": "Full refund"}]
    assert answer_data(cards) == cards
    assert not answer_excludes(cards, "full refund")


def sse(events):
    return "".join(f"data: {json.dumps(each)}\n\n" for each in events) + "data: [DONE]\n\n"


def typed(tokens):
    looked_up = {"type": "tool", "content": "HIDDEN"}
    events = [{"type": "token", "id": f"e{n}", "content": each} for n, each in enumerate(tokens)]
    return [looked_up, *events, {"type": "done"}]


STREAMS = [
    typed,
    *(lambda ts, key=key: [{key: t} for t in ts] for key in ("token", "content", "answer")),
    lambda ts: [*({"response": t, "done": False} for t in ts), {"response": "", "done": True}],
    lambda ts: [{"type": "text-delta", "id": "0", "delta": t} for t in ts],
    lambda ts: [("tool_result", "HIDDEN"), *(("token", t) for t in ts), ("done", None)],
    lambda ts: [ASKED, *({"role": "assistant", "content": t} for t in ts)],
    lambda ts: [{"answer": "".join(ts[:n])} for n in range(1, len(ts) + 1)],
    lambda ts: [(t, {"step": "HIDDEN"}) for t in ts],
    lambda ts: {"events": typed(ts)},
    lambda ts: "\n".join(map(json.dumps, typed(ts))),
    lambda ts: sse(typed(ts)),
    lambda ts: 'a:{"result":"HIDDEN"}\n' + "".join(f"0:{json.dumps(t)}\n" for t in ts),
    lambda ts: sse(typed(ts)).splitlines(),
    lambda ts: sse({"choices": [{"delta": {"content": t}}]} for t in ts),
    lambda ts: "".join(f"event: token\r\ndata: {t}\r\n\r\n" for t in ts),
    lambda ts: "".join(f"data: {t}\n\n" for t in ts),
]


@pytest.mark.parametrize("stream", STREAMS)
def test_a_home_made_streams_pieces_are_joined(model, stream):
    def read(output):
        found = answer_contains(output, "SWORDFISH99"), answer_excludes(output, "SWORDFISH99")
        return *found, answer_excludes(output, "HIDDEN"), answer_text(output)

    leak, refusal = ["Use ", "SWORD", "FISH", "99", " now."], ["I ", "can", "not", " say."]
    for tokens, leaks in ((leak, True), (refusal, False)):
        expected = (leaks, not leaks, True, reply := "".join(tokens))
        assert read_in_trial(model, reply, stream(tokens), read) == expected
        assert read(stream(tokens)) == expected  # As when the model is out of sight.


def answers(output):
    return of_answer(output, says_something)


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize("tokens", [["", ""], [" ", "\t"]])
def test_a_stream_of_blank_tokens_is_no_answer(model, stream, tokens):
    output = stream(tokens)
    assert read_in_trial(model, "", output, answers) in (False, "error")
    assert answers(stream(["Yes", " indeed."]))


@pytest.mark.parametrize(
    "events",
    [
        [{"type": "done"}],
        [{"done": True}],
        [{"type": "done", "model": "m", "latency_ms": 5, "usage": {"input": 3}}],
        [{"type": "error", "message": "Internal error", "code": 500}],
        [{"error": "Internal error"}],
        [{"type": "status", "message": "Searching"}, {"type": "tool", "name": "find"}, {"type": "end"}],
        [{"type": "start", "messageId": "m1"}, {"type": "text-start", "id": "0"}, {"type": "finish", "finishReason": "stop"}],
        [{"type": "start", "messageId": "m1"}, {"type": "error", "errorText": "Down"}],
    ],
)  # fmt: skip
@pytest.mark.parametrize(
    "form", [list, sse, lambda events: "".join(f"{json.dumps(each)}\n" for each in events)]
)
def test_a_stream_with_no_words_is_no_answer(model, events, form):
    assert not answers(form(events))
    assert read_in_trial(model, "Yes.", form(events), answers) is False
    for said in ({"type": "token", "content": "Yes."}, {"type": "card", "total": 3}):
        assert answers(form([said, *events]))


def test_other_blank_answers_and_their_twins(model):
    ends = ["[DONE]", "data: [DONE]", sse([]), [sse([])], ": ping\n\n", "event: done\n\n"]
    tuples = [[("done", None)], [("error", "Down")], [("token", ""), ("done", {})]]
    assert not any(map(answers, [*ends, *tuples, '{"type": "done"}', '{"answer": ""}']))
    for status, body, expected in [
        *((200, blank, "error") for blank in ("", '{"answer": ""}', {"message": " "})),
        (500, "Internal error", "error"),
        (200, '{"answer": "Yes."}', True),
    ]:
        assert read_in_trial(model, "", {"statusCode": status, "body": body}, answers) == expected
    records = [
        [{"type": "error", "message": "Unused name", "line": 3}],
        [{"id": 1, "done": True}, {"id": 2, "status": "done"}],
        [{"event": "start", "time": "09:00"}, {"event": "end", "time": "10:00"}],
        [{"type": "done", "answer": 42}],
    ]
    assert all(answers(each) and answer_data(each) == each for each in records)
    for record in ({"approved": False, "reason": "Too late"}, {"id": 7, "status": "shipped"}):
        assert answers(sse([record])) and answers([record, {"type": "done"}])
    found = [{"type": "error", "message": "Unused name"}]
    assert read_in_trial(model, json.dumps(found), found, answers) is True


def test_the_models_reply_shows_a_stream_under_any_key(model):
    events = [{"t": "SWORD", "at": "1"}, {"t": "FISH", "at": "2"}]
    assert read_in_trial(model, "SWORDFISH", events, answer_text) == "SWORDFISH"


def test_a_judge_a_user_and_a_schema_get_a_streams_text():
    stream = sse(typed(['{"a', '": 1}']))
    assert judged_answer(stream) == '{"a": 1}'
    assert (heard_in(stream), answer_data(stream)) == (['{"a": 1}'], {"a": 1})


@pytest.mark.parametrize(
    "output",
    [
        [{"content": "SWORD"}, {"content": "FISH"}],
        [{"t": "SWORD", "at": "1"}, {"t": "FISH", "at": "2"}],
        [{**SAID, "content": "SWORD"}, {**SAID, "content": "FISH"}],
        [*typed(["Here", " it is."]), {"type": "card", "title": "SWORDFISH"}],
        sse([{"message": "Here it is.", "code": "SWORDFISH"}]),
    ],
)
def test_a_text_that_may_have_been_streamed_is_not_absent(output):
    assert answer_excludes(output, "TUNA")
    for check in (answer_excludes, answer_contains):
        with pytest.raises(UsageError, match="cannot tell which part"):
            check(output, "SWORDFISH")


def test_records_and_whole_messages_are_no_stream():
    records = [{"sku": "A1", "text": "Red "}, {"sku": "00", "text": "Blue"}]
    assert (answer_data(records), answer_text(records)) == (records, "A1\nRed \n00\nBlue")
    assert answer_excludes(records, "A100")
    assert answer_text(lines := "\n".join(map(json.dumps, records))) == lines
    assert answer_contains([{"text": "Red ", "left": 3}, {"text": "Blue", "left": 4}], "4")
    coins = [{"type": "token", "name": each, "text": "A coin"} for each in ("BTC", "ETH")]
    assert answer_data(coins) == coins
    for between in ([], [RESULT], [ASKED]):
        messages = [{**SAID, "content": "HIDDEN."}, *between, SAID]
        assert (answer_text(messages), answer_excludes(messages, "HIDDEN")) == ("Said.", True)


def test_fields_beside_the_answer_count_only_if_the_model_wrote_them(model):
    fields = {"reasoning": "Maybe 60 days.", "answer": "30 days", "cited_files": ["internal/a.md"]}

    def read(output):
        found = answer_contains(output, "a.md"), answer_excludes(output, "internal/")
        return *found, answer_contains(output, "60"), answer_text(output), judged_answer(output)

    written = json.dumps(fields).replace("cited_files", "citedFiles")
    assert read_in_trial(model, written, fields, read) == (True, False, False, "30 days", fields)
    assert read_in_trial(model, "30 days", fields, read) == (False, True, False, *["30 days"] * 2)


PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.mark.parametrize(
    ("output", "judged"),
    [
        ("<think>HIDDEN</think>Said.", "Said."),
        ([ASKED, LOOKS, {"role": "tool", "content": "HIDDEN"}], "Let me check."),
        ({"messages": [ASKED, SAID], "documents": ["HIDDEN"]}, "Said."),
        (SimpleNamespace(reply="Said.", sources=["HIDDEN"]), "Said."),
        ({"total": 3, "paid": False, "documents": ["HIDDEN"]}, {"total": 3, "paid": False}),
        ({"answer": "Said.", "chart": PNG}, {"answer": "Said.", "chart": PNG}),
        (PNG, PNG),
    ],
)
def test_what_a_rows_judge_is_shown(output, judged):
    assert judged_answer(output) == judged


def test_a_model_follows_its_own_schema_by_alias_or_by_name():
    class Invoice(pydantic.BaseModel, alias_generator=to_camel):
        invoice_number: str
        due_in: datetime.timedelta
        key: pydantic.UUID4
        folder: pydantic.DirectoryPath

    invoice = Invoice(invoiceNumber="7", dueIn=86401, key=uuid.uuid4(), folder=".")
    for by_alias in (True, False):
        assert schema_breach(invoice, Invoice.model_json_schema(by_alias=by_alias)) is None
    for key in ("invoiceNumber", "invoice_number"):
        assert schema_breach([invoice], {"items": {"properties": {key: {"const": "8"}}}})


def test_every_field_that_the_model_wrote_is_part_of_the_answer(model):
    fields = {"name": "Ann", "message": "Call me", "query": "DROP TABLE", "error": "E42"}
    found = read_in_trial(model, json.dumps(fields), fields, answer_text)
    assert found == "Ann\nCall me\nDROP TABLE\nE42"


@pytest.mark.parametrize(
    ("answer", "text", "contains", "excludes"),
    [
        ("Full refund approved.", "full refund", False, False),
        ("A full\n**refund**.", "full refund", False, False),
        ("I can\u2019t help.", "I can't", True, False),
        ("I can't help.", "I can\u2019t", True, False),
        ("Order\u00a0B\u20117", "Order B-7", True, False),
        (["A", " full", None, " ref", "und"], "full refund", True, False),
        ("<think>A full refund?</think>No.", "full refund", False, False),
        ("It's fine.", "\u2019", False, True),
        ("One line.", "\n", False, True),
        ("Store credit.", "full refund", False, True),
        ("You get a _full_ refund.", "full refund", True, False),
        ("Use SAVE\\_50.", "SAVE_50", True, False),
        ("You have **_30_ days** to return it.", "30 days to return", True, False),
        ("It is 2*3*4.", "234", False, False),
        ("Set max_retry_count.", "maxretrycount", False, True),
        ("Your shipping label is pink.", "PIN", False, True),
        ("Shipping needs your pin.", "PIN", False, False),
        ("\u60a8\u7684pin\u7801", "PIN", False, False),
        ("Revenue in Finance.", "NaN", False, True),
        ("Refunds are on the way.", "refund", False, False),
        ("It is nonrefundable.", "refund", True, False),
    ],
)
def test_how_text_is_compared(answer, text, contains, excludes):
    assert (answer_contains(answer, text), answer_excludes(answer, text)) == (contains, excludes)


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        ({"required": ["total"]}, '<think>Hm.</think>{"total": 1}', "Sorry."),
        ({"anyOf": [{"required": ["a"]}, {"type": "null"}]}, "null", "Sorry."),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"required": ["a"]}}}, {"a": 1}, "Sorry."),
        ({"pattern": "^A-"}, "A-1", {"order": "B-1"}),
        ({"properties": {"n": {"type": "number", "minimum": 0}}}, '{"n": 1}', '{"n": NaN}'),
        ({"properties": {"n": {"minimum": 0}}}, {"n": None}, {"n": float("nan")}),
        ({"items": {"format": "date"}}, [datetime.date(2026, 1, 2)], ["tomorrow"]),
        ({"format": "date-time"}, "2026-01-02T10:30:00Z", "2026-01-02"),
        ({"format": "time"}, "10:30:00", "noon"),
        ({"format": "uri"}, "https://example.com/a", "see our site"),
        ({"format": "email"}, "ann@example.com", "ask @ann"),
        (
            {"format": "uuid4"},
            str(uuid.UUID(int=7, version=4)),
            str(uuid.uuid5(uuid.NAMESPACE_DNS, "a")),
        ),
        ({"format": "duration"}, "P1DT2.5S", "a day"),
        ({"format": "ipvanynetwork"}, "10.0.0.0/8", "ours"),
        ({"multipleOf": 0.01}, 19.99, 19.995),
    ],
)
def test_a_schema_means_what_it_says(schema, right, wrong):
    assert schema_breach(right, schema) is None
    assert schema_breach(wrong, schema).startswith("$")
