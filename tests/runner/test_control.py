"""Steering a run: order, gates, --failed, --fail-fast, serial, the cap, and shards."""

import json

import pytest

from projects import notes, statuses

FLAKY = """
    @pytest.mark.kensa(trials=4)
    @cases("steady", "shaky", "sturdy")
    def test_it(case, trial):
        note(case.id, trial)
        assert (case.id, trial) != ("shaky", 2)
"""


def test_trials_run_round_by_round_and_fail_fast_stops_them(project):
    project.evals(FLAKY)
    run = project.evaluate("-j1", "--fail-fast")
    assert notes(project) == ["steady 1", "shaky 1", "sturdy 1", "steady 2", "shaky 2"]
    assert (run.code, run.json["complete"]) == (1, False)
    assert [case["verdict"] for case in run.cases.values()] == ["partial", "flaky", "partial"]


@pytest.mark.parametrize(
    ("gate", "code"),
    [
        (["--min-pass-rate", "0.75", "--fail-fast"], 0),
        (["--min-pass-rate", "0.8"], 1),
        (["--min-suite-pass-rate", "0.9"], 0),
        (["--min-suite-pass-rate", "0.95"], 1),
    ],
)
def test_gates_change_the_exit_code_and_never_the_verdict(project, gate, code):
    project.evals(FLAKY)
    run = project.evaluate(*gate)
    assert (run.code, run.json["complete"], run.cases["shaky"]["verdict"]) == (code, True, "flaky")


def test_failed_reruns_every_trial_of_what_failed(project):
    project.evals(FLAKY)
    project.evals("import not_there", name="test_broken.py")
    project.evaluate("--trials", "3")
    project.evals("@cases('mended')\ndef test_it(case): pass", name="test_broken.py")
    rerun = project.evaluate("--failed").cases
    assert {id: len(case["trials"]) for id, case in rerun.items()} == {"mended": 3, "shaky": 3}
    assert project.evaluate("-k", "steady").code == 0
    assert list(project.evaluate("--failed").cases) == ["shaky"]
    assert project.evaluate("-k", "shaky", "--trials", "1").code == 0
    assert project.evaluate("--failed").code == 5


def test_a_baseline_lets_known_flakiness_through_and_may_be_the_report(project):
    project.evals(FLAKY)
    assert project.evaluate("--json-report", "base.json").code == 1
    assert project.evaluate("--baseline", "base.json", "--json-report", "base.json").code == 0
    project.evals(FLAKY + "        assert False")
    run = project.evaluate("--baseline", "base.json")
    assert (run.code, run.json["comparison"]["regressed"]) == (1, True)


def test_strict_makes_a_trace_warning_an_error(project):
    project.evals("""
        agent = lambda case: "hello"
        @cases("silent")
        def test_it(case, kensa_run, kensa_trace):
            case.run(kensa_run)
            assert kensa_trace.tools.exclude("refund")
    """)
    assert project.evaluate().code == 0
    assert statuses(project.evaluate("--strict").cases["silent"]) == ["trace"]


def test_serial_trials_run_alone(project):
    project.evals("""
        def work(name):
            note("start", name)
            time.sleep(0.05)
            note("end", name)

        @pytest.mark.kensa(trials=3, serial=True)
        def test_alone(): work("alone")

        @pytest.mark.kensa(trials=3)
        @cases("a", "b", "c")
        def test_others(case): work("other")
    """)
    assert project.evaluate("-j8").code == 0
    lines, in_flight = notes(project), 0
    for number, line in enumerate(lines):
        if line == "start alone":
            assert (in_flight, lines[number + 1]) == (0, "end alone")
        in_flight += 1 if line.startswith("start") else -1
    assert len(lines) == 24


PRICED = """
    def agent(case):
        with record_llm_call(model="own", input_tokens=10, output_tokens=10, {cost}):
            note(case.id)

    @pytest.mark.kensa(trials=5)
    @cases(*"abcdefghij")
    def test_it(case, kensa_run):
        case.run(kensa_run)
"""


def test_the_cap_stops_a_run_and_counts_all_of_it_on_resume(project):
    project.evals(PRICED.format(cost="cost_usd=0.01"))
    run = project.evaluate("-j32", "--max-cost", "0.20")
    assert (run.code, run.json["summary"]["cost_usd"]) == (3, pytest.approx(0.20))
    assert {case["verdict"] for case in run.cases.values()} == {"partial"}
    assert "kensa eval --resume --max-cost" in run.err
    assert project.evaluate("--resume", "--max-cost", "0.30").code == 3
    assert len(notes(project)) == 30
    whole = project.evaluate("--resume", "--max-cost", "5")
    assert (whole.code, whole.json["run_id"], len(notes(project))) == (0, run.json["run_id"], 50)


def test_a_model_with_no_price_cannot_be_capped(project):
    project.evals(PRICED.format(cost=""))
    run = project.evaluate("--max-cost", "1")
    assert (run.code, len(notes(project))) == (3, 1)
    assert "cannot cap" in run.json["stop"]["message"]
    assert "'own'" in run.json["stop"]["message"]


def test_three_merged_shards_equal_the_single_run(project):
    project.evals("""
        def agent(case):
            with record_tool_call("refund", arguments={"amount": int(os.environ["AMOUNT"])}):
                with record_llm_call(model="m", input_tokens=1, output_tokens=1, cost_usd=0.25):
                    return "done"

        @pytest.mark.kensa(trials=3)
        @cases(*"gfedcba")
        def test_it(case, kensa_run, trial):
            os.environ["AMOUNT"] = "290" if (case.id, trial) in [("c", 2), ("f", 1)] else "29"
            case.run(kensa_run)
            assert os.environ["AMOUNT"] == "29"
    """)
    gate = ["--min-suite-pass-rate", "0.95"]
    single = project.evaluate(*gate)
    shards = [
        project.evaluate("--shard", f"{n}/3", f"--json-report={n}.json", *gate) for n in "123"
    ]
    assert [(shard.code, len(shard.cases)) for shard in shards] == [(0, 3), (0, 2), (0, 2)]
    merged = project.kensa("merge", "3.json", "1.json", "2.json", "--json")
    assert (merged.code, single.code) == (1, 1)
    assert timeless(merged.out) == timeless(single.out)
    assert "amount=290" in merged.cases["c"]["explanation"]
    assert project.evaluate("--shard", "9/9").code == 0


def timeless(text):
    varying = ("run_id", "shard_runs", "started_at", "duration_s", "log", "hints")
    return json.loads(
        text,
        object_hook=lambda fields: {
            name: value
            for name, value in fields.items()
            if name not in varying and not name.endswith("_ms")
        },
    )
