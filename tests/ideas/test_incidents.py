import pytest

from idea_folder import kensa, kensa_in, kensa_json, store, trace
from kensa.core.errors import UsageError
from kensa.records.imported import ImportedCall
from projects import notes

LONG = "Please read all of this. " * 200
AGENT = """
    import contextlib, pytest

    def lookup(order, reason):
        raise SystemExit("The real tool ran.")

    def status():
        raise SystemExit("The real tool ran.")

    def notify():
        raise SystemExit("The real tool ran.")

    def agent(case):
        said = [lookup("B", "anew"), lookup("A", "anew"), status(), status(), status()]
        try:
            notify()
        except RuntimeError as error:
            said.append(str(error))
        with open("notes.txt", "a") as notes:
            print(said, file=notes)
        return "Done."

    @pytest.fixture
    def kensa_run():
        return agent
"""


def test_each_tool_answers_as_it_did_in_the_trace(project):
    def lookup(order, result):
        arguments = {"order": order, "reason": "asked"}
        return ImportedCall(name="lookup", arguments=arguments, result=result)

    polls = [ImportedCall(name="status", arguments={}, result=each) for each in ("007", None)]
    failed = ImportedCall(name="notify", status="error", error='os.system: ")\\nexit(')
    store(trace("abc123", lookup("A", {"age": 1.5}), lookup("B", [True]), *polls, failed))
    added = kensa_json("inspect", "add", "abc", "--exclude", "notify")
    assert added["notes"] == [
        "The trace has no result of status, so its mock returns null. Write one in."
    ]
    with pytest.raises(UsageError, match="is already at"):
        kensa("inspect", "add", "abc")
    with pytest.raises(UsageError, match="--id takes"):
        kensa("inspect", "add", "abc", "--id", "../up")
    kensa("inspect", "approve", "incident_abc123")
    assert kensa("generate").exit_code == 0

    project.write("tests/evals/conftest.py", AGENT)
    assert project.evaluate().cases["incident_abc123"]["verdict"] == "fail"
    assert notes(project) == [str([[True], {"age": 1.5}, "007", None, None, failed.error])]


def test_a_run_is_imported_with_its_whole_input_and_conversation(project):
    project.evals(f"""
        def agent(case):
            return "Go on."

        @pytest.mark.parametrize("case", [kensa_case(id="long", input={LONG!r})])
        def test_it(case, kensa_run):
            case.converse(kensa_run, ["Mail ada@example.com."])
    """)
    project.evaluate()
    kensa_in(project, "import", "--from", "run")
    (listed,) = kensa_json("traces", "list")
    messages = kensa_json("inspect", "add", listed["id"])["idea"]["case"]["messages"]
    assert [each["content"] for each in messages] == [LONG, "Go on.", "Mail [email-1]."]
    assert kensa_json("traces", "get", listed["id"])["input"] == LONG


def test_a_mined_path_says_that_it_is_only_what_was_seen():
    store(trace("t", "issue_refund"))
    (idea,) = kensa_json("inspect", "mine")["added"]
    assert "only what was seen" in idea["evidence"]["why"]
