import json
from xml.etree import ElementTree

import pytest

from projects import notes, statuses
from verdict_suite import EXPECTED, SUITE


def test_every_row_of_the_verdict_table(project):
    project.evals(SUITE)
    run = project.evaluate("--junit-xml", "out/junit.xml", "--json-report", "run.json")
    found = {id: (c["verdict"], c["fails_run"], statuses(c)) for id, c in run.cases.items()}
    assert (run.code, found) == (1, EXPECTED)
    stored = project.path / ".kensa" / "results" / f"{run.json['run_id']}.json"
    assert json.loads(stored.read_text()) == json.loads((project.path / "run.json").read_text())
    assert json.loads(stored.read_text()) == run.json
    testcases = ElementTree.parse(project.path / "out" / "junit.xml").iter("testcase")
    red = [any(child.tag in ("failure", "error") for child in each) for each in testcases]
    assert sorted(red) == sorted(fails for _, fails, _ in EXPECTED.values())
    assert run.cases["passes"]["test"] == "tests/evals/test_it.py::test_rows"
    assert run.cases["passes"]["trials"][0]["tools"] == ["lookup"]
    assert run.err.count("--workers 1") == 1


def test_trial_count_comes_from_flag_then_marker_then_variable_then_file(project):
    project.write("pyproject.toml", "[tool.kensa]\ntrials = 2")
    project.evals("""
        @pytest.mark.kensa(trials=3)
        @cases("marked")
        def test_marked(case, request): note(request.node.name)

        @cases("unmarked")
        def test_unmarked(case, request): note(request.node.name)

        def test_plain(request): note(request.node.name)
    """)

    def counts(*args, env=None):
        return [len(case["trials"]) for case in project.evaluate(*args, env=env).cases.values()]

    assert counts("--trials", "1") == [1, 1, 1]
    assert sorted(notes(project)) == [
        "test_marked[marked-trial1]",
        "test_plain",
        "test_unmarked[unmarked]",
    ]
    assert counts() == [3, 2, 1]
    assert counts(env={"KENSA_TRIALS": "4"}) == [3, 4, 1]


def test_other_parameters_and_other_tests_make_other_cases(project):
    project.evals("""
        @pytest.mark.parametrize("model", ["big", "small"])
        @cases("x")
        def test_one(case, model): pass

        class TestGroup:
            @cases("x")
            def test_two(self, case): pass

        def test_subtests(request):
            if not hasattr(pytest, "Subtests"):
                pytest.fail("as a failed subtest would")
            with request.getfixturevalue("subtests").test():
                assert False
    """)
    cases = project.evaluate().json["cases"]
    assert [(c["test"].partition("::")[2], c["params"], c["verdict"]) for c in cases] == [
        ("test_one", "big", "pass"),
        ("test_one", "small", "pass"),
        ("TestGroup::test_two", "", "pass"),
        ("test_subtests", "", "fail"),
    ]


def test_selection_by_path_keyword_tag_and_pytest_argument(project):
    project.write("my_agent.py", "")
    project.evals("""
        import my_agent
        @pytest.mark.parametrize("case", [
            kensa_case(id="refund", input="", tags=["money"]),
            kensa_case(id="greeting", input=""),
            pytest.param(kensa_case(id="slow", input=""), marks=pytest.mark.kensa(trials=2)),
        ])
        def test_it(case): pass
    """)
    project.evals("def test_other(): pass", name="test_other.py")
    assert list(project.evaluate("tests/evals/test_other.py").cases) == ["test_other"]
    assert list(project.evaluate("-k", "greet or money").cases) == ["refund", "greeting"]
    assert list(project.evaluate("--tag", "money").cases) == ["refund"]
    assert statuses(project.evaluate("--", "-m", "kensa").cases["slow"]) == ["pass", "pass"]
    assert project.evaluate("-k", "nothing_matches").code == 5


def test_a_run_in_which_nothing_ran_never_exits_0(project):
    project.evals("def test_skipped(): pytest.skip()")
    assert project.evaluate().code == 5
    project.evals("def test_fine(): pass")
    assert project.evaluate("--", "--setup-only").code == 1


@pytest.mark.parametrize(
    ("args", "config", "message"),
    [
        (["nowhere"], "", "nowhere does not exist"),
        (["--trials", "0"], "", "--trials must be a whole number from 1 to 10,000, not '0'"),
        (["--shard", "3/2"], "", "--shard must be I/N"),
        (["--trails", "3"], "", "--trails"),
        (["--", "--nonsense"], "", "unrecognized arguments: --nonsense"),
        (["--", "--collect-only"], "", "Run `python -m pytest --collect-only` instead"),
        (["--case", "fine"], "", "--case 'fine': no case has that id"),
        (["-k", "a and"], "", "Cannot read -k 'a and': expected a word at the end"),
        (["tests/evals/test_it.py::test_typo"], "", "not found"),
        ([], "trails = 3", "pyproject.toml: [tool.kensa] has no key 'trails'. Did you mean"),
    ],
)
def test_bad_usage_gets_one_message_and_removes_nothing(project, args, config, message):
    project.write("pyproject.toml", f"[tool.kensa]\n{config}")
    project.evals("def test_fine(): pass")
    old = project.write("junit.xml", "<testsuites/>")
    run = project.kensa("eval", "--junit-xml", old, *args)
    assert (run.code, run.out) == (2, "")
    assert message in run.err
    assert "Traceback" not in run.err
    assert old.read_text() == "<testsuites/>"


def test_bad_evals_get_one_message_each(project):
    project.evals("@cases('a', 'a')\ndef test_it(case): pass", name="test_twice.py")
    project.evals("@pytest.mark.kensa(trails=2)\ndef test_it(): pass", name="test_marker.py")
    project.evals("kensa_case(id='empty')", name="test_case.py")
    project.write("tests/evals/test_no_harness.py", "def test_it(kensa_run): pass")
    run = project.kensa("eval")
    text = " ".join(run.text.split())
    assert run.code == 1
    assert "test_it: the case id 'a' is used twice" in text
    assert "has no argument 'trails'. Did you mean 'trials'?" in text
    assert "tests/evals/test_case.py:2" in text
    assert "def kensa_run():" in text
    assert "Traceback" not in text


@pytest.mark.fresh
def test_the_runner_imports_no_user_code(project):
    project.evals("note(os.getpid())\ndef test_it(): pass")
    with project.start("-m", "kensa", "eval") as runner:
        runner.communicate()
    assert len(notes(project)) == 1
    assert notes(project) != [str(runner.pid)]


def test_a_flake_that_a_tool_explains_gets_no_hint_of_a_clash(project):
    project.evals("""
        @cases("a")
        def test_it(case, trial, kensa_trace):
            def agent(case):
                with record_tool_call("refund" if trial % 2 else "lookup"):
                    pass

            case.run(agent)
            assert kensa_trace.tools.exclude("refund")
    """)
    run = project.evaluate("--trials", "2", "--workers", "2")
    assert (run.cases["a"]["verdict"], run.json["hints"]) == ("flaky", [])


@pytest.mark.fresh
def test_a_set_has_the_same_order_in_every_run_unless_the_user_seeds_it(project):
    project.evals("""
        @cases("only")
        def test_it(case):
            note(hash("refund"))
    """)
    project.env.pop("PYTHONHASHSEED", None)
    for env in ({}, {}, {"PYTHONHASHSEED": "7"}):
        project.evaluate(env=env)
    first, second, seeded = notes(project)
    assert first == second != seeded
