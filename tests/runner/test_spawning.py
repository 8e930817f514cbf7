from projects import notes, statuses

SPAWN = ("--isolation", "spawn")


def test_the_next_processes_start_while_trials_run_and_none_is_left(project):
    project.evals("""
        note("imported", os.getpid())

        @cases("a")
        def test_it(case, trial):
            # The host, these two, and the two that wait. Without those, this times out.
            while Path("notes.txt").read_text().count("imported") < 5:
                time.sleep(0.02)
            note("ran", os.getpid(), os.environ["KENSA_WORKER"], file="ran.txt")
            assert trial > 2
    """)
    run = project.evaluate(*SPAWN, "--workers=2", "--fail-fast", "--trials=9")
    assert (run.code, statuses(run.cases["a"]), run.json["warnings"]) == (1, ["fail"] * 2, [])
    assert sorted(line.split()[2] for line in notes(project, "ran.txt")) == ["0", "1"]
    assert (len(notes(project)), project.processes()) == (5, [])


def test_each_trial_is_imported_once_and_none_beside_a_serial_one(project):
    project.evals("""
        note("imported")
        time.sleep(0.3)

        @cases("a", "b", "c")
        def test_together(case): pass

        @pytest.mark.kensa(serial=True)
        @cases("alone", "alone_too")
        def test_serial(case): note("serial")
    """)
    run = project.evaluate(*SPAWN, "--workers=2")
    assert (run.code, notes(project)) == (0, ["imported"] * 4 + ["imported", "serial"] * 2)
    assert "--isolation reuse" in run.json["hints"][0]
