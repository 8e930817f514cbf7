import json

import pytest

from kensa.traces.tool_results import shows_failure
from trials import APIS, Trial, tool_loop

FAILED = [
    {"error": "no such table"},
    {"Error": {"code": 5}},
    {"errors": ["a"]},
    {"success": False, "message": "down"},
    {"status": "error", "error_message": "down"},
    {"content": [], "isError": True},
    {"result": "Error: down"},
    "{'error': 'no such table'}",
    "Error: no such table",
    "ERROR - timeout",
    "error",
    "[ERROR] down",
    "<tool_use_error>No</tool_use_error>",
    "Tool error: down",
    "Tool lookup_order failed: down",
    "Tool execution failed: down",
    "Failed to run lookup_order: down",
    "Sorry, something went wrong: down",
    "Error executing tool refund: down",
    "Error code: 500",
    *("Failed to fetch invoice: connection refused", "Unable to read a.json: no such file"),
    *("Could not reach https://shop.test:8443/a: 503", "Couldn't save:\ndisk is full"),
    *("Failed to find user 7: connection refused", "Could not find the order: timeout"),
    *("Error handling request: timeout", "Error handling input", "Error connecting: refused"),
    *("Error 503: unavailable", "Error 503 Service Unavailable", "Error 503 occurred"),
    "Error logging in: wrong password",
    "Error logging in user 7: wrong password",
    "sqlite3.OperationalError: no such table",
    "KeyError('order')",
    "Exception: down",
    'Traceback (most recent call last):\n  File "a.py"',
    "An error occurred while running the tool. Please try again. Error: down",
    "No such order.\n\nFix the errors and try again.",
    "Bad order\n Please fix your mistakes.",
]
WORKED = [
    *(None, 0, "", [], "Refunded.", {"ok": False}, {"status": "failed"}),
    *({"error": None}, {"errors": []}, {"error": False}, {"error_code": 0}, {"error": "none"}),
    *("Error handling: wrap calls in try/except.", "# Exception handling\nUse try."),
    *("Error handling in Python", "**Error logging** helps.", "Error tracking - a guide"),
    *("Error 503 means that it is busy.", "Error code 404 (Not Found) usually indicates a typo."),
    *("Could not find an order with that id.", "Could not find an order with the id: A-9"),
    *("Could not find anything for: red shoes", "Unable to come at 10:30, says Ann."),
    "Failed to deliver twice. Next try: Monday",
    pytest.param("Unable to log in: a guide\n" + "Open the page. " * 100, id="document"),
    {"log": {"error": "an old one"}},
    {"error_rate": 0.2, "success": True},
    *("Failed to deliver twice, says the courier.", "The tool kit that we sent failed its test."),
    *("Error rate is 2%", "Errors: 0", "No error: all is well", "Exceptions apply to boots."),
]


@pytest.mark.parametrize("result", FAILED, ids=str)
def test_a_sign_of_failure(result):
    assert shows_failure(result)
    assert shows_failure(json.dumps(result))


@pytest.mark.parametrize("result", WORKED, ids=str)
def test_no_sign_of_failure(result):
    assert not shows_failure(result)


@pytest.mark.parametrize("api", APIS)
def test_a_crashed_tool_has_the_status_error(model, api):
    def run_tool(name, arguments):
        return {"error": "no such table" if name == "refund" else None}

    with Trial() as trial:
        trial.run(lambda: tool_loop(model.client(api), api, run_tool=run_tool))
        assert [call.status for call in trial.tools.calls] == ["ok", "error"]
    trial.passed()
