"""A mocked function does not run in a child that began before the mock."""

from mocked_shop import outcomes
from projects import notes

WAITER = """
import os, signal, sys, threading
if "early" in sys.argv:
    import shop
def serve():
    print(flush=True)
    print(input(), flush=True)
    os._exit(0)
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
threading.Timer(0.05, serve).start()
if "pause" in sys.argv:
    signal.pause()
elif "sigwait" in sys.argv:
    signal.sigwait({signal.SIGTERM})
else:
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    os.read(reader, 1)
os._exit(1)
"""
EARLIER = """
def serving(*options, flags=(), asked="refund"):
    def test(kensa_tools, kensa_trace):
        command = [PYTHON, *flags, "server.py", *options]
        with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as server:
            server.stdout.readline()
            kensa_tools.mock("issue_refund", returns={})
            CASE.run(lambda case: server.communicate(asked + "\\n"))
    return test

test_imported_before = serving("early")
test_imported_after = serving()
test_isolated_before = serving("early", flags=["-I"])
test_daemon = serving("early", "daemon")
test_harmless_server = serving("early", asked="nothing")

def waiting(*options):
    def test(kensa_tools, kensa_trace):
        with subprocess.Popen([PYTHON, "waiter.py", *options], stdin=-1, stdout=-1) as server:
            server.stdout.readline()
            kensa_tools.mock("issue_refund", returns={})
            assert CASE.run(lambda case: server.communicate(b"up\\n"))[0] == b"up\\n"
    return test

test_paused = waiting("pause", "early")
test_in_sigwait = waiting("sigwait")
test_on_wakeup_fd = waiting("wakeup")

def test_deaf(kensa_tools, kensa_trace, monkeypatch):
    monkeypatch.setattr("kensa.capture.child_guard.ANSWER_S", 0.1)
    serving("early", "deaf")(kensa_tools, kensa_trace)

def pooled(how, job, first=None):
    def test(kensa_tools, kensa_trace):
        if first:
            kensa_tools.mock(first)
        context = multiprocessing.get_context(how)
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            pool.submit(int).result()
            kensa_tools.mock("issue_refund", returns={})
            CASE.run(lambda case: pool.submit(job, how).result())
    return test

test_forked = pooled("fork", shop.answer)
test_spawned = pooled("spawn", shop.answer)
test_between_mocks = pooled("spawn", shop.answer, first="lookup")
test_harmless_fork = pooled("fork", shop.lookup)
test_fork_keeps_its_own_mock = pooled("fork", shop.lookup, first="lookup")

@pytest.fixture(scope="session")
def shared():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(int).result()
        yield pool

def test_shared_unmocked(shared, kensa_trace):
    CASE.run(lambda case: shared.submit(shop.lookup, 1).result())

def test_shared(shared, mocked): CASE.run(lambda case: shared.submit(shop.answer, 1).result())

def test_shared_undone(shared, kensa_trace):
    CASE.run(lambda case: shared.submit(shop.answer, "undone").result())

@pytest.fixture(scope="session")
def lazy():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        yield pool

def test_lazy_pool_forks(lazy, kensa_tools, kensa_trace):
    kensa_tools.mock("lookup", returns="mock")
    assert CASE.run(lambda case: lazy.submit(shop.lookup, "real").result()) == "mock"

def test_lazy_pool_forgets(lazy, kensa_trace):
    assert CASE.run(lambda case: lazy.submit(shop.lookup, "real").result()) == "real"
"""


def test_a_child_that_began_before_the_mock_is_guarded_too(project):
    project.write("waiter.py", WAITER)
    refused = ["imported_before", "imported_after", "isolated_before", "forked", "spawned"]
    refused += ["between_mocks", "shared", "daemon"]
    found = outcomes(project, EARLIER, "--isolation", "reuse", "--workers", "1")
    assert found == dict.fromkeys(refused, "mock_in_child") | {"deaf": "unguarded_child"}
    assert notes(project) == ["real undone"]
