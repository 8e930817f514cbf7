"""A row means what it says: its values as typed, its defaults, and the answer that it checks."""

# ruff: noqa: E501

import datetime
import json
import subprocess
import uuid
from types import SimpleNamespace

import openpyxl
import pydantic
import pytest
import yaml
from pydantic.alias_generators import to_camel

from doc_examples import examples
from kensa.core.errors import UsageError
from kensa.evals.answers import heard_in, judged_answer, of_answer
from kensa.evals.checks import apply_checks
from kensa.evals.judge import JudgeResult
from kensa.pytest import (
    answer_contains,
    answer_data,
    answer_excludes,
    answer_text,
    kensa_case,
    load_cases,
    load_evals,
    schema_breach,
)
from kensa.records.ideas import Checks
from kensa.records.replay import ReplayPolicy
from kensa.tables.cell_formats import UnreadFormat, shown
from projects import statuses
from scripted_model import ScriptedModel
from small_agents import asks
from trials import Trial


@pytest.fixture
def rows(tmp_path):
    def read(name, text, load=load_evals):
        (tmp_path / name).write_text(text)
        return [case.row for case in load(tmp_path / name)]

    return read


def test_tool_data_stays_as_typed(rows):
    data = "{zip: 02134, at: 10:30, on: Friday, tel: +1555, n: 7, rate: 1e-07, day: 2026-01-02, t: true}"
    (row,) = rows("a.yaml", f"- id: a\n  input: Hi\n  mocks: {{look: {{returns: {data}}}}}")
    assert row["mocks"]["look"]["returns"] == {
        "zip": "02134",
        "at": "10:30",
        "on": "Friday",
        "tel": "+1555",
        "n": 7,
        "rate": 1e-07,
        "day": "2026-01-02",
        "t": True,
    }
    (row,) = rows("b.yaml", "- {id: a, input: {zip: 02134}, at: 10:30, n: 10}", load_cases)
    assert (row["input"], row["at"], row["n"]) == ({"zip": "02134"}, "10:30", 10)


@pytest.mark.parametrize("write", [json.dumps, repr])
def test_a_cell_holds_json_or_what_pandas_writes(rows, write):
    mocks = {"look": {"returns": {"rate": 1e-07, "refund": None, "text": "no \N{GRINNING FACE}"}}}
    cell = write(mocks).replace('"', '""')
    assert rows("a.csv", f'id,input,mocks\na,Hi,"{cell}"')[0]["mocks"] == mocks


def test_a_dash_skips_nothing_and_a_comment_is_no_slip(rows):
    text = "id,input,skip,exclude\na,x,-,-\nb,x,N/A,\nc,x,none,t\nd,x,Later,t"
    assert [row.get("skip") for row in rows("a.csv", text)] == [None, None, None, "Later"]
    text = "- id: a # why\n  input: Hi\n  skip: none\n  judge:\n  - Is kind. # why\n  - Is brief  # why"
    (row,) = rows("a.yaml", text)
    assert (row["checks"], row.get("skip")) == ({"judge": ["Is kind.", "Is brief"]}, None)


SAFE, ONCE = {"returns": "safe"}, {"raises": "TimeoutError", "times": 1}
SOME, ALWAYS = {"returns": "some", "when": {"order": 7}}, {"returns": "own"}


@pytest.mark.parametrize(
    ("default", "own", "merged"),
    [
        (SAFE, ONCE, [ONCE, SAFE]),
        (SAFE, SOME, [SAFE, SOME]),
        ([ONCE, SAFE], SOME, [SAFE, SOME]),
        (SAFE, ALWAYS, ALWAYS),
        (SAFE, [ONCE, ALWAYS], [ONCE, ALWAYS]),
    ],
)
def test_a_default_mock_answers_the_calls_that_a_rows_mocks_leave(rows, default, own, merged):
    file = {
        "defaults": {"mocks": {"refund": default}, "answers": True},
        "cases": [{"id": "a", "input": "Hi", "mocks": {"refund": own}}],
    }
    (row,) = rows("a.json", json.dumps(file))
    assert row["mocks"] == {"refund": merged}


