import pytest

from idea_folder import IDEAS, kensa, kensa_json, listed, store, trace, write_ideas
from kensa.core.errors import UsageError

TWO = """\
# Ours.
schema: kensa.ideas/1
items:
- id: 007
  status: pending   # Ask support.
  case: {input: NO, tags: policy}
  checks:
      include: lookup
  evidence: {trace_ids: [0123]}
  owner: support
- {id: b, status: "Pending", case: {input: {n: 1}}, checks: {max_cost_usd: 1e-3}}
"""
FAULTS = [
    ("id: 007", "id: ../../x", 4, "id '../../x' is not valid. Use up to 64 letters"),
    ("id: 007", 'id: "x\\n"', 4, "is not valid"),
    ("id: 007", "id: B", 11, "this id is taken at .kensa/inspect/ideas.yaml:4"),
    ("status: pending", "status: aproved", 5, "Use pending, approved, rejected or generated"),
    ("status: pending", "state: pending", 4, "missing required field `status`"),
    ("include:", "exlude:", 8, "no check 'exlude'. Use: exclude"),
    ("include: lookup", "max_calls: {lookup: many}", 8, "checks.max_calls"),
    ("include: lookup", "output_contains: ['']", 8, "checks.output_contains.0"),
    ("1e-3", "$5", 11, "checks.max_cost_usd '$5' is not valid"),
    ("1e-3", "inf", 11, "checks.max_cost_usd 'inf' is not valid"),
    ("[0123]", "[123]", 9, "the trace '123' is not imported"),
    ("owner: support", "status: approved", 10, "'status' is there twice"),
    ("owner: support", "owner: a: b", 10, "not valid YAML"),
    ("owner: support", "owner: \x00", 10, "no control character"),
    ("{n: 1}", "{n: 2024-02-30}", 11, "cannot read the input"),
    ("ideas/1", "ideas/2", 2, "kensa.ideas/2, and this Kensa reads kensa.ideas/1"),
    ("items:", "item:", 2, "a list under `items:`"),
]


@pytest.fixture(autouse=True)
def _two_ideas(_in_a_scratch_folder):
    store(trace("0123", "lookup"))
    write_ideas(TWO)


def test_values_are_read_as_people_type_them():
    first, second = listed().values()
    assert (first["id"], first["case"]["input"], first["case"]["tags"]) == ("007", "NO", ["policy"])
    assert first["checks"]["include"] == ["lookup"]
    assert (second["case"]["input"], second["checks"]["max_cost_usd"]) == ({"n": 1}, 0.001)
    assert kensa("inspect", "lint").stdout == "2 ideas read: 0 errors, 0 warnings.\n"


def test_a_decision_changes_one_word():
    assert kensa_json("inspect", "reject", "b") == {"rejected": ["b"]}
    assert kensa_json("inspect", "approve", "--all") == {"approved": ["007"]}
    assert IDEAS.read_text() == TWO.replace("pending", "approved").replace("Pending", "rejected")
    assert [idea["id"] for idea in kensa_json("inspect", "list", "--status", "rejected")] == ["b"]


@pytest.mark.parametrize(
    ("args", "message"),
    [(["b", "0007"], "Did you mean '007'"), ([], "pass --all"), (["b", "--all"], "pass --all")],
)
def test_a_wrong_decision_changes_nothing(args, message):
    with pytest.raises(UsageError, match=message):
        kensa("inspect", "approve", *args)
    assert IDEAS.read_text() == TWO


def test_approving_one_idea_never_approves_another():
    shared = TWO.replace("status: pending", "status: &s pending").replace('"Pending"', "*s")
    write_ideas(shared)
    with pytest.raises(UsageError, match="YAML anchor"):
        kensa("inspect", "approve", "b")
    assert IDEAS.read_text() == shared


@pytest.mark.parametrize(("old", "new", "line", "message"), FAULTS, ids=[f[1] for f in FAULTS])
def test_lint_names_file_and_line(old, new, line, message):
    write_ideas(TWO.replace(old, new))
    linted = kensa("inspect", "lint")
    assert linted.exit_code == 1
    assert linted.stdout.startswith(f"{IDEAS}:{line}: error: ")
    assert message in linted.stdout


def test_a_misspelt_tool_is_a_warning():
    write_ideas(TWO.replace("include: lookup", "exclude: lookups"))
    linted = kensa("inspect", "lint")
    assert linted.exit_code == 0
    assert "calls the tool 'lookups'. Did you mean 'lookup'?" in linted.stdout


def test_a_redaction_placeholder_is_a_warning():
    write_ideas(TWO.replace("input: NO", "input: 'I am [email-1].'"))
    assert ":6: warning: 007: [email-1] stands for" in kensa("inspect", "lint").stdout


def test_a_clone_without_traces_passes_with_a_warning():
    next(IDEAS.parents[1].glob("traces/imports/*")).unlink()
    linted = kensa_json("inspect", "lint")
    assert (linted["errors"], [each["level"] for each in linted["problems"]]) == (0, ["warning"])


@pytest.mark.parametrize("command", [["inspect", "mine"], ["inspect", "list"], ["generate"]])
def test_an_unreadable_idea_stops_other_commands(command):
    write_ideas(TWO.replace("status: pending", "status: maybe"))
    with pytest.raises(UsageError, match=r"ideas\.yaml:5"):
        kensa(*command)
