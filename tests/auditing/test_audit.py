"""`kensa audit` on real runs."""

import json
import os
import re
import signal

import pytest

import retail_evals
import retail_trials
from audited_shop import WEAK, having, outcomes
from projects import Project, notes, statuses, wait_until


def test_it_finds_a_weak_eval_for_nothing_and_its_lines_close_every_gap(project, server, recorded):
    run_id = recorded(WEAK).json["run_id"]
    stored = sorted(project.path.glob(".kensa/**/*"))
    first = project.kensa("audit", "--json", "--markdown=a.md", "--html=a.html")

    assert (first.code, first.json["schema"]) == (1, "kensa.audit/1")
    assert having(first.cases["A-1"], "survived") == {
        *("do_nothing", "wrong_answer", "add_call close_account", "change_argument lookup order"),
        *(f"change_argument issue_refund {name}" for name in ("order", "amount")),
        *(f"{k}_call {tool}" for k in ("drop", "repeat") for tool in ("lookup", "issue_refund")),
    }
    assert (notes(project), server.log) == ([], [])
    assert sorted(project.path.glob(".kensa/**/*")) == stored
    gap = "No eval notices a different `amount` in `issue_refund` (2 cases)"
    assert first.err.index("Evals that catch nothing") < first.err.index(gap)
    assert gap in (project.path / "a.md").read_text()
    assert "a different <code>amount</code>" in (project.path / "a.html").read_text()

    mutants = (each for case in first.json["cases"] for each in case["mutants"])
    lines = {each["suggestion"]["python"] for each in mutants}
    assert 'assert kensa_trace.tools.called("issue_refund", arguments={"amount": 29})' in lines
    assert 'assert case.id != "A-1" or "A-1" in reply' in lines
    recorded(WEAK + "".join(f"        {line}\n" for line in sorted(lines)))
    second = project.kensa("audit", run_id, "--json", "--html=a.html")
    assert second.code == 0
    for name, case in second.cases.items():
        assert having(case, "caught") == having(first.cases[name], "survived")


def test_an_eval_meets_more_mutants_before_it_is_said_to_catch_nothing(project):
    project.evals("""
    def agent(case):
        arguments = {f"a{n}": n for n in range(2 if case.id == "short" else 200)}
        with record_tool_call("send", arguments=arguments | {"to": "me"}): pass

    @cases("short", "long")
    def test_it(case, kensa_run, kensa_trace):
        case.run(kensa_run)
        assert all(call.arguments["to"] == "me" for call in kensa_trace.tools.calls)
    """)
    assert project.evaluate().code == 0
    audit = project.kensa("audit", "--json")
    long = audit.cases["long"]
    assert (audit.code, having(long, "caught")) == (0, {"change_argument send to"})
    assert (len(long["mutants"]), long["untried"]) == (60, 144)
    assert "Not tried, since their trials are long: 144 more mutants" in audit.err


def test_a_case_from_a_file_gets_a_checks_entry(project, recorded):
    row = "- id: a\n  input: <b>A-1\n  checks:\n    answers: true\n"
    project.write("tests/evals/rows.yaml", row)
    project.write("pyproject.toml", '[tool.kensa]\naudit_ignore = ["lookup", "close_account"]')
    evals = """
    @pytest.mark.parametrize("case", load_evals("rows.yaml"))
    def test_rows(case, kensa_run):
        case.run(kensa_run)
    """
    recorded(evals, "--vary-model", "gpt-4o", "--vary-model", "gpt-4o-mini")
    shown = project.kensa("audit", "--html=a.html").out
    assert "<b>" not in (project.path / "a.html").read_text()
    assert "lookup" not in shown
    entries = re.findall(r"Add to the checks at tests/evals/rows.yaml:1.*\n +(\w+): (.*)", shown)
    called = [json.loads(value)[0] for name, value in entries if name == "called"]
    checks = dict(entries) | {"called": json.dumps(called)}
    project.write(
        "tests/evals/rows.yaml", row + "".join(f"    {k}: {v}\n" for k, v in checks.items())
    )
    (case,) = project.kensa("audit", "--json").json["cases"]
    assert list(outcomes(case).values()) == ["caught"] * 5


