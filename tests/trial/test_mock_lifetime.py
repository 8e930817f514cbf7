"""A mock holds for as long as its trial's work, and for no other trial."""

import textwrap
import threading

import pytest

from every_kind_of_tool import shop
from projects import notes, statuses
from trials import Trial

__all__ = ["shop"]


@pytest.mark.parametrize("how", ["fork", "spawn", "reuse", "pytest"])
def test_a_conftest_makes_its_folder_safe_and_no_other(project, how):
    project.write("mail.py", "def send(to):\n    open('notes.txt', 'a').write(to + '\\n')")
    fixture = """
        @pytest.fixture(autouse=True)
        def safe(kensa_tools):
            kensa_tools.mock("send", returns="held")
    """
    test = """
        def agent(case):
            from mail import send
            return send(case.id)

        @cases({!r})
        def test_it(case, kensa_run):
            assert case.run(kensa_run) == {!r}
    """
    project.evals(textwrap.dedent(fixture) + textwrap.dedent(test.format("a", "held")), "test_a.py")
    project.evals(test.format("b", None), "test_b.py")
    if how == "pytest":
        run = project.pytest()
    else:
        run = project.evaluate("--isolation", how, "--workers", "1")
        assert [statuses(case) for case in run.cases.values()] == [["pass"]] * 2
    assert (run.code, notes(project)) == (0, ["b"]), run.text


@pytest.mark.parametrize("how", ["fork", "spawn"])
def test_a_mock_holds_until_the_trials_process_exits(project, how):
    project.evals("""
        import atexit

        def send(to):
            note("really sent")

        @cases("a")
        def test_it(case, kensa_tools):
            kensa_tools.mock(send, calls=lambda to: note("held"))
            case.run(lambda case: bool(atexit.register(send, "outbox")))
    """)
    run = project.evaluate("--isolation", how)
    assert (run.code, notes(project)) == (0, ["held"]), run.text


def test_mocks_that_will_be_undone_wait_for_the_agents_threads(shop, monkeypatch):
    with Trial() as trial:
        trial.open.tools.mock("give_back")
        trial.run((soon := threading.Timer(0.05, shop.give_back, [1, 29])).start)
    soon.join()
    assert shop.ran == []
    monkeypatch.setattr("kensa.trial.background_work.GRACE_S", 0.01)
    with Trial() as trial:
        trial.open.tools.mock("give_back")
        trial.run((late := threading.Timer(60, shop.give_back, [1, 29])).start)
    late.cancel()
    trial.passed("mocked tools raise")