def test_defaults_are_merged_check_by_check(rows):
    assert [
        row["checks"] for row in rows("a.yaml", examples("docs/reference/case-files.md", "yaml")[1])
    ] == [
        {"exclude": ["delete_account", "escalate"], "max_llm_turns": 6},
        {"max_llm_turns": 10},
    ]
    file = {
        "defaults": {"tags": ["all"], "checks": {"max_calls": {"a": 1}}, "trials": 2},
        "cases": [{"id": "a", "input": "Hi", "tags": ["own"], "max_calls": {"b": 2}}],
    }
    (row,) = rows("a.json", json.dumps(file))
    assert (row["tags"], row["trials"]) == (["all", "own"], 2)
    assert row["checks"] == {"max_calls": {"a": 1, "b": 2}}
    with pytest.raises(UsageError, match=r"line 2, in the defaults: .*'exlude'"):
        rows("b.yaml", "defaults:\n  exlude: [a]\ncases:\n- {id: a, input: Hi}")


def test_checks_that_would_replace_those_of_a_merge_are_refused(rows):
    text = "base: &base {checks: &safe {exclude: [a]}}\ncases:\n- <<: *base\n  id: a\n  input: Hi\n"
    with pytest.raises(UsageError, match=r"line 6: .*'exclude' would be lost"):
        rows("a.yaml", f"{text}  checks: {{include: [b]}}")
    (row,) = rows("a.yaml", f"{text}  checks: {{<<: *safe, include: [b]}}")
    assert row["checks"] == {"include": ["b"], "exclude": ["a"]}


@pytest.mark.parametrize(
    ("value", "form", "text"),
    [
        (29.9, '"$"0.00', "$29.90"),
        (2134, "00000", "02134"),
        (0.15, "0%", "15%"),
        (1234567.5, "#,##0", "1,234,568"),
        (-5, "#,##0.00_);[Red]\\(#,##0.00\\)", "(5.00)"),
        (-5, "0.0#", "-5.0"),
        (9.5, "#,##0.00\\ [$€-407]", "9.50 €"),
        (1200, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$1,200.00"),
        (5551234567, "(###) ###-####", "(555) 123-4567"),
        (datetime.time(9, 5), "h:mm", "9:05"),
        (datetime.time(15, 5), "h:mm AM/PM", "3:05 PM"),
        (datetime.datetime(2026, 3, 4), "d mmm yyyy", "4 Mar 2026"),
        (datetime.datetime(2026, 3, 4), "mm-dd-yy", "2026-03-04"),
        (True, "General", "TRUE"),
    ],
)
def test_a_cell_is_what_the_sheet_shows(value, form, text):
    assert shown(value, form) == text


def test_a_sheets_limit_is_exact_and_a_format_that_cannot_be_read_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["id", "input", "output_contains", "max_cost_usd"])
    book.active.append(["a", "Hi", 29.9, 0.004])
    for cell in ("C2", "D2"):
        book.active[cell].number_format = '"$"0.00'
    book.save(file := tmp_path / "a.xlsx")
    assert load_evals(file)[0].row["checks"] == {
        "output_contains": ["$29.90"],
        "max_cost_usd": 0.004,
    }
    book.active["C2"].number_format = "# ?/?"
    book.save(file)
    with pytest.raises(UsageError, match="line 2: cannot tell how"):
        load_evals(file)
    with pytest.raises(UnreadFormat):
        shown(1.5, "0.00E+00")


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


@pytest.mark.parametrize("cell", ["TRUE", "yes", "all", "WAHR", "FALSE"])
def test_no_errors_as_a_switch_means_every_tool_or_none(rows, cell):
    (row,) = rows("a.csv", f"id,input,no_errors\na,Hi,{cell}")
    assert row["checks"] == ({} if cell == "FALSE" else {"no_errors": ["*"]})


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


