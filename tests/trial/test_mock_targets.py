"""Which function a mock or a watch means, when tools are wrapped or share their code."""

import subprocess
import sys

import pytest

from every_kind_of_tool import shop
from trials import Trial

__all__ = ["shop"]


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
