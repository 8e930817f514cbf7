"""Kensa against itself: start-up, growth, memory and a narrow provider. Name some, or get all."""

import contextlib
import functools
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from timing import CALLS_PER_TRIAL, KENSA, bench_project, medians, wall_s

PYTEST = [sys.executable, "-m", "pytest", "-q"]
EMPTY_APP = "import typer; app = typer.Typer(); app.command()(lambda: None); app()"


def ratio(name, place, measured, against, rounds):
    commands = {"measured": measured, "against": against}
    times = medians({n: functools.partial(wall_s, c, place) for n, c in commands.items()}, rounds)
    measured_s, against_s = times.values()
    print(f"{name}: {measured_s:.3f} s / {against_s:.3f} s = {measured_s / against_s:.2f}")


def start_up():
    with bench_project(1) as (place, _):
        empty = [sys.executable, "-c", EMPTY_APP, "--help"]
        ratio("--help / an empty Typer app's", place, [KENSA, "--help"], empty, 15)
        ratio("one trial / plain pytest", place, [KENSA, "eval"], [*PYTEST, "tests/evals"], 7)
        tests = "".join(f"def test_{number}(): pass\n" for number in range(500))
        Path(place["cwd"], "test_units.py").write_text(tests)
        units = [*PYTEST, "test_units.py"]
        ratio("500 unit tests / no plugin", place, units, [*units, "-p", "no:kensa"], 31)


def cpu_s(command, place):
    before = sum(os.times()[2:4])
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True, **place)
    return sum(os.times()[2:4]) - before


def spawning():
    """The difference of two runs, so that the runner's and the host's start-up cancel."""
    spawn = [KENSA, "eval", "--isolation=spawn", "-j1"]
    with bench_project(1) as (place, _):
        test = "import bench_agent\ndef test_it(): assert bench_agent.run('Hi')"
        Path(place["cwd"], "test_bare.py").write_text(test)
        commands = {
            "few": [*spawn, "--trials=1"],
            "more": [*spawn, "--trials=6"],
            "bare": [*PYTEST, "-p", "no:kensa", "test_bare.py"],
        }
        times = medians({n: functools.partial(cpu_s, c, place) for n, c in commands.items()}, 5)
    each_s, bare_s = (times["more"] - times["few"]) / 5, times["bare"]
    print(
        f"CPU of a spawned trial / pytest: {each_s:.2f} s / {bare_s:.2f} s = {each_s / bare_s:.2f}"
    )


def peak_mb(command, place, read_bytes):
    began, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, **place) as runner:
        while runner.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, read_bytes(runner))
            time.sleep(0.2)
    if runner.returncode:
        sys.exit(f"{command} exited {runner.returncode}")
    return peak / 1e6, time.perf_counter() - began


def growth():
    for trials in (1000, 10_000):
        with bench_project(trials // 5) as (place, _):
            command = [KENSA, "eval", "--trials=5", "-j2"]
            mb, seconds = peak_mb(command, place, lambda runner: runner.memory_info().rss)
        print(f"{trials:,} trials: {seconds / trials * 1000:.1f} ms each, runner {mb:.0f} MB")


def memory():
    def pss(runner):
        return sum(each.memory_full_info().pss for each in [runner, *runner.children(True)])

    with bench_project(64, latency_s=3) as (place, server):
        mb, _ = peak_mb([KENSA, "eval", "-j64"], place, pss)
    print(f"{server.peak_concurrency} trials at once: {mb:.0f} MB in all (PSS)")


def narrow_provider():
    with bench_project(40, latency_s=0.5, max_concurrent=8) as (place, server):
        seconds = wall_s([KENSA, "eval", "--trials=5"], place, server, 200)
    refused = sum(each.reply.status == 429 for each in server.log)
    floor_s = 200 / 8 * CALLS_PER_TRIAL * 0.5
    print(f"8 requests at a time: {seconds:.1f} s = {seconds / floor_s:.2f} floors, {refused} 429s")


if __name__ == "__main__":
    for measure in (start_up, spawning, growth, memory, narrow_provider):
        if measure.__name__ in sys.argv or not sys.argv[1:]:
            measure()
