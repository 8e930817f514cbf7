"""No report says that nothing was live while the agent had a connection that Kensa did not read."""

import socket
import socketserver
import tempfile
import threading
from pathlib import Path

import pytest

import native_client
from kensa.process import seccomp
from kensa.records.unread import MAX_ADDRESSES, Unread, all_unread
from kensa.reports.wording import doubt

needs_kernel = pytest.mark.skipif(bool(seccomp.why_unavailable()), reason="no seccomp listener")

REPLY = (
    b'{"model": "gpt-5.4-mini", "usage": {"prompt_tokens": 1000, "completion_tokens": 100},'
    b' "choices": [{"finish_reason": "stop", "message": {"content": "Done."}}]}'
)
AGENT = """
    import json, os, socket, subprocess, sys, urllib.request
    import httpx
    import native_client as native
    from kensa import record_tool_call

    SHOP = "http://" + os.environ["SHOP"]

    def over_unix():
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(os.environ["SHOP_SOCKET"])

    def raw():
        socket.create_connection(("127.0.0.1", httpx.URL(SHOP).port)).close()

    @record_tool_call("look_up")
    def look_up(route):
        post = f"import urllib.request as u; u.urlopen({SHOP!r}, b'{{}}')"
        {
            "raw": raw,
            "unix": over_unix,
            "native": lambda: native.post(SHOP),
            "upgrade": lambda: httpx.get(SHOP, headers={"upgrade": "websocket"}),
            "http": lambda: httpx.post(SHOP, json={}),
            "child": lambda: subprocess.run([sys.executable, "-c", post], check=True),
        }.get(route, str)()

    def agent(case):
        tools = [{"type": "function", "function": {"name": "look_up"}}]
        body = {"model": "gpt-5.4-mini", "messages": [], "tools": tools}
        httpx.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
        look_up(case.id)
        return "Done."
"""
EVALS = """
    import subprocess, sys
    import shop_agent

    @pytest.fixture
    def kensa_run(case):
        if case.id == "fixtures_process":
            with subprocess.Popen([sys.executable, "-c", "open(0).read()"], stdin=subprocess.PIPE):
                yield shop_agent.agent
        else:
            shop_agent.raw()  # The test's own connection is no doubt about the agent.
            yield shop_agent.agent

    @cases(*{})
    def test_it(case, kensa_run, kensa_trace):
        case.run(kensa_run)
        assert kensa_trace.tools.include("look_up")
"""


class _Answering(socketserver.StreamRequestHandler):
    def handle(self):
        length = 0
        while header := self.rfile.readline().strip().lower():
            length = int(header[15:]) if header.startswith(b"content-length:") else length
        self.rfile.read(length)
        head = b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: %d\r\n\r\n" % len(REPLY)
        self.wfile.write(head + REPLY)


@pytest.fixture
def shop(project):
    """The address of a service that is no model."""
    project.write("tests/evals/native_client.py", Path(native_client.__file__).read_text())
    project.write("tests/evals/shop_agent.py", AGENT)
    servers = [socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Answering) for _ in range(2)]
    for each in servers:
        each.handle_error = lambda *_: None  # A raw client hangs up without a word.
        threading.Thread(target=each.serve_forever, args=(0.01,), daemon=True).start()
    model, address = (f"127.0.0.1:{each.server_address[1]}" for each in servers)
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(f"{folder}/shop")
        unix.listen()
        project.env |= {"OPENAI_BASE_URL": f"http://{model}/v1", "SHOP": address}
        project.env["SHOP_SOCKET"] = unix.getsockname()
        yield address
    for each in servers:
        each.shutdown()
        each.server_close()


def said(finished):
    return " ".join(finished.text.split())


def unread_by_case(finished):
    trials = {case["id"]: case["trials"][0] for case in finished.json["cases"]}
    assert {each["status"] for each in trials.values()} == {"pass"}
    return {name: each["unread"] and Unread(**each["unread"]) for name, each in trials.items()}