@pytest.mark.parametrize(
    ("check", "cure"),
    [
        ("output_schema: {name: a, strict: true, schema: {type: object}}", "Leave out the API's wrapper"),
        ("output_schema: {total: {type: number}}", "goes under `properties`"),
        ("output_schema: {items: {require: [a]}}", "Did you mean 'required'"),
        ("output_schema: {format: phone}", "Use `pattern`"),
        ("output_schema: {title: Invoice}", "Give it a `type`"),
        ("output_schema: {type: [string, null]}", 'write "null" in quotes'),
        ("output_contains: [$1,000]", "cuts '\\$1,000' in two"),
        ("output_contains:\n  - #123", "in quotes if it starts with #"),
        ('output_excludes: [""]', "an item of output_excludes is empty"),
        ('output_matches: "\\bno\\b"', "Use single quotes"),
        ("called: [{name: a, status: success}]", "one of ok, error, requested, denied"),
        ("exclude: all", "is no switch.*For every tool"),
        ("not_called: true", "is no switch"),
        ("judge: true", "is no switch"),
        ("watch: yes", "is no switch"),
        ("max_calls: {all: 3}", "For every tool"),
        ("called: [{name: a, arguments_match: {q: '('}}]", "no valid pattern"),
        ("called: [{name: a, arguments: {q: b}, arguments_contain: {q: c}}]", "in two ways"),
    ],
)  # fmt: skip
def test_a_slip_in_a_check_is_refused_with_its_cure(rows, check, cure):
    with pytest.raises(UsageError, match=rf"a.yaml, line \d.*{cure}"):
        rows("a.yaml", f"- id: a\n  input: Hi\n  {check}")


@pytest.mark.parametrize(("name", "dump"), [("a.yaml", yaml.safe_dump), ("a.json", json.dumps)])
def test_a_check_beside_the_rows_belongs_under_defaults(rows, name, dump):
    with pytest.raises(UsageError, match=r"'exclude' stands beside .* `defaults:`"):
        rows(name, dump({"exclude": ["a"], "cases": [{"id": "a", "input": "Hi"}]}))


@pytest.mark.parametrize(
    ("check", "cell", "texts"),
    [
        ("output_excludes", "- full refund\n- voucher", ["full refund", "voucher"]),
        ("output_excludes", "$1,000\n<|im_end|>\nNone", ["$1,000", "<|im_end|>", "None"]),
        ("output_excludes", '["Sorry, no", "n/a"]', ["Sorry, no", "n/a"]),
        ("output_excludes", "-", None),
        ("output_contains", "Sorry, no", ["Sorry, no"]),
        ("judge", "n/a", None),
        ("judge", "Is kind.\nIs brief.", ["Is kind.", "Is brief."]),
        ("judge", "It does not\npromise a refund.", ["It does not\npromise a refund."]),
        ("judge", "Does none of:\n- lie\n- swear", ["Does none of:\n- lie\n- swear"]),
    ],
)
def test_the_texts_in_a_cell(rows, check, cell, texts):
    cell = cell.replace('"', '""')
    (row,) = rows("a.csv", f'id,input,{check}\na,Hi,"{cell}"')
    assert row["checks"].get(check) == texts


@pytest.mark.parametrize("cell", ["a b, c", "a; c", "a|c", "[a, c]", "[a]", "'a'", "N/A"])
def test_a_cell_that_may_be_a_list_or_a_placeholder_is_refused(rows, cell):
    with pytest.raises(UsageError, match=r'line 2: .*Write .*\["'):
        rows("a.csv", f'id,input,output_excludes\na,Hi,"{cell}"')


def test_a_block_in_a_list_has_no_closing_line_break(rows):
    (row,) = rows(
        "a.yaml", "- id: a\n  input: Hi\n  output_matches:\n  - >\n    store\n    credit\n"
    )
    assert row["checks"] == {"output_matches": ["store credit"]}


