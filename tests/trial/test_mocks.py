"""kensa_tools.mock and watch, on an agent that took its references at import."""

import asyncio
import contextlib
import functools
import inspect
import os
import subprocess
import sys
import textwrap
import threading
import traceback

import pytest

from kensa.core.errors import UsageError
from projects import notes, statuses
from trials import APIS, Trial, tool_loop

SHOP = '''
import functools
from kensa import record_tool_call

ran = []

def lookup(order: int, verbose: bool = False) -> dict:
    """Find an order."""
    ran.append("lookup")
    return {"total": 29}

def give_back(order, amount):
    ran.append("refund")
    return {"refunded": amount}

TOOLS = {"lookup": lookup, "refund": give_back}

@record_tool_call("close_account")
def close(account):
    ran.append("close")

class Mailer:
    def send(self, to, /, body, *cc, urgent=False, **headers):
        ran.append("send")
        return super().__repr__()

async def fetch(url):
    ran.append("fetch")

def pages(count):
    yield from range(count)

async def ticks(count):
    yield count

@functools.cache
def rate(currency):
    return 1.0

def build(prefix):
    def greet(name):
        return prefix + name
    return greet

early = build("Hello ")

def retrying(function):
    def wrapper(*args):
        return function(*args)
    return wrapper

@retrying
def charge(amount):
    ran.append("charge")

@retrying
def balance():
    return 7

def api(action):
    ran.append(action)

ACTIONS = {name: functools.partial(api, name) for name in ("pause", "delete")}
get_user, drop_user = functools.partial(api, "get"), functools.partial(api, "drop")
get_cart, drop_cart = functools.partial(api, action=[1]), functools.partial(api, action=[2])
ITEMS = {"get_item": lambda: api("get"), "drop_item": lambda: api("drop")}

class Verb:
    def __call__(self):
        ran.append(self)

get_note, drop_note = Verb(), Verb()

class ApiTool:
    description = "Calls the API."

    def __init__(self, name):
        self.name = name

    def forward(self, order):
        ran.append(self.name)

class Delete(ApiTool):
    name = "delete_order"

    def __init__(self): ...

API = [ApiTool("get_order"), Delete(), ApiTool("ship_order")]

class Endpoint:
    def post(self):
        ran.append(self)

ENDPOINTS = {"open_ticket": Endpoint().post, "close_ticket": Endpoint().post}

def twin(): ...

class Other:
    def twin(self): ...
'''


@pytest.fixture
def shop(tmp_path, monkeypatch):
    (tmp_path / "mock_shop.py").write_text(SHOP)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    # What other tests have loaded is no part of this project.
    monkeypatch.setattr(
        "kensa.trial.tool_objects.is_own_file", lambda file: file.startswith(str(tmp_path))
    )
    yield __import__("mock_shop")
    del sys.modules["mock_shop"]


def agent(model, shop, api="chat"):
    def run_tool(name, arguments):
        try:
            return shop.TOOLS[name](**arguments)
        except Exception as error:
            return {"error": repr(error)}

    return lambda: tool_loop(model.client(api), api, run_tool=run_tool)


@pytest.mark.parametrize("api", APIS)
def test_a_mocked_call_is_in_the_trace_once_under_the_models_name(model, shop, api):
    before = inspect.signature(shop.lookup), inspect.getsource(shop.lookup), shop.lookup.__code__
    with Trial() as trial:
        trial.open.tools.mock("lookup", returns={"total": 5})
        trial.open.tools.watch(shop.give_back)
        assert (inspect.signature(shop.lookup), inspect.getsource(shop.lookup)) == before[:2]
        trial.run(agent(model, shop, api))
        assert [(c.name, c.arguments, c.result, c.mocked) for c in trial.tools.calls] == [
            ("lookup", {"order": 7}, {"total": 5}, True),
            ("refund", {"order": 7, "amount": 29}, {"refunded": 29}, False),
        ]
    trial.passed()
    assert [step.name for step in trial.evidence.steps if step.mocked] == ["lookup"]
    assert shop.ran == ["refund"]
    assert shop.lookup.__code__ is before[2]


def test_mocks_queue_and_then_the_real_function_runs(shop):
    with Trial() as trial:
        trial.open.tools.mock("lookup", raises=TimeoutError, times=1)
        trial.open.tools.mock("mock_shop:lookup", returns=[1], times=2)
        with pytest.raises(TimeoutError):
            trial.run(lambda: shop.lookup(1))
        trial.run(lambda: shop.lookup(1)).append("changed by the agent")
        assert trial.run(lambda: [shop.lookup(1), shop.lookup(1)]) == [[1], {"total": 29}]
        outcomes = [(call.status, call.mocked) for call in trial.tools.calls]
        assert outcomes == [("error", True), ("ok", True), ("ok", True), ("ok", False)]
    trial.passed()