def test_a_model_at_an_unknown_path_is_not_replayed_and_its_spend_is_unknown(project, shop):
    project.evals(
        f"""
        import httpx2, pytest
        from kensa.pytest import kensa_case

        @pytest.mark.parametrize("case", [kensa_case(id="a", input="Hi")])
        def test_chat(case):
            body = {{"model": "m", "messages": [{{"role": "user", "content": case.input}}]}}
            case.run(lambda case: httpx2.post("http://{shop}/v2/chat", json=body).text)
        """
    )
    first = project.evaluate().json["run_id"]
    replay = said(project.kensa("replay", first))
    assert f"A model request went to {shop}/v2/chat" in replay
    assert "came from its recording" not in replay
    cached = said(project.kensa("eval", "--cached", first))
    assert "spent an unknown amount on at least 1 live call" in cached


def test_every_report_names_a_raw_connection_and_a_read_request_keeps_the_plain_words(
    project, shop
):
    project.evals(EVALS.format(["raw", "http"]))
    first = project.evaluate().json["run_id"]
    named = f"also had a connection to {shop}, which Kensa did not read."
    files = {"--junit": "out.xml", "--markdown": "out.md", "--html-report": "out.html"}
    flags = [each for pair in files.items() for each in pair]

    replay = said(project.kensa("replay", first, "-k", "raw"))
    assert "its recording answered 1 model call." in replay
    assert named in replay
    replay_id = project.kensa("replay", first, "-k", "raw", "--json").json["run_id"]
    project.kensa("report", replay_id, *flags)
    for name in files.values():
        text = (project.path / name).read_text().replace("\\", "")
        assert named in text, name
        assert "came from its recording" not in text
    twin = said(project.kensa("replay", first, "-k", "http"))
    assert "replies came from its recording" in twin
    assert "did not read" not in twin

    cached = said(project.kensa("eval", "--cached", first, "-k", "raw"))
    assert "1 of 1 model call that Kensa read" in cached
    assert named in cached
    assert "0 live calls" not in cached
    twin = said(project.kensa("eval", "--cached", first, "-k", "http"))
    assert "on 0 live calls" in twin
    assert "did not read" not in twin
    assert said(project.kensa("runs")).count("$0.00+") == 1

    assert named in said(project.kensa("audit", first, "--run-tools", "-k", "raw"))
    # The latest run has one case, so no mutant borrows the other's route as its argument.
    twin = said(project.kensa("audit", "--run-tools"))
    assert "Tried" in twin
    assert "did not read" not in twin


@needs_kernel
def test_each_unread_route_is_named_and_a_child_is_a_doubt_only_without_the_kernel(project, shop):
    routes = ["raw", "unix", "native", "upgrade", "http", "child", "fixtures_process"]
    project.evals(EVALS.format(routes))
    project.evaluate()
    reached = Unread(addresses=[shop])
    expected = dict.fromkeys(routes) | dict.fromkeys(["raw", "native", "upgrade"], reached)
    expected["unix"] = Unread(addresses=[project.env["SHOP_SOCKET"]])
    assert unread_by_case(project.kensa("replay", "--json")) == expected

    project.write("pyproject.toml", "[tool.kensa]\nwatch_connections = false")
    expected |= dict.fromkeys(["child", "fixtures_process"], Unread(unwatched_child=True))
    assert unread_by_case(project.evaluate("--cached", "latest")) == expected | {"native": None}


def test_a_blame_says_what_its_spend_leaves_out(project, shop):
    project.evals(EVALS.format(["raw"]).replace("include", "exclude"))
    project.evaluate()
    blamed = said(project.kensa("blame", "-k", "raw", "--trials", 2))
    assert f". The agent also had a connection to {shop}, which Kensa did not read." in blamed


def test_addresses_are_few_and_stay_text_with_no_secret():
    key = "sk-ant-api03-" + "a1B2" * 12
    odd = Unread(addresses=["\0\x1b[2J\n", f"/run/{key}"])
    many = (Unread(addresses=[f"db{n}:5432"]) for n in range(50))
    whole = all_unread([odd, None, Unread(cut_off=True), *many])
    assert len(whole.addresses) == MAX_ADDRESSES
    words = doubt(whole)
    assert words.isprintable()
    assert key not in words
    assert "db0:5432 and others" in words
    assert "cut off" in words
    assert all_unread([None, Unread()]) is None