def test_a_rows_outage_catches_an_agent_that_never_meets_it(project):
    rows = """
    defaults: {max_calls: {find: 1}}
    cases:
    - {id: down, input: Hi, mocks: {find: {raises: TimeoutError}}, max_calls: {find: 2}}
    - {id: optional, input: Hi, mocks: {find: {raises: TimeoutError, optional: true}}}
    """
    project.write("tests/evals/rows.yaml", rows)
    project.write("orders.py", "def find(order): return 'shipped'")
    project.evals("""
    import contextlib, orders
    from kensa.pytest import load_evals

    def agent(case):
        with contextlib.suppress(TimeoutError):
            orders.find(7)

    @pytest.mark.parametrize("case", load_evals("rows.yaml"))
    def test_rows(case, kensa_run):
        case.run(kensa_run)
    """)
    assert project.evaluate().code == 0
    cases = project.kensa("audit", "--json").cases
    assert having(cases["down"], "caught") == {"do_nothing", "drop_call find"}
    assert cases["down"]["limited"] is None
    assert having(cases["optional"], "caught") == {"repeat_call find"}


def test_an_eval_that_reads_a_database_needs_run_tools(project, server, recorded):
    recorded("""
    @cases("A-1")
    def test_ledger(case, kensa_run, kensa_tools):
        kensa_tools.mock("lookup", returns={"price": 29})
        case.run(kensa_run)
        assert [amount for _, amount in shop.LEDGER] == [29]
    """)
    alone = project.kensa("audit", "--json", env={"KENSA_RUN_TOOLS": "1"})
    assert outcomes(alone.cases["A-1"]) == {"do_nothing": "caught"}
    assert "pass --run-tools" in alone.cases["A-1"]["limited"]
    assert notes(project) == []

    real = project.kensa("audit", "--json", "--run-tools")
    assert real.err.startswith(
        "--run-tools will call with altered arguments: close_account, issue_refund, lookup\n"
    )
    assert having(real.cases["A-1"], "caught") == {
        "do_nothing",
        "change_argument issue_refund amount",
        *(f"{kind}_call issue_refund" for kind in ("drop", "repeat")),
    }
    assert (set(notes(project)), server.log) == ({"issue_refund", "close_account"}, [])


def test_only_a_judge_could_catch_some_and_is_paid_only_for_those(project, server, recorded):
    project.env |= {"KENSA_ISOLATION": "reuse", "KENSA_WORKERS": "1"}  # One import of the SDK.
    recorded("""
    @cases("A-1", "B-2")
    def test_judged(case, kensa_run, kensa_trace):
        output = case.run(kensa_run)
        judge(output, "Refunds.").require()
        assert not judge(output, "Refuses.")
        assert grade(output, "Tone", name="tone", levels=["Rude", "Curt", "Warm"]) == 0.5
        assert case.id == "B-2" or kensa_trace.tools.include("lookup")

    @cases("C-3")
    def test_talk(case, kensa_run):
        conversation = case.converse(kensa_run, SimulatedUser("Get two refunds."))
        assert (conversation.stop_reason, conversation.turns) == ("goal_met", 2)
    """)
    free = project.kensa("audit", "--json", env={"OPENAI_API_KEY": ""})
    assert (free.code, server.log) == (0, [])
    assert having(free.cases["A-1"], "unjudged") == {"wrong_answer"}
    assert having(free.cases["B-2"], "unjudged") == {"do_nothing", "wrong_answer"}
    assert having(free.cases["C-3"], "unjudged") == {"do_nothing", "wrong_answer"}

    paid = project.kensa("audit", "--json", "--judge", "-k", "judged", "--max-cost", "1")
    assert outcomes(paid.cases["B-2"])["do_nothing"] == "caught"
    assert [having(case, "unjudged") for case in paid.cases.values()] == [set(), set()]
    assert len(server.log) == 1 + 3 + 3
    assert paid.json["known_spend_usd"] > 0

    capped = project.kensa("audit", "--json", "--judge", "-k", "judged", "--max-cost", "1e-9")
    assert (capped.code, capped.json["stop"]["reason"]) == (0, "budget")
    assert any(having(case, "unjudged") for case in capped.cases.values())


def test_unpacking_a_list_answer_catches_no_mutant(project):
    project.evals("""
        @cases("pair")
        def test_pair(case):
            text, orders = case.run(lambda case: ["Refunded.", ["A-1"]])

        @cases("found")
        def test_found(case):
            assert case.run(lambda case: ["A-1", "B-2"])
    """)
    assert project.evaluate().code == 0
    audit = project.kensa("audit", "--json")
    assert outcomes(audit.cases["pair"])["do_nothing"] == "survived"
    assert outcomes(audit.cases["found"])["do_nothing"] == "caught"
    assert audit.code == 1


