"""A real two-node Ray cluster on this machine. Run it with `make test-cluster`."""

import collections
import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from projects import notes, statuses, wait_until

ADDRESS = "127.0.0.1:6399"
KEY = "shop-0123456789-secret"
RAY_ENV = {
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "1000",
}


def start_node(name, *flags):
    command = [Path(sys.executable).with_name("ray"), "start", "--block", "--num-cpus=2", *flags]
    command += ["--disable-usage-stats", "--object-store-memory=100000000"]
    env = os.environ | RAY_ENV | {"NODE": name, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    node = subprocess.Popen(
        [*command, "--node-ip-address=127.0.0.1"],
        env=env,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),  # As `ray start &` does.
    )
    assert any("runtime started" in line for line in node.stdout)
    return node


def kill_node(node):
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [*psutil.Process(node.pid).children(recursive=True), node]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    node.stdout.close()
    node.wait()


@pytest.fixture(scope="module")
def cluster():
    interfaces = [name for name, addresses in psutil.net_if_addrs().items() if has_ip(addresses)]
    assert interfaces == ["lo"], "Ray must have only loopback: use `make test-cluster`."
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as nodes:
        flags = ["--head", "--port=6399", "--include-dashboard=false", f"--temp-dir={folder}"]
        nodes.callback(kill_node, start_node("head", *flags))
        second = start_node("second", f"--address={ADDRESS}")
        nodes.callback(kill_node, second)
        yield second, Path(folder)


def has_ip(addresses):
    return any(each.family in (socket.AF_INET, socket.AF_INET6) for each in addresses)


def test_only_named_variables_travel_and_logs_come_back(project, cluster):
    project.write(".env", "HIDDEN=1")
    project.write("shop.py", "OPEN = True")
    project.evals("""
        import shop

        def agent(case):
            with record_tool_call("login", arguments={"with": os.environ["SHOP_KEY"]}):
                if case.id == "crash":
                    os.abort()

        @cases("fine", "crash")
        def test_it(case, kensa_run):
            case.run(kensa_run)
            assert os.environ["NODE"] and "UNNAMED" not in os.environ and not Path(".env").exists()
    """)
    env = RAY_ENV | {"SHOP_KEY": KEY, "UNNAMED": "1"}
    run = project.evaluate("--ray", ADDRESS, "--ray-env", "SHOP_KEY", env=env)
    assert [statuses(case) for case in run.cases.values()] == [["pass"], ["crash"]]
    assert run.cases["fine"]["trials"][0]["tools"] == ["login"]
    assert "login" in next(project.path.glob(".kensa/traces/runs/*/000001.jsonl")).read_text()
    files = [
        path for top in (project.path, cluster[1]) for path in top.rglob("*") if path.is_file()
    ]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]


def test_a_suspect_is_confirmed_on_the_cluster(project, cluster):
    project.evals("""
        @pytest.mark.kensa(trials=2)
        @cases("a")
        def test_it(case):
            assert "NODE" not in os.environ
    """)
    assert project.evaluate().code == 0
    run = project.evaluate("--ray", ADDRESS, "--baseline", "latest", env=RAY_ENV)
    assert [each["index"] for each in run.cases["a"]["confirming_trials"]] == [3, 4, 5, 6, 7, 8]
    assert (run.code, run.json["comparison"]["changes"][0]["suspect"]) == (1, "confirmed")


def test_each_variant_has_its_own_host_on_a_node(project, cluster):
    project.write("prompt.txt", "usual")
    project.write(".kensa/other.txt", "other")
    project.evals("""
        SEEN = os.environ["STYLE"] + " " + Path("prompt.txt").read_text()

        @cases("a")
        def test_it(case, record_property):
            assert os.environ["NODE"]
            record_property("seen", SEEN)
    """)
    grid = ("--vary", "STYLE=a,b", "--vary-file", "prompt.txt=prompt.txt,.kensa/other.txt")
    run = project.evaluate("--ray", ADDRESS, "--trials", 2, *grid, env=RAY_ENV).json
    seen = [[trial["properties"]["seen"] for trial in case["trials"]] for case in run["cases"]]
    assert seen == [[each] * 2 for each in ("a usual", "a other", "b usual", "b other")]


