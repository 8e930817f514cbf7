import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doc_examples import examples
from idea_folder import IDEAS, kensa, kensa_json, listed, store, trace, write_ideas
from kensa.ideas.document import read_ideas
from kensa.ideas.source import source_of
from kensa.ideas.store import add_ideas
from kensa.records.ideas import Called, Checks, Idea, IdeaCase

DOCUMENTED = examples("docs/reference/ideas.md", "yaml")[0]
TEST = Path("tests/evals/test_no_refund_without_receipt.py")
AWKWARD = [
    "\"\"\")\nraise SystemExit  # ''' \\",
    "{0} %s ${x} \\N{DASH} \x00 \x1b[2J \u2028 \u202e \x85 \r\n",
    "検索してください。" * 20,
    'A "long" request, isn\'t it? ' * 20,
    "x" * 300,
    " leading\n\ttab\ntrailing \n",
    "no",
    {"question": "Why " * 40, "history": [{"n": 1, "ok": True, "x": None}] * 4, "big": 1e22},
]
# What the harness below does, and a check that passes on it and one that fails.
BOTH_WAYS = {
    "answers": (True, True),
    "include": (["lookup"], ["refund"]),
    "exclude": (["refund"], ["lookup"]),
    "order": (["lookup", "flaky"], ["flaky", "lookup"]),
    "called": ([{"name": "lookup", "status": "ok"}], [{"name": "flaky", "status": "ok"}]),
    "no_errors": (["lookup"], ["flaky"]),
    "max_calls": ({"lookup": 1}, {"lookup": 0}),
    "max_llm_turns": (1, 0),
    "max_cost_usd": (0.02, 0.01),
    "max_duration_ms": (200_000, 0),
    "output_contains": (["Hello"], ["Hello", "Goodbye"]),
    "not_called": ([{"name": "flaky", "status": "ok"}], [{"name": "lookup", "status": "ok"}]),
    "output_excludes": (["Goodbye"], ["Hello"]),
    "output_matches": (["^H.l"], ["^ello"]),
    "output_schema": ({"type": "string"}, {"type": "object"}),
    "agents": ({"shop": {"exclude": ["refund"]}}, {"shop": {"exclude": ["lookup"]}}),
    "turns": ({1: {"include": ["lookup"]}}, {1: {"include": ["refund"]}}),
}
HARNESS = """
    import contextlib, kensa, pytest

    @kensa.record_span("invoke_agent shop")
    def agent(case):
        with kensa.record_llm_call(model="m", input_tokens=1, output_tokens=1, cost_usd=0.02):
            pass
        with kensa.record_tool_call("lookup"):
            pass
        with contextlib.suppress(KeyError), kensa.record_tool_call("flaky"):
            raise KeyError
        return "" if case.id == "fail_answers" else "Hello"

    @pytest.fixture
    def kensa_run():
        return agent
"""


def approved(id, checks, input="Hi"):
    return {"id": id, "status": "approved", "case": {"input": input}, "checks": checks}


