"""The examples of the README and of the pages that no other test runs."""

import re
import shlex

import pytest

import cli_reference
from doc_examples import examples
from projects import ROOT
from readme_project import readme_project

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_commands(project, page):
    lines = [line for block in examples(page, "bash") for line in block.splitlines()]
    assert lines
    for line in lines:
        expected = re.search(r"# exits (\d)(?! if a case)", line)
        run = project.python("-m", *shlex.split(line, comments=True))
        assert run.code == (int(expected[1]) if expected else 0), (line, run.text)


def test_the_readme_gets_a_first_verdict(project):
    with readme_project(project, pages=["README.md"]):
        run_commands(project, "README.md")
    assert 'tests="1" failures="0"' in (project.path / "junit.xml").read_text()


def test_writing_evals_and_running(project):
    project.env["PYTEST_ADDOPTS"] = "-p kensa"
    with readme_project(project):
        project.write("pyproject.toml", *examples("docs/running.md", "toml"))
        run_commands(project, "docs/running.md")


def test_scores(project):
    with readme_project(project, pages=["docs/scores.md"]):
        run_commands(project, "docs/scores.md")


def test_the_command_reference_is_current():
    assert cli_reference.PAGE.read_text() == cli_reference.generate(), "Run make update-examples"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