def test_a_suites_mock_does_not_hide_a_tests_own(shop):
    with Trial() as trial:
        trial.open.tools.mock("lookup", returns="suite")
        trial.open.tools.mock("lookup", returns="once", times=1)
        trial.open.tools.mock("lookup", returns="ninth", when={"order": 9})
        assert [shop.lookup(n) for n in (1, 9, 1)] == ["once", "ninth", "suite"]
    trial.passed()


def test_a_call_that_fits_no_when_is_an_error_though_the_agent_swallows_it(model, shop):
    with Trial() as trial:
        trial.open.tools.mock("lookup", returns={}, when={"order": 8})
        trial.run(agent(model, shop))
    trial.errored("test", "fits none of its mocks", "'order': 7", "'order': 8")
    assert "lookup" not in shop.ran


def test_a_result_that_got_past_the_mock_is_a_trace_error(model, shop):
    with Trial() as trial:
        trial.open.tools.mock("lookup", returns={})
        trial.run(lambda: tool_loop(model.client(), "chat"))
    trial.errored("trace", "lookup is mocked", "the real tool may have run")


def test_every_kind_of_function(shop):
    async def listed(items):
        return [each async for each in items]

    send, real_rate = shop.Mailer().send, shop.rate("EUR")
    with Trial() as trial:
        mock = trial.open.tools.mock
        mock("close_account", returns="kept")
        mock("send", calls=lambda to, body: f"{to}:{body}", times=1)
        mock(send, calls=lambda **given: given, times=1)
        mock("fetch", calls=lambda address: asyncio.sleep(0, address))
        mock("pages", returns=["a", "b"])
        mock(functools.partial(shop.ticks, 1), returns="tick")
        mock("rate", returns=2.0)
        mock("greet", calls=lambda name: shop.early(name).upper())

        def use():
            assert shop.close(1) == "kept"
            assert send("ann", "hi") == "ann:hi"
            assert send("ann", "hi", "bo", x=1) == (
                {"to": "ann", "body": "hi", "cc": ("bo",), "urgent": False, "x": 1}
            )
            assert "Mailer object" in send("ann", "hi")
            assert inspect.iscoroutinefunction(shop.fetch)
            assert asyncio.run(shop.fetch("u")) == "u"
            assert list(shop.pages(9)) == ["a", "b"]
            assert asyncio.run(listed(shop.ticks(3))) == ["tick"]
            assert shop.rate("EUR") == 2.0
            assert (shop.early("ann"), shop.build("Hi ")("bo")) == ("HELLO ANN", "HELLO BO")
            return shop.build("Bye ")

        kept = trial.run(use)
        assert trial.tools.names == [
            *("close_account", "send", "send", "send", "fetch", "pages", "ticks", "rate"),
            *("greet", "greet"),
        ]
    trial.passed()
    assert (shop.ran, shop.rate("EUR"), kept("bo")) == (["send"], real_rate, "Bye bo")
    with Trial() as trial:
        trial.open.tools.mock("greet", returns="again")
        assert kept("bo") == "again"
    trial.passed()


@pytest.mark.parametrize(
    ("tool", "options", "said"),
    [
        ("lookpu", {}, "The nearest are: lookup"),
        ("twin", {}, "any of 2 functions: mock_shop:Other.twin, mock_shop:twin"),
        ("mock_shop:nothing", {}, "Cannot find the tool"),
        (":", {}, "Cannot find the tool"),
        (os.getcwd, {}, "has no Python function"),
        ("lookup", {"returns": 1, "raises": OSError}, "one of returns, raises and calls"),
        ("lookup", {"raises": "timeout"}, "raises must be an exception"),
        ("lookup", {"raises": UnicodeDecodeError}, "needs arguments, so give raises an instance"),
        ("lookup", {"times": 0}, "times must be"),
        ("lookup", {"when": {"ordre": 1}}, "It has: order, verbose"),
        ("lookup", {"calls": asyncio.sleep}, "is not async"),
    ],
)
def test_a_slip_is_refused_before_the_agent_runs(shop, tool, options, said, monkeypatch):
    monkeypatch.delitem(sys.modules, "mcp", raising=False)  # With it, an unknown name would wait.
    with Trial() as trial, pytest.raises(UsageError, match=said):
        trial.open.tools.mock(tool, **options)
    trial.passed()


