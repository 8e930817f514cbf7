"""Times whole processes on the benchmark's project, against the scripted server."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from scripted_model import Call, Reply, ScriptedModel

HERE = Path(__file__).parent
KENSA = str(Path(sys.executable).with_name("kensa"))
CALLS_PER_TRIAL = 3
QUIET = {"LOGFIRE_IGNORE_NO_CONFIG": "1", "LOGFIRE_SEND_TO_LOGFIRE": "false", "DO_NOT_TRACK": "1"}


def script(request):
    tools = ["lookup_customer", "get_order"][len(request.tool_results) :]
    return Reply(calls=[Call(tools[0], {"id": "7"})]) if tools else "It has shipped."


@contextmanager
def bench_project(cases, latency_s=0.0, max_concurrent=None, **variables):
    """Gives the options for `subprocess`, and the server."""
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedModel(script, latency_s, max_concurrent) as server,
    ):
        shutil.copytree(HERE / "project", folder, dirs_exist_ok=True)
        env = os.environ | server.env | QUIET | {"BENCH_CASES": str(cases)} | variables
        env.pop("PYTHONPATH", None)
        yield {"cwd": folder, "env": env | {"XDG_DATA_HOME": folder}}, server


def wall_s(command, place, server=None, trials=0):
    """A run counts only if it passed and the server answered every call."""
    if server:
        server.log.clear()
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, **place)
    elapsed_s = time.perf_counter() - began
    answered = sum(each.reply.status == 200 for each in server.log) if server else 0
    if done.returncode or answered < trials * CALLS_PER_TRIAL:
        output = done.stdout[-2000:] + done.stderr[-2000:]
        sys.exit(f"{command} exited {done.returncode} after {answered} calls:\n{output}")
    return elapsed_s


def medians(measures, rounds=3):
    """Interleaved, so that a slow minute on the machine falls on every one alike."""
    samples = [{name: measure() for name, measure in measures.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in samples) for name in measures}