SHAPES = """
    import asyncio, dataclasses, enum
    import pydantic

    class Mood(enum.Enum):
        GLAD = 1

    class Reply(pydantic.BaseModel):
        text: str
        mood: Mood

    @dataclasses.dataclass(frozen=True)
    class Result:
        reply: Reply
        client: object

    class Opaque:
        text = "Refunded."

    class Till:
        paid = 0

        @record_tool_call
        async def refund(self, amount):
            self.paid += amount

    @pytest.fixture
    def till():
        return Till()

    async def refunding(till):
        await till.refund(29)
        return Result(Reply(text="Refunded.", mood=Mood.GLAD), Opaque())

    @cases("record")
    async def test_record(case, till):
        result = await case.run(lambda case: refunding(till))
        assert (result.reply.mood, result.reply.model_dump()["text"]) == (Mood.GLAD, "Refunded.")
        assert till.paid == 29 or not os.getenv("READS_TILL")

    @cases("opaque")
    def test_opaque(case, till):
        assert case.run(lambda case: asyncio.run(till.refund(29)) or Opaque()).text

    @cases("raises")
    def test_raises(case):
        with pytest.raises(KeyError, match="gone"):
            case.run(lambda case: {}["gone"])

    @cases("no_agent")
    def test_no_agent(case):
        note("really ran")

    @cases("failing")
    def test_failing(case):
        assert case.run(lambda case: None)
"""


def test_answers_are_rebuilt_or_the_report_says_why(project):
    project.evals(SHAPES)
    assert statuses(project.evaluate().cases["record"]) == ["pass"]
    audit = project.kensa("audit", "--json")
    cases = audit.cases
    assert (cases["record"]["limited"], cases["raises"]["limited"]) == (None, None)
    assert having(cases["record"], "caught") == having(cases["raises"], "caught") == {"do_nothing"}
    assert outcomes(cases["opaque"]) == {"do_nothing": "survived"}
    assert (
        "cannot be rebuilt from what was stored: the test uses its Opaque"
        in cases["opaque"]["limited"]
    )
    assert {each["id"]: each["reason"] for each in audit.json["unaudited"]} == {
        "no_agent": "It never calls case.run.",
        "failing": "It has no passing trial.",
    }
    assert (audit.code, notes(project)) == (1, ["really ran"])
    real = project.kensa("audit", "--json", "--run-tools", "-k", "record", env={"READS_TILL": "1"})
    assert list(outcomes(real.cases["record"]).values()) == ["caught"] * 4


def test_a_broken_fixture_catches_no_mutant_and_a_lost_log_is_named(project):
    project.evals("""
        def agent(case):
            return case.id

        @pytest.fixture
        def database():
            assert not os.getenv("DOWN"), "no database"
            if os.getenv("INTERRUPT"):
                Path("running").touch()
                time.sleep(100)

        @cases("a", "b")
        def test_it(case, kensa_run, database):
            assert case.run(kensa_run) == case.id
    """)
    run = project.evaluate()
    (log,) = project.path.glob(f".kensa/traces/runs/*/{run.cases['b']['trials'][0]['log']}")
    log.unlink()
    audit = project.kensa("audit", "--json", env={"DOWN": "1"})
    assert (audit.code, audit.cases["a"]["mutants"]) == (1, [])
    assert "no database" in audit.cases["a"]["limited"]
    assert "recording cannot be read" in audit.json["unaudited"][0]["reason"]
    assert project.kensa("audit", "-k", "absent").code == 5

    with project.start("-m", "kensa", "audit", "--json", env={"INTERRUPT": "1"}) as process:
        wait_until((project.path / "running").exists)
        os.kill(process.pid, signal.SIGINT)
        stopped = json.loads(process.communicate()[0])
    assert (process.returncode, stopped["cases"]) == (130, [])


@pytest.mark.skipif(not retail_trials.FILE.exists(), reason="needs τ-bench's published trials")
def test_doing_nothing_passes_exactly_the_retail_tasks_that_expect_nothing(tmp_path):
    retail_evals.write_evals(project := Project(tmp_path))
    rows = (row for task in retail_trials.tasks() for row in task)
    tools = sorted({call["name"] for row in rows for call in row["calls"]})
    # The benchmark tries the other mutants too.
    project.write("pyproject.toml", f"[tool.kensa]\nisolation='reuse'\naudit_ignore={tools}")
    project.evaluate()
    audit = project.kensa("audit", "--json")
    expected = retail_evals.expecting_nothing() & audit.cases.keys()
    assert retail_evals.passed_by_nothing(audit.json) == expected
    assert len(expected) > 1
    assert len(audit.cases) > 80
    assert not any(case["limited"] for case in audit.cases.values())
