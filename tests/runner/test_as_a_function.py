"""A run inside another program, which has processes and keys of its own."""

from projects import notes

CALLER = """
    import os, subprocess
    import psutil
    from kensa.records.events import Request
    from kensa.records.settings import Settings
    from kensa.runner.jobs import new_job
    from kensa.runner.replay import replay_job
    from kensa.runner.runs import run_job

    own = subprocess.Popen(["sleep", "600"], start_new_session=True)
    try:
        run = run_job(new_job(Request(settings=Settings(workers=1))))
        run_job(replay_job(run, Settings()))
        left = [each.pid for each in psutil.Process().children(recursive=True)]
        print(run.exit_code, own.poll(), left == [own.pid], os.environ["OPENAI_API_KEY"])
    finally:
        own.kill()
        own.wait()
"""


def test_a_run_ends_its_own_processes_alone_and_a_replay_leaves_the_keys(project):
    project.evals("""
        import subprocess

        @cases("a")
        def test_it(case):
            if not Path("killed").exists():
                Path("killed").touch()
                subprocess.Popen(["/bin/sleep", "600"], start_new_session=True, env={})
                os.kill(os.getppid(), 9)
                time.sleep(600)
            note(os.environ["OPENAI_API_KEY"])
    """)
    done = project.python(project.write("caller.py", CALLER), env={"OPENAI_API_KEY": "fake"})
    assert (done.text, notes(project)) == ("0 None True fake\n", ["fake", "replay"])
    assert not project.processes()
