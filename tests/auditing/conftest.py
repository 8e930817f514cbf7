import pytest

from audited_shop import AGENT, SHOP, script
from scripted_model import ScriptedModel


@pytest.fixture
def server():
    with ScriptedModel(script) as server:
        yield server


@pytest.fixture
def recorded(project, server):
    """Runs the evals, and then forgets that anything ran."""
    project.write("shop.py", SHOP)
    project.env |= server.env

    def record(evals, *args):
        project.evals(AGENT + evals)
        run = project.evaluate(*args)
        assert run.code == 0, run.err
        (project.path / "notes.txt").unlink(missing_ok=True)
        server.log.clear()
        return run

    return record
