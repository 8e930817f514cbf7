import os
import random
import subprocess
import sys
import time

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kensa.process import platform
from kensa.records.control import TrialEnded
from kensa.records.trial import Trial, TrialId
from kensa.runner import concurrency as width_module
from kensa.runner.concurrency import MAX_AUTO, AutoConcurrency, choose_concurrency
from kensa.runner.stopping import Budget
from projects import notes


def trial_id(number):
    return TrialId(test="t", case="c", index=number)


def ended(number=0, **usage):
    return TrialEnded(
        id=trial_id(number), trial=Trial(index=1, status="pass", wall_ms=1000), **usage
    )


def ramped(width):
    while width.may_grow and width.reason != "memory is short":
        width.grow([])
    return width


def test_auto_grows_only_while_a_core_is_idle_and_stops_at_its_limit():
    width = AutoConcurrency(2)
    width.grow([None, None, None])
    assert (width.value, width.reason) == (2, "CPU is busy")
    assert ramped(width).value == MAX_AUTO


def test_auto_stops_growing_when_memory_is_short(monkeypatch):
    monkeypatch.setattr(width_module.platform, "free_memory_bytes", lambda: 100 << 20)
    assert ramped(AutoConcurrency(2)).value == 2


def test_auto_falls_to_what_the_provider_admitted_and_later_recovers():
    width = ramped(AutoConcurrency(2))
    for number in (1, 2, 3, 3):
        width.throttled(trial_id(number), in_flight=11)
    assert (width.value, width.reason) == (8, "the provider answered 429")
    for _ in range(31):
        width.ended(ended())
    assert ramped(width).value == 8
    for _ in range(200):
        width.ended(ended())
    assert ramped(width).value > 16


@pytest.mark.parametrize("usage", [{"starved_s": 0.5}, {"cpu_s": 0.7}])
def test_auto_backs_off_when_trials_compete_for_cpu(usage):
    width = ramped(AutoConcurrency(2))
    for _ in range(3 * MAX_AUTO):
        width.ended(ended(**usage))
    assert (width.value, width.reason) == (2, "trials compete for CPU")


def test_auto_widens_again_once_trials_only_wait():
    width = ramped(AutoConcurrency(2))
    for _ in range(200):
        width.ended(ended(starved_s=0.5))
    for _ in range(MAX_AUTO + 6):
        ramped(width).ended(ended(cpu_s=0.01))
    assert ramped(width).value == MAX_AUTO


def test_shared_fixtures_hold_auto_at_4_but_not_an_explicit_width():
    assert choose_concurrency("auto", ["database"], None).value == 4
    assert choose_concurrency(9, ["database"], None).value == 9


def test_the_projects_own_fixtures_count_as_shared_and_pytests_do_not(project):
    project.evals("""
        @pytest.fixture(scope=os.environ["SCOPE"])
        def database(tmp_path_factory): pass

        @pytest.mark.kensa(trials=8)
        def test_it(database):
            scope = os.environ["SCOPE"]
            note(os.environ["KENSA_WORKER"], file=scope)
            while len(Path(scope).read_text().split()) < (8 if scope == "function" else 4):
                time.sleep(0.2)
    """)
    for scope, slots in (("module", 4), ("function", 8)):
        assert project.evaluate(env={"SCOPE": scope}).code == 0
        assert len(set(notes(project, scope))) == slots


@given(st.floats(0.001, 0.15), st.integers(1, 64), st.integers().map(random.Random))
def test_like_trials_end_within_a_tenth_of_the_cap(mean_usd, width, seeded):
    budget, spent_usd, in_flight = Budget(1.0), 0.0, 0
    while True:
        while in_flight < width and budget.allows(spent_usd, [None] * in_flight):
            in_flight += 1
        if not in_flight:
            break
        cost_usd = mean_usd * seeded.uniform(0.97, 1.03)
        budget.note(Trial(index=1, status="pass", known_spend_usd=cost_usd))
        spent_usd, in_flight = spent_usd + cost_usd, in_flight - 1
    assert 0.9 <= spent_usd <= 1.1


def spend_under(cap_usd, trials, variants=0):
    """Of (variant, spent, saved) for each trial, started as early as the budget allows."""
    budget, spent_usd, waiting, flying = Budget(cap_usd, variants), 0.0, [*trials], []
    while True:
        while waiting and len(flying) < MAX_AUTO:
            if not budget.allows(spent_usd, [each[0] for each in flying], waiting[0][0]):
                break
            flying.append(waiting.pop(0))
        if not flying:
            return spent_usd, len(waiting)
        variant, usd, saved_usd = flying.pop(0)
        budget.note(
            Trial(index=1, status="pass", known_spend_usd=usd, saved_usd=saved_usd), variant
        )
        spent_usd += usd


@given(st.floats(0.001, 0.3), st.floats(1, 50))
def test_a_dear_variant_is_not_priced_as_the_mean_of_all(dear_usd, ratio):
    trials = [("cheap", dear_usd / ratio, 0.0), ("dear", dear_usd, 0.0)] * 1000
    assert 1 - dear_usd <= spend_under(1.0, trials, 2)[0] <= 1.1 + 1e-6


@pytest.mark.parametrize("judge_usd", [0.0, 0.001])
def test_after_served_trials_at_most_one_live_trial_passes_the_cap(judge_usd):
    served, live = [(None, judge_usd, 0.3)] * 10, [(None, 0.3 + judge_usd, 0.0)] * 40
    assert spend_under(0.35, served + live)[0] <= 0.35 + (0.3 if judge_usd else 0)
    assert spend_under(0.02, served)[1] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems name states otherwise.")
def test_a_waiting_process_is_told_from_one_that_computes():
    waits = [sys.executable, "-c", "import sys; print(flush=True); sys.stdin.read()"]
    with subprocess.Popen(waits, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        while platform.is_computing(child.pid):  # pytest's timeout ends this if it never sleeps.
            time.sleep(0.01)
        assert platform.is_computing(os.getpid())
    assert platform.is_computing(child.pid), "One that cannot be read leaves no room."


@pytest.mark.skipif(not os.path.exists("/proc/thread-self/children"), reason="needs that list")
def test_so_is_one_that_waits_for_a_child_that_computes():
    busy = "import select; print(flush=True)\nwhile not select.select([0], [], [], 0)[0]: pass"
    command = ["sh", "-c", '"$0" -c "$1"; :', sys.executable, busy]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        while psutil.Process(shell.pid).status() != psutil.STATUS_SLEEPING:
            time.sleep(0.01)
        assert platform.is_computing(shell.pid)