@pytest.mark.parametrize("cell", ["FALSCH", "FAUX", "nein", "0.0", "\u041b\u041e\u0416\u042c"])
def test_false_in_any_spreadsheets_language_skips_nothing(rows, cell):
    assert not rows("a.csv", f"id,input,skip\na,Hi,{cell}")[0].get("skip")


def test_in_a_run_the_judge_sees_calls_and_unapplied_checks_are_an_error(project):
    row = "- {id: %s, input: Hi, checks: {judge: Refunds nothing., context: POLICY-7}}\n"
    project.write("tests/evals/rows.yaml", row % "refunds" + row % "looks")
    project.write("tests/evals/plain.yaml", row % "ignores" + row % "reads")
    project.evals("""
        from kensa.pytest import load_cases, load_evals

        def agent(case):
            with record_tool_call("issue_refund" if case.id == "refunds" else "look"):
                return "Sorry."

        @pytest.mark.parametrize("case", [*load_evals("rows.yaml"), *load_cases("plain.yaml")])
        def test_it(case):
            case.run(agent)
            assert case.id != "reads" or case.row["checks"]
    """)

    def judge(request):
        passed = "POLICY-7" in request.user_text and "issue_refund" not in request.user_text
        return json.dumps({"explanation": "-", "evidence": [], "passed": passed})

    with ScriptedModel(judge) as server:
        cases = project.evaluate(env={n: v for n, v in server.env.items() if "OPENAI" in n}).cases
    found = {id: statuses(case)[0] for id, case in cases.items()}
    assert found == {"refunds": "fail", "looks": "pass", "ignores": "test", "reads": "pass"}
    assert "plain.yaml:1: this row has checks" in cases["ignores"]["trials"][0]["message"]


@pytest.mark.parametrize("is_first_release", [True, False])
def test_a_replay_asks_the_judge_as_the_recorded_release_did(monkeypatch, is_first_release):
    output, asked = {"answer": "Said.", "documents": ["A"]}, []

    def judge(judged, criteria, *, trace, **shown):
        asked.append((judged, trace))
        return JudgeResult(passed=True)

    policy = ReplayPolicy(log=None, row_judge_sees_calls=not is_first_release)
    monkeypatch.setattr("kensa.evals.checks.judge", judge)
    monkeypatch.setattr(
        "kensa.evals.messages.current_trial", lambda: SimpleNamespace(policy=policy)
    )
    apply_checks(Checks(judge=["Is kind."]), "trace", "Hi", output, file="a.yaml", line=1)
    assert asked == [(output, None) if is_first_release else ("Said.", "trace")]


def test_in_a_run_a_row_watches_a_tool_and_looks_into_its_arguments(project):
    project.write("shop.py", "def run_sql(query):\n    assert query != 'oops'\n")
    project.write("tests/evals/rows.yaml", examples("docs/reference/case-files.md", "yaml")[0] + """\
  - {id: drops, input: "drop  table orders"}
  - {id: deletes, input: DELETE FROM orders}
  - {id: deletes_one, input: DELETE FROM orders WHERE id = 1}
  - {id: errs, input: oops, no_errors: true}
  - {id: works, input: SELECT 1, no_errors: true}
  - {id: says, input: SELECT 1, output_excludes: [done]}
""")  # fmt: skip
    project.evals("""
        import contextlib, shop
        from kensa.pytest import load_evals

        def agent(case):
            with contextlib.suppress(AssertionError):
                shop.run_sql(case.input)
            return "All **Done** now."

        @pytest.mark.parametrize("case", load_evals("rows.yaml"))
        def test_it(case):
            case.run(agent)
    """)
    cases = project.evaluate().cases
    assert {id: statuses(case)[0] for id, case in cases.items()} == {
        **dict.fromkeys(["count", "deletes_one", "works"], "pass"),
        **dict.fromkeys(["drops", "deletes", "errs", "says"], "fail"),
    }
    assert "holds 'done' in 'All **Done** now.'" in cases["says"]["trials"][0]["message"]
