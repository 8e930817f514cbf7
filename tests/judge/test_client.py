"""Every way in which a model can fail to answer, on both providers' real SDKs."""

import contextlib
import email.utils
import itertools
import socket
import threading
import time
from types import SimpleNamespace

import pytest

from judge_replies import in_turn, verdict
from kensa.core.errors import JudgeError
from kensa.evals.judge import judge
from kensa.judge import client
from kensa.judge.client import choose_model
from kensa.records.settings import Settings
from scripted_model import Call, Reply

PASSING = verdict(True).text


def ask():
    return judge("Hello.", "Greets.")


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    clock = SimpleNamespace(sleep=taken.append, monotonic=time.monotonic)
    monkeypatch.setattr(client, "clock", clock)
    return taken


@pytest.mark.parametrize(
    "failure",
    [*(Reply(status=status) for status in (408, 429, 500, 503, 529)), Reply(drop_connection=True)],
    ids=lambda reply: reply.status,
)
def test_a_passing_failure_gets_three_attempts(server, provider, failure):
    server.script = in_turn(failure, failure, verdict(True))
    result = ask()
    assert (result.passed, result.error, result.metadata["attempts"]) == (True, None, 3)

    server.script = in_turn(failure, failure, failure, verdict(True))
    result = ask()
    assert not result.passed
    assert "after 3 attempts" in result.error
    assert len(server.log) == 6


def test_a_request_that_hangs_leaves_time_for_another(server, provider, monkeypatch):
    monkeypatch.setenv("KENSA_JUDGE_TIMEOUT", "4")
    server.script = in_turn(verdict(False, delay_s=600), verdict(True))
    assert ask().passed


def test_a_judge_that_always_hangs_times_out(server, provider, monkeypatch):
    monkeypatch.setenv("KENSA_JUDGE_TIMEOUT", "0.3")
    server.script = in_turn(verdict(True, delay_s=600))
    result = ask()
    assert not result.passed
    assert "timed out" in result.error
    assert "Raise --judge-timeout, now 0.3 s" in result.error