def ruff(*args):
    command = [sys.executable, "-m", "ruff", *args, "--isolated", "--no-cache", "tests"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def test_the_documented_idea_gives_the_documented_test():
    write_ideas(DOCUMENTED)
    assert kensa_json("generate")["written"] == [{"id": TEST.stem[5:], "file": str(TEST)}]
    assert TEST.read_text().partition("\n")[2] == examples("docs/reference/ideas.md", "python")[0]
    assert IDEAS.read_text() == DOCUMENTED.replace("approved", "generated")
    assert kensa_json("generate")["written"] == []


def test_every_check_can_pass_and_can_fail(project):
    of_coding_agents = {"exclude_commands", "skills", "changed", "run"}  # See tests/workspace.
    assert {*BOTH_WAYS, "judge", "context", *of_coding_agents} == set(Checks.__struct_fields__)
    items = [approved("fail_judge", {"judge": ["Is rude."]})] + [
        approved(f"{verdict}_{check}", {check: value})
        for check, values in BOTH_WAYS.items()
        for verdict, value in zip(["pass", "fail"], values, strict=True)
    ]
    write_ideas(json.dumps({"items": items}))
    project.write("tests/evals/conftest.py", HARNESS)
    kensa("generate")
    cases = project.kensa("eval", "--json", env={"KENSA_JUDGE_RESULT": "fail"}).cases
    assert {name: case["verdict"] for name, case in cases.items()} == {
        item["id"]: item["id"][:4] for item in items
    }


def test_trace_text_only_ever_becomes_a_literal_and_ruff_is_content():
    store(*[trace(f"t{n}", f'{n}"\n../{n * "tool"}', input=text) for n, text in enumerate(AWKWARD)])
    kensa("inspect", "mine")
    kensa("inspect", "approve", "--all")
    every = {check: values[0] for check, values in BOTH_WAYS.items()}
    long = {"judge": AWKWARD[:5], "output_contains": AWKWARD[:5], "order": ["tool" * 5] * 5}
    items = [approved("X-" * 32, every | long, [1]), approved("class", {"answers": True})]
    IDEAS.with_name("ours.yml").write_text(json.dumps({"items": items}))

    written = kensa_json("generate")["written"]

    inputs = [runpy.run_path(test["file"])["CASE"].input for test in written]
    assert inputs == [[1], "Hi", *AWKWARD]
    assert {Path(test["file"]).parent for test in written} == {Path("tests/evals")}
    ruff("check", "--select", "E,F,W,I,B,UP,SIM,RUF,C4,PT")
    ruff("format", "--diff")


VALUES = st.recursive(
    st.text() | st.text("a \n\"'\\#:-", max_size=200) | st.booleans() | st.integers(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


@given(st.text(), VALUES)
def test_any_input_survives_the_yaml_and_the_source(text, value):
    for given_input in (text, {"value": value}):
        case = IdeaCase(input=given_input)
        idea = Idea(id="a", status="approved", title=text, case=case, checks=Checks(answers=True))
        (entry,) = read_ideas(path := add_ideas([idea]))
        path.unlink()
        assert entry.idea == idea
        exec(source_of(idea), names := {})
        assert names["CASE"].input == given_input


def test_text_in_a_call_is_looked_for_as_a_row_does():
    given = {"arguments_contain": {"query": "$1 off"}, "arguments_match": {"db": "^shop"}}
    checks = Checks(called=[Called(name="sql", **given, result_contains=["a", "b"])])
    source = source_of(Idea(id="a", status="approved", case=IdeaCase(input="Hi"), checks=checks))
    assert "import re\n" in source and "import containing, kensa_case\n" in source
    assert '{"query": containing("$1 off"), "db": re.compile("^shop")}' in source
    assert 'result=containing("a", "b")' in source


def test_an_unedited_file_is_rewritten_and_an_edited_one_never():
    write_ideas(DOCUMENTED)
    kensa("generate")
    TEST.write_bytes(TEST.read_bytes().replace(b"\n", b"\r\n"))  # As git may check it out.
    write_ideas(DOCUMENTED.replace("0.1", "0.25"))
    assert kensa("generate").exit_code == 0
    assert "<= 0.25" in TEST.read_text()

    TEST.write_text(mine := TEST.read_text() + "    assert output\n")
    write_ideas(DOCUMENTED)
    refused = kensa("generate")
    assert (refused.exit_code, TEST.read_text()) == (1, mine)
    assert "was edited" in refused.stdout
    assert listed()[TEST.stem[5:]]["status"] == "approved"


@pytest.mark.parametrize(
    ("idea", "message"),
    [
        (approved("bad", {"include": []}), "it has no check"),
        (approved("bad", {"answers": True}, None), "it has no input"),
        (approved("bad", {"order": ["a"], "exclude": ["a"]}), "both required and forbidden"),
        (approved("bad", {"answers": True}) | {"case": {"messages": [{"role": "x"}]}}, "role"),
    ],
)
def test_an_unsound_idea_gets_no_test_and_the_others_do(idea, message):
    write_ideas(json.dumps({"items": [idea, approved("good", {"answers": True})]}))
    generated = kensa("generate")
    assert generated.exit_code == 1
    assert message in generated.stdout
    assert [path.name for path in Path("tests/evals").iterdir()] == ["test_good.py"]
    assert kensa("inspect", "lint").exit_code == 1