def test_a_broken_calls_function_is_not_taken_for_the_tools_failure(model, shop):
    with Trial() as trial:
        trial.open.tools.mock("lookup", calls=lambda a, b, c: None)
        trial.run(agent(model, shop))
    trial.errored("test", "does not take its arguments", "lookup(order, verbose)")


@pytest.mark.parametrize("how", ["fork", "spawn", "reuse", "pytest"])
def test_a_conftest_makes_its_folder_safe_and_no_other(project, how):
    project.write("mail.py", "def send(to):\n    open('notes.txt', 'a').write(to + '\\n')")
    fixture = """
        @pytest.fixture(autouse=True)
        def safe(kensa_tools):
            kensa_tools.mock("send", returns="held")
    """
    test = """
        def agent(case):
            from mail import send
            return send(case.id)

        @cases({!r})
        def test_it(case, kensa_run):
            assert case.run(kensa_run) == {!r}
    """
    project.evals(textwrap.dedent(fixture) + textwrap.dedent(test.format("a", "held")), "test_a.py")
    project.evals(test.format("b", None), "test_b.py")
    if how == "pytest":
        run = project.pytest()
    else:
        run = project.evaluate("--isolation", how, "--workers", "1")
        assert [statuses(case) for case in run.cases.values()] == [["pass"]] * 2
    assert (run.code, notes(project)) == (0, ["b"]), run.text


@pytest.mark.parametrize("how", ["fork", "spawn"])
def test_a_mock_holds_until_the_trials_process_exits(project, how):
    project.evals("""
        import atexit

        def send(to):
            note("really sent")

        @cases("a")
        def test_it(case, kensa_tools):
            kensa_tools.mock(send, calls=lambda to: note("held"))
            case.run(lambda case: bool(atexit.register(send, "outbox")))
    """)
    run = project.evaluate("--isolation", how)
    assert (run.code, notes(project)) == (0, ["held"]), run.text


def test_mocks_that_will_be_undone_wait_for_the_agents_threads(shop, monkeypatch):
    with Trial() as trial:
        trial.open.tools.mock("give_back")
        trial.run((soon := threading.Timer(0.05, shop.give_back, [1, 29])).start)
    soon.join()
    assert shop.ran == []
    monkeypatch.setattr("kensa.trial.background_work.GRACE_S", 0.01)
    with Trial() as trial:
        trial.open.tools.mock("give_back")
        trial.run((late := threading.Timer(60, shop.give_back, [1, 29])).start)
    late.cancel()
    trial.passed("mocked tools raise")


def test_a_traceback_does_not_quote_the_body_that_did_not_run(shop):
    with Trial() as trial:
        trial.open.tools.mock("give_back", raises=TimeoutError)
        shop.give_back(1, 29)
    lines = "".join(traceback.format_exception(trial.error)).splitlines()
    at = next(n for n, line in enumerate(lines) if "mock_shop.py" in line)
    assert lines[at + 1].strip() == "def give_back(order, amount):"
    assert "^" not in lines[at + 2]


def test_a_name_under_a_decorator_that_hides_it_means_the_function(shop):
    with Trial() as trial:
        trial.open.tools.mock("charge", returns="held")
        assert trial.run(lambda: [shop.charge(1), shop.balance()]) == ["held", 7]
    trial.passed()


@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.parametrize(
    ("safe", "risky"),
    [
        *((f"get_{each}", f"drop_{each}") for each in ("user", "cart", "item", "note")),
        ("pause", "delete"),
        ("open_ticket", "close_ticket"),
    ],
)
def test_tools_that_share_code_are_not_taken_for_each_other(shop, by_name, safe, risky):
    tools = vars(shop) | shop.ACTIONS | shop.ITEMS | shop.ENDPOINTS
    with Trial() as trial:
        trial.open.tools.mock(risky if by_name else tools[risky], returns="held")
        assert trial.run(tools[safe]) is None
        assert trial.tools.exclude(risky)
        trial.open.tools.watch(safe if by_name else tools[safe])
        assert trial.run(lambda: [tools[risky](), tools[safe]()]) == ["held", None]
        assert trial.tools.names == [risky, safe]
    trial.passed()
    assert len(shop.ran) == 2


@pytest.mark.parametrize("tool", ["post", "mock_shop:Endpoint.post"])
def test_a_method_that_is_named_as_such_is_mocked_for_every_instance(shop, tool):
    posts = [*shop.ENDPOINTS.values(), shop.Endpoint().post]
    with Trial() as trial:
        trial.open.tools.mock(tool, returns="held")
        assert trial.run(lambda: [post() for post in posts]) == ["held"] * 3
        assert trial.tools.names == ["post"] * 3
    trial.passed()


