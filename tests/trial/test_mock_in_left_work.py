"""Work that an agent left running does not get the real tool after its test."""

from mocked_shop import EVALS, SHOP, outcomes
from projects import notes

LEFT = """
import multiprocessing.pool
from kensa.trial import background_work

background_work.GRACE_S = background_work.SERVICE_GRACE_S = 0.05
POOL, LOOP = concurrent.futures.ThreadPoolExecutor(1), asyncio.new_event_loop()
GO, JOBS, left = threading.Event(), queue.Queue(), []
SIMPLE, POLLED, pools = queue.SimpleQueue(), queue.Queue(), []

def later(name):
    GO.wait()
    shop.answer(name)

def start(target, *args):
    left.append(threading.Thread(target=target, args=args, daemon=True))
    left[-1].start()

def hand_on():
    GO.wait()
    (thread := threading.Thread(target=shop.answer, args=["second thread"])).start()
    thread.join()

def work():
    while True:
        shop.answer(JOBS.get())
        JOBS.task_done()

def simple():
    while True:
        job, done = SIMPLE.get()
        done.put(shop.answer(job))

def polling():
    while True:
        if POLLED.empty():
            time.sleep(0.02)
            continue
        job, done = POLLED.get()
        done.put(shop.answer(job))

def mid_job():
    while True:
        while not GO.is_set():
            time.sleep(0.02)
        shop.answer("mid job")
        if GO.is_set():
            return
        JOBS.get()

async def task():
    await asyncio.to_thread(later, "task")

def release(case):
    GO.set()
    while left:
        each = left.pop()
        each.join() if isinstance(each, threading.Thread) else each.result()
    GO.clear()

def test_leaves_work(mocked):
    def agent(case):
        start(work)
        start(LOOP.run_forever)
        start(simple)
        start(polling)
        pools.append(multiprocessing.pool.ThreadPool(1))
        left.clear()
        start(mid_job)
        start(later, "thread")
        start(hand_on)
        left.append(POOL.submit(later, "job"))
        left.append(asyncio.run_coroutine_threadsafe(task(), LOOP))
    CASE.run(agent)

def test_own_calls_are_real(kensa_trace):
    async def call(): shop.answer("own task")
    def agent(case):
        shop.answer("own")
        JOBS.put("own worker")
        JOBS.join()
        for jobs in (SIMPLE, POLLED):
            jobs.put(("own worker", done := queue.Queue()))
            done.get()
        pools[0].apply(shop.answer, ["own worker"])
        asyncio.run_coroutine_threadsafe(call(), LOOP).result()
    CASE.run(agent)

def test_meets_left_work(kensa_trace): CASE.run(release)
def test_pool_is_real_again(kensa_trace):
    CASE.run(lambda case: POOL.submit(shop.answer, "own job").result())

def test_leaves_more(mocked): CASE.run(lambda case: start(later, "watched"))
def test_watches(kensa_tools, kensa_trace):
    kensa_tools.watch("issue_refund")
    CASE.run(release)

def test_leaves_again(mocked): CASE.run(lambda case: start(later, "mocked"))
def test_mocks_too(mocked): CASE.run(release)

def test_leaves_process(mocked):
    command = [PYTHON, "server.py"]
    left.append(CASE.run(lambda case: subprocess.Popen(command, stdin=-1, stdout=-1)))
    left[0].stdout.readline()

def test_meets_process(kensa_trace): CASE.run(lambda case: left.pop().communicate(b"refund\\n"))
"""


def test_work_that_an_agent_left_running_never_gets_the_real_tool(project):
    found = outcomes(project, LEFT, "--isolation", "reuse", "--workers", "1")
    met = ["meets_left_work", "watches", "meets_process"]
    assert found == dict.fromkeys(met, "call_from_left_work")
    assert notes(project) == ["real own", *["real own worker"] * 4, "real own task", "real own job"]


def test_left_work_is_held_in_a_plain_test_too(project):
    plain = """
def test_leaves(mocked): CASE.run(lambda case: start(later, "thread"))
def test_plain():
    release(None)
    shop.answer("plain")

def test_leaves_a_loop(mocked):
    def loop():
        while not GO.is_set():
            try: shop.issue_refund("loop")
            except RuntimeError: JOBS.put("refused")
            GO.wait(0.0001)
    CASE.run(lambda case: start(loop))

def test_ends_the_loop():
    assert JOBS.get(timeout=20) == "refused"
    release(None)
"""
    project.write("shop.py", SHOP)
    evals = EVALS + LEFT.partition("def test_")[0] + plain
    project.write("tests/evals/test_it.py", evals)
    finished = project.pytest()
    assert "4 passed" in finished.text, finished.text
    assert notes(project) == ["real plain"]
