"""A mocked function does not run in a Python that ignores its variables, or is given none."""

import sys

from mocked_shop import SCRIPT, outcomes
from projects import notes

ISOLATED = """
def test_isolated(mocked): run([PYTHON, "-I", "script.py"])
def test_module(mocked): run([PYTHON, "-W", "ignore", "-uEm", "script"])
def test_no_site(mocked): run([PYTHON, "-Sc", "import script"])
def test_stdin(mocked): run([PYTHON, "-I", "-"], input=open("script.py").read())
def test_wrapped(mocked): run(["env", "-i", PYTHON, "script.py"])
def test_shell(mocked): run(f"cd . && '{PYTHON}' -I script.py 'a b' > /dev/null", shell=True)
def test_own_path(mocked): run(f"PYTHONPATH=. {PYTHON} script.py", shell=True)
def test_system(mocked): CASE.run(lambda case: os.system(f"{PYTHON} -E script.py"))
def test_shebang(mocked): run(["./program"])

def test_grandchild(mocked):
    start = "import subprocess, sys; subprocess.run([sys.executable, 'script.py'], env={})"
    run([PYTHON, "-I", "-c", start])

def test_pool_of_isolated(mocked):
    start = "import multiprocessing, shop; multiprocessing.get_context('spawn').Pool(1)"
    run([PYTHON, "-E", "-c", start + ".apply(shop.answer, ['pool'])"])

def test_exec(mocked):
    CASE.run(lambda case: os.spawnle(os.P_WAIT, PYTHON, PYTHON, "script.py", {}))

def test_harmless_exec(mocked):
    assert CASE.run(lambda case: os.spawnve(os.P_WAIT, PYTHON, [PYTHON, "-Ic", "exit(3)"], {})) == 3

def test_profiled(mocked): run([PYTHON, "-m", "cProfile", "-o", os.devnull, "shop.py"])
@trusted
def test_background(mocked, kensa_trace):
    run(f"(sleep 0.1; {PYTHON} script.py) &", shell=True)
    assert kensa_trace.tools.exclude("issue_refund")

def test_by_a_runner(mocked): run(["xargs", PYTHON, "-Im", "py_compile"], input="script.py")
def test_own_threading(mocked): run([PYTHON, "own/main.py"])

def test_by_another_program(mocked): run(["xargs", PYTHON, "-I", "script.py"], input="xargs")
def test_harmless_by_another_program(mocked): run(["xargs", PYTHON, "-I", "show.py"], input="a")
def test_guarded_by_another_program(mocked): run(["xargs", PYTHON, "-c", "import shop"], input="a")

def test_harmless_children_are_as_they_were(kensa_tools, kensa_trace):
    def outputs():
        commands = ["-I show.py a", "-Em show a", "-S show.py", "-Sc exec(open('show.py').read())"]
        commands += ["-I broken.py", "-I -c )", "-I missing.py", "-I -V", "-I -", "-E app a"]
        done = [
            subprocess.run([PYTHON, *each.split()], input=b"exit(3)", capture_output=True)
            for each in commands
        ]
        echo = subprocess.getoutput("echo 'a; python -I b'; cat <<E\\npython -I c\\nE")
        return [echo, *((each.args, each.returncode, each.stdout, each.stderr) for each in done)]

    usual = CASE.run(lambda case: outputs())
    kensa_tools.mock("issue_refund", returns={})
    assert CASE.run(lambda case: outputs()) == usual
"""
SHOW = """
import sys, __main__
print(sys.argv, sys.path[0], sys.flags, __name__, globals().get("__file__"))
print(sorted(vars(__main__)), vars(__main__) is globals())
"""


def test_a_python_that_ignores_its_variables_is_guarded_too(project):
    project.write("show.py", SHOW)
    project.write("app/__main__.py", SHOW)
    project.write("broken.py", "1 / 0")
    project.write("own/threading.py", "IS_OWN = True\ndef _shutdown(): pass")
    project.write("own/main.py", "import threading; threading.IS_OWN")
    project.write("program", f"#!{sys.executable} -I{SCRIPT}")
    (project.path / "program").chmod(0o755)
    refused = ["isolated", "module", "no_site", "stdin", "wrapped", "shell", "own_path", "system"]
    refused += ["shebang", "grandchild", "pool_of_isolated", "exec", "profiled", "background"]
    assert outcomes(project, ISOLATED) == dict.fromkeys(refused, "mock_in_child") | {
        "by_another_program": "unguarded_child",
        "by_a_runner": "unguarded_child",
    }
    assert notes(project) == ["real ['xargs']"]
