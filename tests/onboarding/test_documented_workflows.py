"""Runs the `kensa` steps of the workflows in docs/ci.md. `make test-workflows` lints the rest."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from doc_examples import examples

PLAIN, MATRIX = (yaml.safe_load(text)["jobs"] for text in examples("docs/ci.md", "yaml"))
EVALS = """
    import pytest
    from kensa.pytest import kensa_case

    @pytest.mark.parametrize("case", [kensa_case(id=name, input=name) for name in "abcd"])
    def test_letters(case):
        assert case.run(lambda case: case.input) != "c"
"""


@pytest.fixture
def run_job(project):
    project.write("tests/evals/test_letters.py", EVALS)
    path = f"{Path(sys.executable).parent}{os.pathsep}{project.env['PATH']}"

    def run(job, **env):
        (command,) = [s["run"] for s in job["steps"] if s.get("run", "").startswith("kensa ")]
        env = project.env | env | {"PATH": path}
        return subprocess.run(["bash", "-ec", command], cwd=project.path, env=env).returncode

    return run


def verdicts(project):
    run = json.loads((project.path / "kensa-run.json").read_text())
    return [(case["id"], case["verdict"]) for case in run["cases"]]


def test_one_job(project, run_job):
    assert run_job(PLAIN["evals"]) == 1
    assert verdicts(project) == [("a", "pass"), ("b", "pass"), ("c", "fail"), ("d", "pass")]


def test_the_matrix(project, run_job):
    shards = MATRIX["shard"]["strategy"]["matrix"]["shard"]
    for shard in shards:
        run_job(MATRIX["shard"], SHARD=str(shard), SHARDS=str(len(shards)))
    assert run_job(MATRIX["merge"]) == 1
    assert verdicts(project) == [("a", "pass"), ("b", "pass"), ("c", "fail"), ("d", "pass")]
