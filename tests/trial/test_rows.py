"""A row means what it says: its values as typed, its defaults and its checks."""

# ruff: noqa: E501

import datetime
import json
from types import SimpleNamespace

import openpyxl
import pytest
import yaml

from doc_examples import examples
from kensa.core.errors import UsageError
from kensa.evals.checks import apply_checks
from kensa.evals.judge import JudgeResult
from kensa.pytest import (
    load_cases,
    load_evals,
)
from kensa.records.ideas import Checks
from kensa.records.replay import ReplayPolicy
from kensa.tables.cell_formats import UnreadFormat, shown
from projects import statuses
from scripted_model import ScriptedModel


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


@pytest.mark.parametrize("cell", ["TRUE", "yes", "all", "WAHR", "FALSE"])
def test_no_errors_as_a_switch_means_every_tool_or_none(rows, cell):
    (row,) = rows("a.csv", f"id,input,no_errors\na,Hi,{cell}")
    assert row["checks"] == ({} if cell == "FALSE" else {"no_errors": ["*"]})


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
        ("called: [{name: a, result: b, result_contains: c}]", "in two ways"),
        ("not_called: [{name: a, result_contains: []}]", "length >= 1"),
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
  - {id: deletes, input: "\\nDELETE FROM orders"}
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
