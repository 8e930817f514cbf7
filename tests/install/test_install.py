"""Kensa as users get it: in a clean environment, far from the checkout."""

import subprocess
import sys

import pytest

from projects import ROOT, Project
from readme_project import readme_project


def call(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    source = f"git+{ROOT.as_uri()}"
    if request.param == "wheel":
        call("git", "clone", "--quiet", ROOT, folder / "clone")
        call(sys.executable, "-m", "build", "--outdir", folder, folder / "clone")
        source = next(folder.glob("*.whl"))
    call(sys.executable, "-m", "venv", folder / "venv")
    call(folder / "venv/bin/pip", "install", "--quiet", "-c", ROOT / "constraints.txt", source)
    return folder / "venv"


def test_the_main_job_runs(installed, tmp_path):
    kensa = installed / "bin" / "kensa"
    with readme_project(Project(tmp_path)) as project:
        del project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]
        place = {"cwd": project.path, "env": project.env}
        out = call(kensa, "eval", "--junit-xml=junit.xml", "--html-report=report.html", **place)
        assert "no_receipt" in out
        assert "= kensa =" in call(installed / "bin" / "python", "-m", "pytest", **place)
    assert "no_receipt" in (tmp_path / "junit.xml").read_text()
    assert "no_receipt" in (tmp_path / "report.html").read_text()


def test_every_file_of_the_package_is_shipped_and_nothing_else(installed):
    site = next(installed.glob("lib/*/site-packages"))
    tracked = call("git", "ls-tree", "-r", "--name-only", "HEAD", "kensa", "plugin", cwd=ROOT)
    names = [name.removeprefix("plugin/") for name in tracked.split()]
    assert "kensa/py.typed" in names
    assert [name for name in names if not (site / name).exists()] == []
    assert not [name for name in ("plugin", "tests", "fixtures") if (site / name).exists()]
    assert (
        next(site.glob("kensa_runner-*/licenses/LICENSE")).read_text().strip().startswith("Apache")
    )


def test_version_and_shell_completion(installed, tmp_path):
    kensa = installed / "bin" / "kensa"
    assert call(kensa, "--version", cwd=tmp_path).startswith("kensa 0.")
    typed = {
        "_KENSA_COMPLETE": "complete_bash",
        "COMP_WORDS": "kensa eval --tri",
        "COMP_CWORD": "2",
    }
    assert call(kensa, env=typed, cwd=tmp_path).split() == ["--trials", "--trial-timeout"]