def test_a_run_fixture_runs_once_here_and_the_run_can_be_audited(project, cluster):
    project.evals(f"""
        from kensa.pytest import run_fixture

        @run_fixture
        def server():
            note("up", os.getenv("NODE"), file="{project.path}/notes.txt")
            yield dict(port=5432)
            note("down", file="{project.path}/notes.txt")

        @cases("a", "b")
        def test_it(case, server, record_property):
            record_property("node", os.getenv("NODE"))
            assert case.run(lambda case: [case.id, server["port"]]) == [case.id, 5432]
    """)
    run = project.evaluate("--ray", ADDRESS, "--trials", 3, env=RAY_ENV)
    assert [statuses(case) for case in run.cases.values()] == [["pass"] * 3] * 2
    assert all(trial["properties"]["node"] for trial in run.cases["a"]["trials"])
    assert notes(project) == ["up None", "down"]
    mutants = project.kensa("audit", "--json").cases["a"]["mutants"]
    assert [each["outcome"] for each in mutants] == ["caught"] * 2


def test_an_interrupted_run_resumes(project, cluster):
    project.evals(f"""
        @cases("a", "b")
        def test_it(case):
            note("began", file="{project.path}/notes.txt")
            time.sleep(0 if Path("{project.path}/released").exists() else 600)
    """)
    with project.start("-m", "kensa", "eval", "--ray", ADDRESS, env=RAY_ENV) as runner:
        wait_until(lambda: len(notes(project)) == 2)
        runner.send_signal(signal.SIGINT)
        runner.communicate()
    assert runner.returncode == 130
    project.write("released", "")
    assert project.evaluate("--resume", "--ray", ADDRESS, env=RAY_ENV).code == 0


def test_a_missing_cluster_is_one_message(project):
    project.evals("def test_it(): pass")
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        run = project.kensa("eval", "--ray", f"127.0.0.1:{ours.getsockname()[1]}")
    assert (run.code, len(run.err.splitlines())) == (2, 1)


@pytest.mark.parametrize("token", [{}, {"RAY_AUTH_TOKEN": "0" * 64}], ids=["missing", "wrong"])
def test_a_refused_token_is_named(project, cluster, token):
    project.evals("def test_it(): pass")
    run = project.kensa("eval", "--ray", ADDRESS, env={"HOME": str(project.path)} | token)
    assert run.code == 2
    assert "token" in run.err and "Traceback" not in run.err


def test_the_cluster_gives_the_local_verdicts_and_reports_its_cost(project, cluster):
    project.evals("@cases('a')\ndef test_it(case): pass")
    for name, where in (("local", []), ("Ray", ["--ray", ADDRESS])):
        seconds = []
        for trials in (20, 420):
            began = time.perf_counter()
            run = project.evaluate("-j4", "--trials", trials, *where, env=RAY_ENV)
            seconds.append(time.perf_counter() - began)
            assert statuses(run.cases["a"]) == ["pass"] * trials
        each_ms = (seconds[1] - seconds[0]) / 400 * 1000
        print(f"\n{name}: {seconds[0]:.1f} s for 20 empty trials, then {each_ms:.1f} ms each")


def test_each_trial_is_recorded_once_when_a_node_is_killed(project, cluster):
    project.evals(f"""
        @pytest.mark.kensa(trials=4)
        @cases(*"abcdef")
        def test_it(case):
            note(os.environ["NODE"], file="{project.path}/notes.txt")
            time.sleep(600 if os.environ["NODE"] == "second" else 0.5)
    """)
    with project.start("-m", "kensa", "eval", "--json", "--ray", ADDRESS, env=RAY_ENV) as runner:
        wait_until(lambda: "second" in notes(project) and notes(project).count("head") > 4)
        kill_node(cluster[0])
        out, err = runner.communicate()
    assert runner.returncode == 0, err
    assert [statuses(case) for case in json.loads(out)["cases"]] == [["pass"] * 4] * 6
    journal = next(project.path.glob(".kensa/traces/runs/*/events.jsonl")).read_text()
    events = collections.Counter(json.loads(line)["event"] for line in journal.splitlines())
    assert events["TrialFinished"] == notes(project).count("head") == 24
    assert events["AttemptLost"] >= 1
