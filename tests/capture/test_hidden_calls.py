"""Calls that a reply shows only in passing, and routes whose replies Kensa does not read."""

import pytest

from kensa.wire.chat import CHAT
from kensa.wire.exchange import wire_request
from kensa.wire.gemini import GEMINI
from kensa.wire.registry import reaches_model

RAN = {"index": 0, "type": "python", "arguments": '{"code": "1+1"}'}
CITED = {"type": "url_citation", "url_citation": {"url": "http://127.0.0.1/a"}}


def calls(reply):
    return [part["name"] for part in reply.parts if part["type"] == "tool_call"]


@pytest.mark.parametrize(
    ("said", "beside", "names"),
    [
        ({"executed_tools": [RAN, RAN | {"output": "2"}]}, {}, ["code_interpreter"]),
        ({"annotations": [CITED]}, {}, ["web_search"]),
        ({}, {"search_results": [{"url": "http://127.0.0.1/a"}]}, ["web_search"]),
        ({"annotations": [], "executed_tools": None}, {}, []),
    ],
)
def test_a_tool_that_the_provider_ran_is_a_call(said, beside, names):
    choice = {"finish_reason": "stop"}
    assert calls(CHAT.read_reply({"choices": [choice | {"message": said}], **beside})) == names
    assert calls(CHAT.read_stream([{"choices": [choice | {"delta": said}], **beside}], {})) == names


@pytest.mark.parametrize(
    "reason", ["MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS", "STOP"]
)
def test_a_call_that_gemini_withholds_is_unknown(reason):
    reply = GEMINI.read_reply({"candidates": [{"finishReason": reason}]})
    assert reply.unknown_calls == ([] if reason == "STOP" else [reason])


@pytest.mark.parametrize(
    ("line", "headers", "body", "at_model", "expected"),
    [
        ("POST /v1/conversations", {"user-agent": "mistral-client-python/2"}, "{}", False, True),
        ("POST /v1/conversations", {"user-agent": "OpenAI/Python"}, "{}", True, False),
        ("POST /v1/conversations", {}, "{}", False, False),
        ("POST /responses/compact", {"user-agent": "pydantic-ai/2"}, "{}", False, True),
        ("GET /responses/resp_1", {}, "", False, True),
        ("GET /v1/realtime", {"upgrade": "websocket"}, "", True, True),
        ("GET /prices", {"upgrade": "websocket"}, "", False, False),
        ("POST /v1/new", {}, '{"model": "m"}', True, True),
        ("POST /cars", {}, '{"model": "m"}', False, False),
        ("POST /v2/chat", {}, '{"model": "m", "messages": [{"role": "user"}]}', False, True),
        ("POST /ask", {}, '{"model": "m", "input": {"messages": [{"role": "user"}]}}', False, True),
        ("POST /ask", {}, '{"model": "m", "prompt": "Hi"}', False, True),
        ("POST /v1/chat", {}, '{"model": "m", "message": "Hi", "chat_history": []}', False, True),
        ("POST /cars", {}, '{"model": "Golf", "messages": [{"text": "Hi"}]}', False, False),
        ("POST /ovens", {}, '{"model": "X", "message": "Hot", "temperature": 90}', False, False),
        ("POST /chats", {}, '{"model": "m", "messages": [{"role": "assistant"}]}', False, False),
        ("POST /log", {}, '{"model": "m", "prompt": "Hi", "response": "Hello"}', False, False),
        ("POST /tokenize", {}, '{"model": "m", "prompt": "Hi"}', False, False),
    ],
)
def test_which_requests_run_a_model(line, headers, body, at_model, expected):
    method, path = line.split()
    request = wire_request(method, f"http://127.0.0.1:1{path}", headers.items(), body)
    assert reaches_model(request, lambda request: at_model) is expected
