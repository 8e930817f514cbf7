"""A shop with every kind of function that a tool may be, and an agent that calls two of them."""

import sys

import pytest

from trials import tool_loop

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
