"""Variants, through real runs."""

import json
import subprocess

import pytest

from projects import notes, statuses
from scripted_model import ScriptedModel

# urllib, since an SDK takes a second to import for each variant.
AGENT = """
import json, os, urllib.request
from pathlib import Path

STYLE = os.getenv("STYLE", "plain")
PROMPT = Path(__file__).with_name("prompt.txt").read_text()

def post(path, **body):
    url, data = os.environ["OPENAI_BASE_URL"] + path, json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(url, data)) as reply:
        return json.load(reply)

def run(text):
    messages = [{"role": "user", "content": f"{STYLE} {PROMPT} {text}"}]
    reply = post("/chat/completions", model="gpt-4o", messages=messages)
    return reply["choices"][0]["message"]["content"]
"""
EVALS = """
import bot

def agent(case):
    return bot.run(case.input)

@cases("one", "two")
def test_it(case, kensa_run):
    said = case.run(kensa_run)
    note(said)
    assert "rude" not in said
"""
CHILD = """
import subprocess, sys

@cases("child")
def test_it(case):
    case.run(lambda _: subprocess.check_call([sys.executable, "-c", "import bot; bot.run('x')"]))
"""


def script(request):
    if request.schema:
        return json.dumps({"explanation": "Fine.", "evidence": [], "passed": True})
    return f"{request.model} {request.user_text}"


@pytest.fixture
def server(project):
    project.write("bot.py", AGENT)
    project.write("prompt.txt", "new")
    project.evals(EVALS)
    with ScriptedModel(script) as server:
        project.env |= server.env
        yield server


