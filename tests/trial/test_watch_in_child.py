"""A watched function runs in a child, and its call is in the trace."""

import os

from mocked_shop import outcomes
from projects import notes

WEB = """
import http.server, sys, shop
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        shop.lookup(self.path)
        self.send_response(200)
        self.end_headers()
        if self.path == "/slow":
            input()
            print(shop.lookup("late"), flush=True)
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""
WATCHED = """
def watching(how):
    @trusted
    def test(kensa_tools, kensa_trace):
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(how)) as pool:
            pool.submit(int).result()
            kensa_tools.watch("lookup")
            kensa_tools.watch("issue_refund")
            assert CASE.run(lambda case: pool.submit(shop.lookup, [how]).result()) == [how]
        [call] = kensa_trace.tools.calls
        assert (call.name, call.arguments, call.result) == ("lookup", {"order": [how]}, [how])
        assert kensa_trace.tools.exclude("issue_refund")
    return test

test_watched_in_fork = watching("fork")
test_watched_in_spawn = watching("spawn")

@trusted
def test_watched_in_script(kensa_tools, kensa_trace):
    kensa_tools.watch("track")
    kensa_tools.watch("shop:Desk.reader.<locals>.read")
    code = "import shop; shop.Desk().reader()(1); shop.track(2).send(None)"
    CASE.run(lambda case: subprocess.run([PYTHON, "-c", code]))
    assert [(c.name, c.status) for c in kensa_trace.tools.calls] == [
        ("read", "ok"), ("track", "error")
    ]

@trusted
def test_generators(kensa_tools, kensa_trace):
    kensa_tools.watch("rows")
    kensa_tools.watch("export")
    in_child("rows = shop.rows(datetime.datetime(2020, 1, 2)); next(rows); rows.send(b'a')\\n"
        "async def read(last): return [each async for each in shop.export(last)]\\n"
        "list(rows); asyncio.run(read(1))\\n"
        "try: asyncio.run(read(0))\\nexcept ZeroDivisionError: pass")
    assert [(c.status, c.result) for c in kensa_trace.tools.calls] == [
        ("ok", [0, "a", "2020-01-02T00:00:00"]), ("ok", [0, 1.0]), ("error", None)
    ]

@trusted
def test_secrets(kensa_tools, kensa_trace):
    kensa_tools.watch("lookup")
    code = "os.environ['A_PASSWORD'] = a = 'Loaded'.upper() + '-4x9'\\n"
    code += "shop.lookup([a, os.environ.pop('B_PASSWORD'), os.environ['CITY']])"
    in_child(code, env={"B_PASSWORD": "Given".upper() + "-7q2", "CITY": "Oslo".upper() + "-0150"})
    assert kensa_trace.tools.names == ["lookup"]

@trusted
def test_patched_files(kensa_tools, kensa_trace):
    kensa_tools.watch("lookup")
    in_child("from unittest.mock import patch, mock_open\\n"
        "with patch('builtins.open', mock_open()), patch('os.write'): shop.lookup(1)")
    assert kensa_trace.tools.names == ["lookup"]

def test_coverage(kensa_tools, kensa_trace):
    def covered():
        code = "import coverage; c = coverage.Coverage(None, branch=True, include='shop.py')\\n"
        code += "c.start(); import shop; shop.lookup(1); c.stop(); c.report(show_missing=True)"
        return run([PYTHON, "-c", code], stdout=-1).stdout
    usual = covered()
    kensa_tools.watch("lookup")
    kensa_tools.mock("wait")
    assert covered() == usual

@trusted
def test_killed(kensa_tools, kensa_trace):
    kensa_tools.watch("wait")
    def agent(case):
        command = [PYTHON, "-c", "import shop; shop.wait()"]
        with subprocess.Popen(command, stdin=-1, stdout=-1) as child:
            child.stdout.readline()
            child.kill()
            child.wait()
    CASE.run(agent)
    assert [(c.name, c.status) for c in kensa_trace.tools.calls] == [("wait", "error")]

def querying(path):
    @trusted
    def test(kensa_tools, kensa_trace):
        kensa_tools.watch("lookup")
        with subprocess.Popen([PYTHON, "web.py"], stdin=-1, stdout=-1, bufsize=0) as server:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}"
            try:
                CASE.run(lambda case: urllib.request.urlopen(url + path).close())
                urllib.request.urlopen(url + "/state").close()
                if path == "/slow":
                    server.stdin.write(b"\\n")
                    server.stdout.readline()
                assert kensa_trace.tools.count("lookup") == 1
            finally:
                server.kill()
    return test

test_queries_its_server = querying("/quick")
test_server_works_late = querying("/slow")

def test_watched_and_recorded_once(kensa_tools, kensa_trace):
    from kensa import record_tool_call
    kensa_tools.watch("lookup")
    def agent(case):
        with record_tool_call("lookup"):
            subprocess.run([PYTHON, "-c", "import shop; shop.lookup(1)"])
    CASE.run(agent)
    assert kensa_trace.tools.names == ["lookup"]
"""


def test_a_call_in_a_child_is_recorded_without_its_secrets(project):
    project.write("web.py", WEB)
    found = outcomes(project, WATCHED, "--isolation", "reuse", "--workers", "1")
    assert found == {"server_works_late": "late_work"}
    files = (each for each in (project.path / ".kensa").rglob("*") if each.is_file())
    stored = b"".join(each.read_bytes() for each in files)
    assert b"OSLO-0150" in stored
    assert b"LOADED-4x9" not in stored
    assert b"GIVEN-7q2" not in stored


def test_what_a_child_told_a_killed_trial_is_removed(project):
    project.write("shop.py", "def refund(card): ...")
    project.evals("""
        import subprocess, sys, shop

        @cases("a")
        def test_it(case, kensa_tools):
            kensa_tools.watch(shop.refund)
            subprocess.run([sys.executable, "-c", "import shop; shop.refund(4111)"], check=True)
            path = Path(os.environ["KENSA_SPOOL_MOCKS"].partition(":")[2])
            note(*path.parent.glob(f"{path.name}*"))
            os._exit(1)
    """)
    project.evaluate()
    written = notes(project)[0].split()
    assert any(each.endswith(".notes") for each in written)
    assert not any(map(os.path.exists, written))
