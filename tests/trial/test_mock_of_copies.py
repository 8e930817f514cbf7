"""A mock or watch reaches each copy of its function, and no other function of the same `def`."""

from mocked_shop import SHOP, outcomes
from projects import notes

COPIES = """
def loading(load, *, is_early=False):
    def test(kensa_tools, kensa_trace):
        early = is_early and load()
        kensa_tools.mock("shop:issue_refund", returns="mock")
        kensa_tools.mock("shop:Desk.reader.<locals>.read", returns="mock")
        def agent(case):
            names = early or load()
            return names["issue_refund"]("copy"), names["Desk"]().reader()(1), names["lookup"](1)
        assert CASE.run(agent) == ("mock", "mock", 1)
        assert kensa_trace.tools.order(["issue_refund", "read"]) and sys.gettrace() is None
    return test

def test_namesake_from_text_is_no_copy(kensa_tools, kensa_trace):
    def made():
        exec("def tool(): return 'real'", names := {"__name__": "shop"})
        return names["tool"]
    kensa_tools.mock(first := made(), returns="mock")
    assert CASE.run(lambda case: (first(), made()())) == ("mock", "real")

def from_text(text):
    exec(text, names := {"__name__": "made"})
    return names

def as_plugin():
    spec = importlib.util.spec_from_file_location("plugin", "shop.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return vars(module)

test_plugin = loading(as_plugin)
test_plugin_before = loading(as_plugin, is_early=True)
test_run_as_main = loading(lambda: runpy.run_path("shop.py", run_name="__main__"))
test_from_text = loading(lambda: from_text(open("shop.py").read()))
test_from_longer_text = loading(lambda: from_text("import os\\n" + open("shop.py").read()))
test_from_text_before = loading(lambda: from_text(open("shop.py").read()), is_early=True)
test_copied = loading(lambda: runpy.run_path("twin.py"))
test_copied_before = loading(lambda: runpy.run_path("twin.py"), is_early=True)
test_reloaded = loading(lambda: vars(importlib.reload(shop)))
def test_reload_is_undone(kensa_trace): CASE.run(lambda case: shop.answer("reloaded"))

def test_namesakes_run(kensa_tools, kensa_trace):
    kensa_tools.mock("shop:lookup", returns="mock")
    in_child("exec('def lookup(order): return 2'); lookup(1); import other; other.lookup(1)")
    made = from_text("def lookup(order): return 2"), runpy.run_path("other.py")
    assert CASE.run(lambda case: [each["lookup"](1) for each in made]) == [2, 1]

def test_child_runs_text(mocked): in_child("exec(open('shop.py').read())")
def test_child_is_given_text(mocked): run([PYTHON, "-Ic", open("shop.py").read()])
def test_child_reads_text(mocked): run([PYTHON], input=open("shop.py").read())
def test_child_runs_copy(mocked): run([PYTHON, "twin.py"])

def had(load):
    def test(kensa_tools, kensa_trace):
        command = [PYTHON, "-c", f"__name__ = 'made'; {load}; input('\\\\n'); answer('early')"]
        with subprocess.Popen(command, stdin=-1, stdout=-1) as child:
            child.stdout.readline()
            kensa_tools.mock("shop:issue_refund", returns={})
            CASE.run(lambda case: child.communicate(b"\\n"))
    return test

test_child_had_text = had("exec(open('shop.py').read())")
test_child_had_copy = had("from twin import answer")
"""
FACTORY = """
import os

def named(name, orders):
    count = 0
    def call(order):
        nonlocal count
        count += 1
        orders.append(order)
        return name
    return call

def specified(spec):
    def call(order):
        return spec["name"]
    return call

def hidden(name):
    def call(order, name=name):
        return name
    return call

def alone(name):
    def call(order):
        return name
    return call

def of_shop(shop):
    def refund(order):
        return shop
    return refund

class Unbound:
    def __getattribute__(self, name):
        raise RuntimeError(name)

ORDERS = []
TOOLS = {
    "named": {name: named(name, ORDERS) for name in ("lookup", "refund")},
    "specified": {name: specified({"name": name, "a": Unbound()}) for name in ("lookup", "refund")},
    "hidden": {name: hidden(name) for name in ("lookup", "refund")},
    "listed": {name: (lambda it: lambda order: it)(name) for name in ("lookup", "refund")},
    "looped": {},
    "alone": {"refund": alone("refund")},
    "of_shop": {"refund": of_shop(os.getpid())},
}
for each in ("lookup", "refund"):
    def looped(order, name=each):
        return name
    TOOLS["looped"][each] = looped
"""
CLOSURES = """
import made

def watching(kind, calls, expected):
    @trusted
    def test(kensa_tools, kensa_trace):
        kensa_tools.watch(made.TOOLS[kind]["refund"], name="refund")
        in_child(f"import made; globals().update(made.TOOLS[{kind!r}]); {calls}")
        assert [each.arguments["order"] for each in kensa_trace.tools.calls] == expected
    return test

BOTH = "lookup(1); refund(2); refund(3); lookup(4)"
test_named = watching("named", BOTH, [2, 3])
test_only_the_other = watching("named", "lookup(1)", [])
test_specified = watching("specified", BOTH, [2, 3])
test_listed = watching("listed", BOTH, [2, 3])
test_hidden = watching("hidden", "lookup(1)", [])
test_looped = watching("looped", "refund(1)", [])
test_alone = watching("alone", "refund(1)", [1])
test_new_in_child = watching("alone", "made.alone('lookup')(1)", [])
test_own_def = watching("of_shop", "refund(1)", [1])

def mocking(called):
    def test(kensa_tools, kensa_trace):
        kensa_tools.mock(made.TOOLS["named"]["refund"], name="refund")
        kensa_tools.watch(made.TOOLS["named"]["lookup"], name="lookup")
        in_child(f"import made\\ntry: made.TOOLS['named'][{called!r}](1)\\nexcept Exception: pass")
        assert kensa_trace.tools.include("lookup")
    return test

test_mocked = mocking("refund")
test_beside_a_mock = mocking("lookup")

def test_second_load(kensa_tools, kensa_trace):
    kensa_tools.mock(made.TOOLS["named"]["refund"], name="refund", returns="mock")
    kensa_tools.mock("shop:cancel", returns="mock")
    def agent(case):
        names = runpy.run_path("shop.py")
        tools = [*runpy.run_path("made.py")["TOOLS"]["named"].values()]
        return [each(1) for each in (*tools, names["status"], names["cancel"])]
    assert CASE.run(agent) == ["lookup", "mock", None, "mock"]

@trusted
def test_shared_decorator(kensa_tools, kensa_trace):
    kensa_tools.watch("shop:cancel", name="cancel")
    in_child("shop.status(1); shop.cancel(2)")
    assert [(c.name, c.arguments) for c in kensa_trace.tools.calls] == [("cancel", {"order": 2})]
    kensa_tools.mock("shop:cancel")
    in_child("shop.status(1)")

def test_decorated(kensa_tools, kensa_trace):
    kensa_tools.mock("shop:cancel")
    in_child("try: shop.cancel(1)\\nexcept RuntimeError: pass")
"""


def test_a_copy_of_a_mocked_function_does_not_run(project):
    project.write("twin.py", SHOP)
    project.write("other.py", "def lookup(order):\n    return order\n")
    refused = ["runs_text", "is_given_text", "reads_text", "runs_copy", "had_text", "had_copy"]
    found = outcomes(project, COPIES, "--isolation", "reuse", "--workers", "1")
    assert found == {f"child_{each}": "mock_in_child" for each in refused}
    assert notes(project) == ["real reloaded"]


def test_the_functions_of_one_def_are_told_apart_or_the_trial_is_an_error(project):
    project.write("made.py", FACTORY)
    assert outcomes(project, CLOSURES) == {
        **dict.fromkeys(["hidden", "looped", "new_in_child"], "ambiguous_closure"),
        **dict.fromkeys(["mocked", "decorated"], "mock_in_child"),
    }
