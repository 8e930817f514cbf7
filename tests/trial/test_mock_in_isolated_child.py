"""A mocked function does not run in a Python that ignores its variables, or is given none."""

import random
import subprocess
import sys

from kensa.capture.child_startup.kensa_commands import STARTUP, adapted
from mocked_shop import SCRIPT, outcomes
from projects import notes

ISOLATED = """
import ctypes, shutil

def test_isolated(mocked): run([PYTHON, "-I", "script.py"])
def test_module(mocked): run([PYTHON, "-W", "ignore", "-uEm", "script"])
def test_no_site(mocked): run([PYTHON, "-Sc", "import script"])
def test_stdin(mocked): run([PYTHON, "-I", "-"], input=open("script.py").read())
def test_options_end(mocked): run([PYTHON, "-E", "--", "script.py"])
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

AUDITED = '''
import os, subprocess, sys
sys.path.insert(0, "")
source = compile(open("shop.py").read(), "shop.py", "exec")
def hook(event, args):
    if event == "open" and type(args[0]) is int: return
    if event in ("open", "marshal.loads", "marshal.dumps", "sys.settrace", "sys._getframe"):
        print(event, flush=True)
        os._exit(0 if args[:1] == ("forbidden",) else 9)
sys.addaudithook(hook)
os.getcwd = None
exec(source, shop := {"__name__": "shop"})
'''

def audited(code): return run([PYTHON, "-I", "-c", AUDITED + code], stdout=-1).stdout
def test_audited(mocked): audited("shop['answer'](1)")
def test_audited_grandchild(mocked): audited("subprocess.run([sys.executable, '-I', 'script.py'])")
def test_audited_with_no_mock(): assert audited("exec('print(6 * 7)')") == "42\\n"
def test_audited_still_forbids(mocked): assert audited("open('forbidden')").startswith("open")

def test_audited_is_watched(kensa_tools, kensa_trace):
    kensa_tools.watch("lookup")
    assert audited("print(shop['lookup'](7))") == "7\\n"
    assert kensa_trace.tools.include("lookup")

def limited(limit, tool):
    code = f"import resource as r, shop; r.setrlimit(r.{limit}, (0, 0)); shop.{tool}(1)"
    run([PYTHON, "-c", code], stdout=-1, stderr=-1)

def test_no_writes(kensa_tools): kensa_tools.watch("lookup"); limited("RLIMIT_FSIZE", "lookup")
def test_no_files(mocked): limited("RLIMIT_NOFILE", "answer")
def test_limited_and_calls_none(mocked): limited("RLIMIT_FSIZE", "__name__.count(''), abs")

def test_own_threading(mocked): run([PYTHON, "own/main.py"])

def by_script(line, **options):
    with open(name := f"run{os.getpid()}.sh", "w") as script:
        script.write(line.replace("python", PYTHON))
    return run(["sh", name], **options)

def test_by_another_program(mocked): run(["xargs", PYTHON, "-I", "script.py"], input="xargs")
def test_script_pipes(mocked): by_script("cat script.py | python -IS")
def test_script_prompts(mocked): by_script("python -Iiq < script.py")
def test_script_computes(mocked): by_script("env -i python -c '__import__(\\"scr\\" + \\"ipt\\")'")
def test_script_has_own_site(mocked): by_script("PYTHONPATH=own:$PYTHONPATH python script.py")
def test_script_by_shebang(mocked): by_script("exec ./program")

def test_from_a_thread(mocked):
    call = f"libc.execl(b'{PYTHON}', b'{PYTHON}', b'-I', b'script.py', None)"
    in_child(f"import ctypes, threading; libc = ctypes.CDLL(None)\\n"
        f"threading.Thread(target=lambda: {call}).start()")

def test_script_before_the_mock(kensa_tools, kensa_trace):
    command = ["sh", "-c", 'eval "$0"', f"{PYTHON} -I server.py early"]
    with subprocess.Popen(command, stdin=-1, stdout=-1) as server:
        server.stdout.readline()
        kensa_tools.mock("issue_refund", returns={})
        CASE.run(lambda case: server.communicate(b"refund\\n"))

def test_script_is_a_sandbox(mocked):
    snippet = "import importlib; exec('print(6 * 7)')"
    assert by_script("env -i python -I -S -", input=snippet, stdout=-1).stdout == "42\\n"

def test_script_cannot_start_it(mocked):
    line = "cd own; touch pypy; ./pypy -I -c 1; echo $?"
    assert by_script(line, stdout=-1).stdout == "126\\n"

def test_too_old_is_left_as_it_is(mocked):
    shutil.copy(os.path.realpath(shutil.which("sh")), "python3.6")
    assert run(["xargs", "./python3.6", "-Ec", "echo $0"], input="a", stdout=-1).stdout == "a\\n"

def traced(arguments):
    start = "import ctypes, os, sys; ctypes.CDLL(None).ptrace(0, 0, 0, 0)\\n"
    start += "ctypes.CDLL(None).execl(*map(os.fsencode, [sys.executable] * 2 + sys.argv[1:]), None)"
    def test(mocked):
        def agent(case):
            child = subprocess.Popen([PYTHON, "-c", start, "-I", *arguments], stdin=-3, stdout=-1)
            while os.WIFSTOPPED(os.waitpid(child.pid, 0)[1]):
                ctypes.CDLL(None).ptrace(17, child.pid, 0, 0)
            return child.communicate()[0]
        assert CASE.run(agent) == b"1\\n"
    return test

test_in_a_debugger = traced(["script.py"])
test_unread_in_a_debugger = traced(["-"])
test_harmless_in_a_debugger = traced(["-c", "print(1)"])

def test_harmless_children_are_as_they_were(request, kensa_trace):
    def outputs():
        commands = ["-I show.py a", "-Em show a", "-S show.py", "-Sc exec(open('show.py').read())"]
        commands += ["-I broken.py", "-I -c )", "-I missing.py", "-I -V", "-I -", "-E app a"]
        done = [
            subprocess.run([PYTHON, *each.split()], input=b"exit(3)", capture_output=True)
            for each in commands
        ]
        lines = "".join(f"{PYTHON} {each}; echo $?\\n" for each in commands[:3] + commands[4::2])
        lines += f"echo 'print(1); 2' | {PYTHON} -Iiq"
        done.append(subprocess.run(["sh"], input=lines.encode(), capture_output=True))
        echo = subprocess.getoutput("echo 'a; python -I b'; cat <<E\\npython -I c\\nE")
        return [echo, *((each.args, each.returncode, each.stdout, each.stderr) for each in done)]

    usual = CASE.run(lambda case: outputs())
    request.getfixturevalue("kensa_tools").mock("issue_refund", returns={})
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
    project.write("own/sitecustomize.py", "")
    project.write("own/main.py", "import threading; threading.IS_OWN")
    project.write("program", f"#!{sys.executable} -I{SCRIPT}")
    (project.path / "program").chmod(0o755)
    refused = ["isolated", "module", "no_site", "stdin", "wrapped", "shell", "own_path", "system"]
    refused += ["shebang", "grandchild", "pool_of_isolated", "exec", "profiled", "background"]
    refused += ["by_another_program", "from_a_thread", "script_pipes", "script_prompts"]
    refused += ["script_computes", "script_by_shebang", "script_before_the_mock"]
    refused += ["script_has_own_site", "options_end", "audited", "audited_grandchild"]
    assert outcomes(project, ISOLATED) == dict.fromkeys(refused, "mock_in_child") | {
        "in_a_debugger": "unguarded_child",
        "no_writes": "unguarded_child",
        "no_files": "unguarded_child",
        "unread_in_a_debugger": "unguarded_child",
    }
    assert notes(project) == []


def test_a_command_is_read_as_python_reads_it(tmp_path):
    show = "import sys; print(sys.argv, sys.flags, sys._xoptions, sys.warnoptions, end=' ')\n"
    show += "print('_kensa_child' in sys.modules)"
    (tmp_path / "show.py").write_text(f"print('first line')\n{show}")
    options = ["-E", "-I", "-uB", "-t", "-x", "-OOs", "-X utf8", "-Xa=-c", "-X --", "-W ignore"]
    options += ["-bWignore", "-qW ignore", "--check-hash-based-pycs never", "-V", "-Z", "--no"]
    options += ["-B-check-hash-based-pycs always"]
    programs = ["show.py", "-- show.py", "-B- show.py", "-m show", "-Bmshow", "-", "-- -", "--", ""]
    starts = [*map(str.split, programs), ["-c", show], [f"-Bc{show}"], ["--", "-c", show]]
    draw = random.Random(24)

    def output(command):
        done = subprocess.run(command, input=show, text=True, cwd=tmp_path, capture_output=True)
        return done.returncode, done.stdout

    for number in range(4 * len(starts)):
        chosen = " ".join(draw.sample(options, draw.randrange(4))).split()
        words = [sys.executable, "-S", *chosen, *starts[number % len(starts)]]
        words += draw.sample(["-I", "--", "-c", "show.py"], draw.randrange(3))
        changed = adapted(words, "")
        code, said = output(words)
        assert output(changed) == (code, said.replace(" False\n", " True\n")), words
        assert adapted(changed, "") == changed and changed.count(STARTUP) <= 1
