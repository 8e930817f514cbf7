import collections
import json
import random

from projects import statuses, wait_until

CASES, TRIALS = 100, 5


def test_every_trial_is_recorded_once_through_faults_and_three_kills(project):
    every_trial = [(f"c{case}", trial) for case in range(CASES) for trial in range(1, TRIALS + 1)]
    seeded = random.Random(4)
    faults = {
        each: seeded.choice(["crash", "timeout", "flood"])
        for each in seeded.sample(every_trial, 50)
    }
    project.evals(f"""
        import subprocess
        FAULTS = {faults!r}

        @pytest.mark.kensa(trials={TRIALS}, timeout_s=4)
        @cases(*[f"c{{number}}" for number in range({CASES})])
        def test_it(case, trial):
            match FAULTS.get((case.id, trial)):
                case "crash":
                    os.abort()
                case "timeout":
                    subprocess.Popen(["sleep", "600"], start_new_session=True).wait()
                case "flood":
                    print("x" * 20_000_000)
    """)

    def finished():
        journals = project.path.glob(".kensa/traces/runs/*/events.jsonl")
        lines = [line for path in journals for line in path.read_text().split("\n")[:-1]]
        return [line for line in lines if line.startswith('{"event":"TrialFinished"')]

    for number, progress in enumerate(sorted(seeded.sample(range(20, 400, 60), 3))):
        with project.start("-m", "kensa", "eval", "-j8", *["--resume"] * bool(number)) as runner:
            wait_until(lambda progress=progress: len(finished()) >= progress)
            runner.kill()
            runner.communicate()
        wait_until(lambda: not project.processes())
    run = project.evaluate("--resume")

    ids = [json.loads(line)["id"] for line in finished()]
    recorded = collections.Counter((id["case"], id["index"]) for id in ids)
    assert recorded == collections.Counter(every_trial)
    for id, case in run.cases.items():
        expected = [faults.get((id, n), "pass").replace("flood", "pass") for n in range(1, 6)]
        assert statuses(case) == expected
        assert case["verdict"] == ("pass" if set(expected) == {"pass"} else "error")
    assert (run.code, run.json["complete"], project.processes()) == (1, True, [])