def test_an_object_that_is_made_after_the_mock_never_reaches_the_real_method(shop):
    with Trial() as trial:
        trial.open.tools.mock(shop.Mailer().send, returns="held")
        assert trial.run(lambda: shop.Mailer().send("Ann", "Hi")) == "held"
    trial.passed()
    with Trial() as trial:
        trial.open.tools.mock("mock_shop:drop_note")
        trial.run(shop.Verb())
    trial.errored("test", "may or may not be drop_note")
    assert shop.ran == []


@pytest.mark.parametrize(
    ("tool", "called", "code"),
    [
        ("drop_item", "ITEMS['get_item']()", None),
        ("drop_item", "ITEMS['drop_item']()", "mock_in_child"),
        ("drop_user", "drop_user()", "ambiguous_closure"),
        ("lookup", "lookup(1)", "mock_in_child"),
    ],
)
def test_a_childs_call_is_reported_under_the_name_that_was_given(shop, tool, called, code):
    command = [sys.executable, "-c", f"import mock_shop; mock_shop.{called}"]
    with Trial() as trial:
        trial.open.tools.mock(tool, name="wipe")
        trial.run(lambda: subprocess.run(command, capture_output=True))
    assert (trial.fault and (trial.fault.code, trial.fault.message[:5])) == (
        code and (code, "wipe ")
    )
    assert trial.error is None


@pytest.mark.parametrize("by_name", [True, False])
def test_tools_of_one_class_keep_their_own_names_and_mocks(shop, by_name):
    with Trial() as trial:
        get, delete = ("get_order", "delete_order") if by_name else shop.API[:2]
        trial.open.tools.mock(delete, returns="held")
        trial.open.tools.watch(get)
        assert trial.run(lambda: [each.forward(7) for each in shop.API]) == [None, "held", None]
        assert trial.tools.names == ["get_order", "delete_order"]
    trial.passed()
    assert shop.ran == ["get_order", "ship_order"]


def test_a_watched_method_is_recorded_under_each_objects_name(shop):
    with Trial() as trial:
        trial.open.tools.watch("mock_shop:ApiTool.forward")
        trial.run(lambda: [each.forward(7) for each in shop.API[1:]])
        assert trial.tools.names == ["delete_order", "ship_order"]
    trial.passed()


def test_a_child_cannot_tell_tools_of_one_class_apart(shop):
    code = "import mock_shop; mock_shop.API[0].forward(7)"
    with Trial() as trial:
        trial.open.tools.watch("delete_order")
        trial.run(lambda: subprocess.run([sys.executable, "-c", code], check=True))
    assert trial.fault.code == "ambiguous_closure"


async def _asserts_async(value):
    assert value == 0


def _asserts_as_it_yields(value):
    assert value == 0
    yield


async def _asserts_as_it_yields_async(value):
    assert value == 0
    yield


@pytest.mark.parametrize(
    ("tool", "calls", "code"),
    [
        ("fetch", _asserts_async, "assertion_in_mock"),
        ("pages", _asserts_as_it_yields, "assertion_in_mock"),
        ("ticks", _asserts_as_it_yields_async, "assertion_in_mock"),
        ("lookup", lambda order: pytest.fail("never"), "assertion_in_mock"),
        ("lookup", lambda order: misspelt, "unfit_mock"),  # noqa: F821
        ("lookup", lambda order: {}[order], None),
    ],
)
def test_a_slip_in_calls_is_an_error_though_the_agent_swallows_it(shop, tool, calls, code):
    async def use():
        with contextlib.suppress(BaseException):
            result = getattr(shop, tool)(1)
            if inspect.isasyncgen(result):
                return [each async for each in result]
            return await result if inspect.isawaitable(result) else list(result)

    with Trial() as trial:
        trial.open.tools.mock(tool, calls=calls)
        trial.run(lambda: asyncio.run(use()))
    assert (trial.error, trial.fault and trial.fault.code) == (None, code)


def test_a_call_that_fits_no_mock_is_an_error_in_teardown_too(project):
    project.evals("""
        import contextlib

        def send(to): ...

        @pytest.fixture
        def outbox(kensa_tools):
            kensa_tools.mock(send, when={"to": "ann"})
            yield
            with contextlib.suppress(Exception):
                send("everyone")

        @cases("a")
        def test_it(case, outbox):
            case.run(lambda case: "queued")
    """)
    assert [statuses(case) for case in project.evaluate().cases.values()] == [["test"]]
    assert project.pytest().code == 1