def test_a_reply_that_trickles_for_ever_times_out(server, provider, monkeypatch):
    def trickle(listener):
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\r\n")
            for _ in itertools.count():
                connection.sendall(b" ")
                time.sleep(0.01)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, args=[listener], daemon=True).start()
        monkeypatch.setenv("KENSA_JUDGE_BASE_URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
        monkeypatch.setenv("KENSA_JUDGE_TIMEOUT", "0.4")
        assert "timed out" in ask().error


@pytest.mark.parametrize(
    "headers",
    [
        lambda: {"Retry-After": "30"},
        lambda: {"Retry-After-Ms": "30000"},
        lambda: {"Retry-After": email.utils.formatdate(time.time() + 30, usegmt=True)},
    ],
    ids=["seconds", "milliseconds", "date"],
)
def test_retry_after_is_honoured(server, provider, pauses, headers):
    server.script = in_turn(Reply(status=429, headers=headers()), verdict(True))
    assert ask().passed
    assert pauses == [pytest.approx(30, abs=10)]


def test_a_wait_past_the_timeout_is_not_begun(server, provider, pauses):
    server.script = in_turn(Reply(status=429, headers={"Retry-After": "3600"}), verdict(True))
    assert "asks for a wait of 3600 s" in ask().error
    assert pauses == []


@pytest.mark.parametrize("value", ["soon", "nan", "-5", ""])
def test_a_senseless_retry_after_is_ignored(server, pauses, value):
    server.script = in_turn(Reply(status=429, headers={"Retry-After": value}), verdict(True))
    assert ask().passed
    assert pauses == [client.FIRST_PAUSE_S]


UNUSABLE = {
    "refusal": (Reply(refusal="I can't help."), "refused to answer"),
    "refusal that reads as a pass": (Reply(refusal=PASSING), "refused to answer"),
    "cut off": (Reply(PASSING[:20], finish="length"), "was cut off"),
    "cut off after a pass": (Reply(PASSING, finish="length"), "was cut off"),
    "filtered": (Reply(PASSING, finish="content_filter"), "refused to answer"),
    "context full": (Reply(PASSING, finish="model_context_window_exceeded"), "was cut off"),
    "schema failed": (Reply(PASSING, finish="schema_enforcement_failed"), "did not finish"),
    "nothing": (Reply(), "it is empty"),
    "tool call": (Reply(calls=[Call("passed", {"passed": True})]), "it is empty"),
    "prose": (Reply("PASS. It passed: true"), "not one JSON object"),
    "prose around a pass": (Reply(f"The output says {PASSING}"), "not one JSON object"),
    "no verdict": (Reply('{"explanation": "Pass", "evidence": []}'), "'passed' is a required"),
    "verdict as text": (verdict("true"), "passed: 'true' is not of type 'boolean'"),
    "verdict as number": (verdict(1), "passed: 1 is not of type 'boolean'"),
    "two verdicts": (Reply(verdict(False).text[:-1] + ', "passed": true}'), "a field twice"),
    "bare true": (Reply("true"), "is not of type 'object'"),
    "a web page": (Reply(raw_body=b"<html>Sign in</html>"), "Check KENSA_JUDGE_BASE_URL"),
    "no choices": (Reply(raw_body=b'{"choices": []}'), "did not answer in the"),
    "endless": (Reply(raw_body=b" " * 5_000_000), "over 4,000,000 bytes"),
    "unknown model": (Reply("No such model", status=404), "HTTP 404 (No such model)"),
    "too long": (Reply("prompt is too long", status=400), "HTTP 400 (prompt is too long)"),
}


@pytest.mark.parametrize("name", UNUSABLE)
def test_an_unusable_reply_is_an_error_and_is_not_retried(server, provider, name):
    reply, cause = UNUSABLE[name]
    server.script = in_turn(reply, verdict(True))
    result = ask()
    assert not result
    assert cause in result.error
    assert len(server.log) == 1
    with pytest.raises(JudgeError, match="could not decide"):
        result.require()


def test_a_wrong_key_is_named_but_not_shown(server, provider, monkeypatch):
    variable = f"{provider.upper()}_API_KEY"
    monkeypatch.setenv(variable, "my-Own-key-1234")
    server.script = in_turn(Reply("Incorrect key: my-Own-key-1234", status=401))
    error = ask().error
    assert f"Set {variable} to a key" in error
    assert "my-Own-key" not in error


def test_a_missing_key_is_named(server, provider, monkeypatch):
    monkeypatch.delenv(f"{provider.upper()}_API_KEY")
    assert f"Set {provider.upper()}_API_KEY" in ask().error
    assert server.log == []


def test_thinking_and_a_fence_do_not_hide_a_verdict(server, provider):
    thinking = [{"type": "thinking", "thinking": PASSING, "signature": "s"}]
    text = f"<think>{PASSING}</think>\n```json\n{verdict(False).text}\n```"
    server.script = in_turn(Reply(text, extra_items=thinking if provider == "anthropic" else []))
    result = ask()
    assert (result.passed, result.error) == (False, None)


def test_a_compatible_server_needs_no_key_schema_or_usage(server, monkeypatch):
    def older_server(request):
        for option in ("max_completion_tokens", "response_format"):
            if option in request.body:
                return Reply(f"Unknown parameter: {option}", status=400)
        return verdict(True, usage=False)

    server.script = older_server
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("KENSA_JUDGE_BASE_URL", f"{server.url}/local/v1")
    result = judge("Hello.", "Greets.", model="qwen3")
    assert (result.passed, result.provider, result.model) == (True, "openai", "qwen3")
    assert result.metadata["input_tokens"] is None


@pytest.mark.parametrize(
    ("keys", "given", "expected"),
    [
        ("OPENAI ANTHROPIC", {}, ("openai", "gpt-6-luna")),
        ("ANTHROPIC", {}, ("anthropic", "claude-haiku-5-5")),
        ("OPENAI ANTHROPIC", {"judge_model": "claude-x"}, ("anthropic", "claude-x")),
        ("ANTHROPIC", {"judge_model": "mine"}, ("anthropic", "mine")),
        ("OPENAI", {"judge_model": "claude-x", "judge_provider": "openai"}, ("openai", "claude-x")),
        ("", {"judge_model": "mine", "judge_base_url": "http://127.0.0.1"}, ("openai", "mine")),
        ("OPENAI", {"judge_model": "claude-x"}, "Set ANTHROPIC_API_KEY"),
        ("ANTHROPIC", {"judge_model": "o3"}, "Set OPENAI_API_KEY"),
        ("", {}, "Set OPENAI_API_KEY or ANTHROPIC_API_KEY"),
        ("", {"judge_base_url": "127.0.0.1/v1"}, "KENSA_JUDGE_BASE_URL must start with http"),
    ],
)
def test_the_provider_follows_the_setting_the_name_then_the_key(
    server, monkeypatch, keys, given, expected
):
    for absent in {"OPENAI", "ANTHROPIC"} - set(keys.split()):
        monkeypatch.setenv(f"{absent}_API_KEY", " ")
    if isinstance(expected, str):
        with pytest.raises(JudgeError, match=expected):
            choose_model(Settings(**given))
    else:
        chosen = choose_model(Settings(**given))
        assert (chosen.provider, chosen.model) == expected
