"""A project whose real `issue_refund` leaves a note, for the tests of how far a mock reaches."""

SHOP = """
def issue_refund(amount):
    with open("notes.txt", "a") as file:
        print("real", amount, file=file)

def lookup(order):
    return order

async def track(order):
    raise LookupError(order)

def rows(last):
    yield (yield 0)
    yield last

async def export(last):
    yield 0
    yield 1 / last

def wait():
    print(flush=True)
    input()

def logged(function):
    def wrapper(order):
        return function(order)
    return wrapper

@logged
def cancel(order): ...

@logged
def status(order): ...

class Desk:
    def reader(self):
        def read(ticket):
            return ticket
        return read

def answer(amount):
    try:
        issue_refund(amount)
    except Exception:
        pass

if __name__ == "__main__":
    answer("main")
"""
SCRIPT = """
import os, sys
sys.path.insert(0, os.getcwd())
import shop
shop.answer(sys.argv[1:])
"""
SERVER = """
import concurrent.futures, os, signal, sys
sys.path.insert(0, os.getcwd())
if "early" in sys.argv:
    import shop
if "daemon" in sys.argv:
    os.closerange(3, 256)
if "deaf" in sys.argv:
    signal.signal(signal.SIGURG, signal.SIG_IGN)
threads = concurrent.futures.ThreadPoolExecutor(1)
threads.submit(int).result()
print(flush=True)
for line in sys.stdin:
    import shop
    if line == "refund\\n":
        threads.submit(shop.answer, sys.argv).result()
    print(flush=True)
"""
EVALS = """
import asyncio, concurrent.futures, multiprocessing, os, queue, subprocess, sys, threading
import importlib.util, runpy, time, urllib.request, pytest, shop
from kensa.pytest import kensa_case

CASE = kensa_case(id="it", input="Hi")
PYTHON = sys.executable
trusted = pytest.mark.kensa(trust_trace=True)

@pytest.fixture
def mocked(kensa_tools, kensa_trace):
    kensa_tools.mock("issue_refund", returns={})

def in_child(code, **options):
    return run([PYTHON, "-c", "import asyncio, datetime, os, shop\\n" + code], **options)

def run(command, **options):
    return CASE.run(lambda case: subprocess.run(command, text=True, check=True, **options))
"""


def outcomes(project, evals, *options):
    """The error's code, or else the status, of each test in `evals` that did not pass."""
    for name, text in {"shop": SHOP, "script": SCRIPT, "server": SERVER}.items():
        project.write(f"{name}.py", text)
    project.write("tests/evals/test_it.py", EVALS + evals)
    finished = project.evaluate(*options)
    found = {
        case["test"].rpartition("::test_")[2]: trial.get("error_code") or trial["status"]
        for case in finished.json["cases"]
        for trial in case["trials"]
    }
    assert len(found) == evals.count("test_"), finished.text
    print(finished.text)
    return {name: code for name, code in found.items() if code != "pass"}
