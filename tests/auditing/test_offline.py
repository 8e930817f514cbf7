"""Neither an audit nor a replay sends a model request from outside a trial."""

import pytest

from audited_shop import SHOP, WEAK, having
from projects import notes

WARMED = """
    from kensa.pytest import run_fixture

    @run_fixture
    def warmed():
        return shop.run("W-1")

    @cases("A-1")
    def test_warm(case, kensa_run, warmed):
        case.run(kensa_run)
"""


def test_neither_a_run_fixture_nor_the_test_gets_to_run_the_agent(project, server, recorded):
    evals = """
    @cases("B-2")
    def test_twice(case, kensa_run):
        assert case.run(kensa_run) == kensa_run(case)
    """
    recorded(WARMED + evals)
    audit = project.kensa("audit", "--json")
    assert (server.log, notes(project)) == ([], ["agent"])  # As far as the fixture's first request.
    assert (audit.code, audit.cases["A-1"]["mutants"]) == (1, [])
    assert "from a run fixture, where none is recorded" in audit.cases["A-1"]["limited"]
    assert "outside case.run" in audit.json["unaudited"][0]["reason"]


@pytest.mark.parametrize("command", ["audit", "replay"])
@pytest.mark.parametrize(
    ("file", "text"),
    [("conftest.py", "import shop\nshop.run('W-1')"), ("shop.py", SHOP + "\n    run('W-1')")],
    ids=["conftest", "agent"],
)
def test_a_model_request_at_import_is_refused_by_name(
    project, server, recorded, file, text, command
):
    project.write(file, text)
    recorded(WEAK)
    finished = project.kensa(command)
    assert (server.log, finished.code) == ([], 2 if command == "audit" else 1)
    assert "at import or from a run fixture" in " ".join(finished.text.split())


@pytest.mark.parametrize("isolation", ["fork", "spawn", "reuse"])
def test_a_warm_up_that_may_fail_stops_neither_audit_nor_replay(
    project, server, recorded, isolation
):
    project.write("conftest.py", "import shop\ntry: shop.run('W-1')\nexcept OSError: pass\n")
    recorded(WEAK, "--isolation", isolation)
    audit = project.kensa("audit", "--json", "-k", "A-1")
    assert having(audit.cases["A-1"], "survived") >= {"do_nothing", "drop_call lookup"}
    assert project.kensa("replay", env={"KENSA_ISOLATION": isolation}).code == 0
    assert server.log == []


def test_a_replay_sends_no_request_of_a_run_fixture(project, server, recorded):
    recorded(WARMED)
    replay = project.kensa("replay", "--json")
    assert (server.log, replay.code) == ([], 1)
    assert "from a run fixture" in replay.cases["A-1"]["trials"][0]["message"]
