"""`kensa blame`, through real runs."""

import json
import shutil

import pytest

from idea_folder import kensa_in
from planted_agent import EVALS, PlantedModel
from projects import Project
from scripted_model import Reply, ScriptedModel


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Two shards, merged, in which reply 2 of 4 doomed every trial."""
    project = Project(tmp_path_factory.mktemp("blame"))
    project.evals(EVALS)
    with ScriptedModel(PlantedModel(4, 2, before=0)) as server:
        shards = [project.evaluate("--shard", f"{n}/2", env=server.env).json for n in (1, 2)]
    kensa_in(project, "merge", *(shard["run_id"] for shard in shards))
    return project.path


@pytest.fixture
def model():
    with ScriptedModel(PlantedModel(4, 2)) as server:
        yield server


@pytest.fixture
def blame(project, recorded, model):
    shutil.copytree(recorded, project.path, dirs_exist_ok=True)

    def run(case, *args, **env):
        model.log.clear()
        return project.kensa("blame", "-k", case, "--trials", 5, *args, env=model.env | env)

    return run


def test_it_names_the_reply_and_stores_the_finding_but_no_run(project, blame, model):
    before = kensa_in(project, "runs", "--json").json
    finished = blame("plain", "--json")
    found = finished.json
    assert (finished.code, found["schema"], found["case"]) == (0, "kensa.blame/1", "plain")
    assert (found["trial"], found["reply"], found["tool"]) == (1, 2, "turn")
    assert {"kept": 1, "passes": 5, "trials": 5} in found["points"]
    # Only the replies that were not kept are sent, or paid for.
    assert len(model.log) == sum((4 - each["kept"]) * each["trials"] for each in found["points"])
    assert found["known_spend_usd"] == pytest.approx(len(model.log) * 27e-6)
    assert finished.err.index("Likely spend: $") < finished.err.index("Keeping")
    assert "tools run again" in finished.err

    assert kensa_in(project, "runs", "--json").json == before
    assert kensa_in(project, "show", "-k", "plain", "--json").cases["plain"]["trials"][0][
        "blame"
    ] == json.loads(finished.out)
    for more in ([], ["--trial", "1"]):
        shown = kensa_in(project, "show", "-k", "plain", *more).out
        assert 'Reply 2 decides it: turn(road="bad")' in shown

    capped = blame("plain", "--json", "--max-cost", "0.0002")
    assert (capped.code, capped.json["reply"], capped.json["outcome"]) == (3, None, "more_trials")
    assert 0 < len(model.log) * 27e-6 <= 0.00022
    assert "Reply 2 decides it" in kensa_in(project, "show", "-k", "plain").out


def test_a_crash_is_blamed_and_what_it_spent_is_counted(blame, model):
    found = blame("crash", "--json").json
    assert found["reply"] == 2
    assert found["known_spend_usd"] == pytest.approx(len(model.log) * 27e-6)


def test_calls_made_at_the_same_time_get_the_right_answer(blame):
    assert blame("parallel", "--json").json["said"] == 'turn(road="bad")'


def test_a_recording_that_no_longer_matches_costs_nothing(blame, model):
    changed = blame("plain", STOCK="4")
    assert (changed.code, model.log) == (2, [])
    assert "Request 2 by the agent no longer matches" in changed.err
    assert "messages[2].content" in changed.err


def test_a_new_id_is_named_with_the_pattern_that_cures_it(project, blame, model):
    stopped = blame("ticket")
    assert (stopped.code, model.log) == (2, [])
    cure = stopped.err.rpartition("[tool.kensa]: ")[2].splitlines()[0]
    project.write("pyproject.toml", f"[tool.kensa]\n{cure}")
    assert blame("ticket", "--json").json["reply"] == 2


def test_a_trial_that_passes_today_blames_no_reply_for_nothing(blame, model):
    finished = blame("plain", LENIENT="1")
    assert (finished.code, model.log) == (0, [])
    assert "No one reply decides it: with every reply kept" in finished.out


def test_errors_that_are_not_the_agents_stop_the_search_and_count_for_nothing(blame, model):
    model.script = lambda request: Reply("Wrong key.", status=401)
    finished = blame("plain", "--json")
    assert (finished.code, finished.json["reply"]) == (3, None)
    assert [point["trials"] for point in finished.json["points"]] == [0]
    assert "provider error" in finished.json["stopped"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["stored"], "previous_response_id"),
        (["absent"], "Its cases: plain, ticket"),
        (["plain or ticket"], "Name one: plain, ticket."),
        (["plain", "--trial", "2"], "no failed trial 2. These failed: 1."),
    ],
)
def test_what_cannot_be_blamed_is_refused_by_name(project, recorded, arguments, said):
    shutil.copytree(recorded, project.path, dirs_exist_ok=True)
    finished = project.kensa("blame", "-k", *arguments)
    assert (finished.code, finished.out) == (2, "")
    assert said in finished.err