def git(project, *words):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    done = subprocess.run(["git", *who, *words], cwd=project.path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def outcomes(finished):
    return {(c["id"], c["variant"]): statuses(c) for c in finished.json["cases"]}


def test_a_grid_is_interleaved_and_replays(project, server):
    grid = ["--vary-model", "gpt-4o,gpt-4o-mini", "--vary", "STYLE=kind,rude"]
    finished = project.evaluate("--trials", 2, "-j", 1, *grid)
    run = finished.json
    assert finished.code == 1
    assert [(v["name"], v["pass_rate"]) for v in run["variants"]] == [
        ("gpt-4o, STYLE=kind", 1),
        ("gpt-4o, STYLE=rude", 0),
        ("gpt-4o-mini, STYLE=kind", 1),
        ("gpt-4o-mini, STYLE=rude", 0),
    ]
    assert [v["versus"] and v["versus"]["difference"] for v in run["variants"]] == [None, -1, 0, -1]
    assert run["variants"][0]["cost_usd"] > 10 * run["variants"][2]["cost_usd"] > 0
    assert run["warnings"] == []
    turns = [notes(project)[at : at + 4] for at in range(0, 16, 4)]
    for case, turn in zip(["one", "two"] * 2, turns, strict=True):
        models, styles = ("gpt-4o", "gpt-4o-mini"), ("kind", "rude")
        assert sorted(turn) == [f"{m} {s} new {case}" for m in models for s in styles]
    assert len({turn[0].rpartition(" ")[0] for turn in turns}) > 1

    server.log.clear()
    assert outcomes(project.kensa("replay", "--json")) == outcomes(finished)
    assert not server.log
    shown = project.kensa("show", "-k", "one (gpt-4o-mini, STYLE=rude)", "--json")
    assert list(outcomes(shown)) == [("one", "gpt-4o-mini, STYLE=rude")]


def test_the_judge_the_tests_own_calls_and_embeddings_keep_their_model(project, server):
    project.evals("""
        import bot

        def agent(case):
            bot.post("/embeddings", model="text-embedding-3-small", input="x")
            with record_llm_call(model="gpt-4o", cost_usd=5):
                return bot.run(case.input)

        @cases("one")
        def test_it(case, kensa_run):
            judge(case.run(kensa_run), "Is polite.", model="gpt-4o").require()
            bot.run("the test's own")
    """)
    config = '[tool.kensa.variants.cheap]\nenv = { OPENAI_API_KEY = "sk-other-0123456789abcdef" }'
    project.write("pyproject.toml", config)
    finished = project.evaluate("--variant", "cheap", "--vary-model", "gpt-4o-mini")
    assert finished.code == 0, finished.text
    (trial,) = finished.cases["one"]["trials"]
    assert (trial["llm_turns"], trial["cost_usd"] < 0.001) == (1, True)
    asked = [each.request for each in server.log]
    assert [r.model for r in asked] == ["text-embedding-3-small", "gpt-4o-mini", "gpt-4o", "gpt-4o"]
    assert asked[2].headers["authorization"] == f"Bearer {server.env['OPENAI_API_KEY']}"
    stored = (path for path in (project.path / ".kensa").rglob("*") if path.is_file())
    assert not any(b"sk-other" in path.read_bytes() for path in stored)


@pytest.mark.parametrize("isolation", ["fork", "spawn", "reuse"])
def test_files_from_git_and_from_a_path_leave_the_tree_alone(project, server, isolation):
    project.env.pop("PYTHONDONTWRITEBYTECODE", None)
    project.write(".gitignore", ".kensa\nnotes.txt\n__pycache__\n")
    project.write("prompt.txt", "old")
    project.write("bot.py", AGENT.replace('"plain"', '"olden"'))
    git(project, "init", "-b", "main")
    git(project, "add", ".")
    git(project, "commit", "-m", "Old")
    project.write("prompt.txt", "new")
    project.write("bot.py", AGENT)
    project.write("other.txt", "other")
    files = 'files = { "bot.py" = "git:main", "prompt.txt" = "other.txt" }'
    project.write("pyproject.toml", f"[tool.kensa.variants.before]\n{files}")
    before = git(project, "status", "--porcelain"), (project.path / "bot.py").stat().st_mtime_ns
    options = ["--case", "one", "--isolation", isolation]
    finished = project.evaluate(*options, "--variant", "before", "--variant", "current")
    assert sorted(notes(project)) == ["gpt-4o olden other one", "gpt-4o plain new one"]
    assert (finished.code, finished.json["warnings"]) == (0, [])
    after = git(project, "status", "--porcelain"), (project.path / "bot.py").stat().st_mtime_ns
    assert after == before
    assert project.python("-c", "import bot; print(bot.STYLE)").out == "plain\n"
    assert project.processes() == []


def test_a_varied_file_is_also_read_through_a_link(project, server):
    project.write("other.txt", "other")
    (project.path / "current.txt").symlink_to("prompt.txt")
    project.write("bot.py", AGENT.replace("prompt.txt", "current.txt"))
    project.evaluate("--case", "one", "--vary-file", "prompt.txt=prompt.txt,other.txt")
    assert sorted(notes(project)) == ["gpt-4o plain new one", "gpt-4o plain other one"]


def test_a_variable_that_does_nothing_is_warned_of(project, server):
    project.write("bot.py", AGENT.replace("{text}", "{text} {__import__('time').time()}"))
    finished = project.evaluate("--vary", "STILE=kind,rude")
    assert [each["code"] for each in finished.json["notices"]] == ["same_requests"]


def test_a_variant_that_did_not_take_effect_never_passes(project, server):
    project.evals("""
        import subprocess, sys
        import bot
        if os.environ["STYLE"] == "lost":
            os.environ["STYLE"] = "plain"

        def agent(case):
            if case.id == "child":
                return subprocess.check_call([sys.executable, "-c", "import bot; bot.run('x')"])
            with record_llm_call(model="gpt-4o", input_tokens=1, output_tokens=1):
                return "Hello"

        @cases("child", "recorded")
        def test_it(case, kensa_run):
            case.run(kensa_run)
    """)
    finished = project.evaluate("--vary-model", "gpt-4o-mini", "--vary", "STYLE=kind,lost")
    codes = [case["trials"][0]["error_code"] for case in finished.json["cases"]]
    assert codes == ["model_unchanged", "variable_replaced"] * 2
    project.write("other.txt", "other")
    project.evals(CHILD, "test_child.py")
    options = ["tests/evals/test_child.py", "--vary-file", "prompt.txt=prompt.txt,other.txt"]
    cases = project.evaluate(*options).json["cases"]
    assert [case["trials"][0]["error_code"] for case in cases] == [None, "file_unread"]
    server.log.clear()
    options = ["tests/evals/test_child.py", "--gateway", "--vary-model", "gpt-4o-mini"]
    assert project.evaluate(*options).code == 0
    assert [each.request.model for each in server.log] == ["gpt-4o-mini"]


def test_the_cap_resume_and_failed(project, server):
    project.write("other.txt", "rude")
    options = ["--trials", 3, "--vary-file", "prompt.txt=prompt.txt,other.txt"]
    capped = project.evaluate(*options, "--max-cost", 0.0018)
    assert (capped.code, len(server.log)) == (3, 4)
    project.write("other.txt", "edited")
    assert "prompt.txt=other.txt changed since it began" in project.kensa("eval", "--resume").err
    project.write("other.txt", "rude")
    resumed = project.evaluate("--resume", "--max-cost", 1)
    assert [each["pass_rate"] for each in resumed.json["variants"]] == [1, 0]
    assert (resumed.json["complete"], len(server.log)) == (True, 12)
    assert outcomes(project.evaluate("--failed")) == outcomes(resumed)


def test_shards_keep_a_cases_variants_together_and_merge_against_a_baseline(project, server):
    project.evaluate("--trials", 5, "--json-report", "base.json")
    for n in (1, 2):
        options = ["--shard", f"{n}/2", "--json-report", f"{n}.json", "--baseline", "base.json"]
        shard = project.evaluate("--trials", 5, "--vary", "STYLE=kind,rude", *options)
        assert len({case for case, _ in outcomes(shard)}) == 1
    merged = project.kensa("merge", "1.json", "2.json", "--baseline", "base.json", "--json")
    assert merged.json["variants"][1]["versus"]["finding"] == "worse"
    assert (merged.code, merged.json["comparison"]["regressed_variants"]) == (1, ["STYLE=rude"])
    compared = project.kensa("compare", "base.json", "--json").json["variants"]
    assert [each["pass_rate"] for each in compared] == [1, 1, 0]


def test_a_fault_under_one_variant_costs_the_others_nothing(project):
    project.evals("""
        import signal
        if os.environ["MODE"] == "unimportable":
            os._exit(1)

        @cases("one", "two")
        def test_it(case):
            if os.environ["MODE"] == "killer" and case.id == "one":
                os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(0.2)
    """)
    finished = project.evaluate("-j", 4, "--vary", "MODE=unimportable,killer,fine")
    assert outcomes(finished) == {
        ("tests/evals/test_it.py", "MODE=unimportable"): ["collection"],
        ("one", "MODE=killer"): ["crash"],
        ("two", "MODE=killer"): ["pass"],
        ("one", "MODE=fine"): ["pass"],
        ("two", "MODE=fine"): ["pass"],
    }
    assert finished.json["variants"][0]["name"] == "MODE=unimportable"
    assert project.processes() == []


def test_a_suspect_is_confirmed_under_its_own_variant(project, server):
    project.evaluate("--trials", 3, "--case", "one")
    options = ["--case", "one", "--baseline", "latest", "--isolation", "spawn", "-j", 2]
    finished = project.evaluate("--trials", 3, "--vary", "STYLE=kind,rude", *options)
    (change,) = finished.json["comparison"]["changes"]
    assert (finished.code, change["variant"], change["suspect"]) == (1, "STYLE=rude", "confirmed")
    assert [bool(case["confirming_trials"]) for case in finished.json["cases"]] == [False, True]


def test_a_cached_run_and_blame_keep_to_their_variant(project, server):
    options = ["--case", "one", "--vary-model", "gpt-4o,rude"]
    first = project.evaluate(*options)
    server.log.clear()
    assert outcomes(project.evaluate(*options, "--cached", "latest")) == outcomes(first)
    assert not server.log
    assert project.kensa("blame", "-k", "one (rude)").code == 0
    assert {each.request.model for each in server.log} == {"rude"}


def test_a_run_fixture_is_set_up_once_under_the_first_variant(project):
    project.evals("""
        from kensa.pytest import run_fixture
        STYLE = os.environ["STYLE"]

        @run_fixture
        def shared():
            return STYLE

        @cases("one")
        def test_it(case, shared):
            note(STYLE, shared)
    """)
    finished = project.evaluate("--vary", "STYLE=a,b")
    assert sorted(notes(project)) == ["a a", "b a"]
    assert [each["code"] for each in finished.json["notices"]] == ["run_fixture_shared"]
