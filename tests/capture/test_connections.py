"""Every connection of a trial is accounted for: each trap, beside a correct agent."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import native_client
from kensa.capture.model_addresses import ModelAddresses
from kensa.process import seccomp
from kensa.wire.exchange import wire_request

needs_kernel = pytest.mark.skipif(bool(seccomp.why_unavailable()), reason="no seccomp listener")

REPLY = {
    "model": "gpt-5.4-mini",
    "choices": [{"finish_reason": "stop", "message": {"content": "Done."}}],
    "usage": {"prompt_tokens": 1000, "completion_tokens": 100},
}
AGENTS = """
    import json, multiprocessing, socket, subprocess, sys, urllib.request
    import native_client as native

    MODEL, DATABASE, OTHER = (os.environ[name] for name in ("OPENAI_BASE_URL", "DB", "OTHER"))

    def ask(base=MODEL, tools=("refund",)):
        offered = [{"type": "function", "function": {"name": name}} for name in tools]
        body = json.dumps({"model": "gpt-5.4-mini", "messages": [], "tools": offered}).encode()
        urllib.request.urlopen(base + "/chat/completions", body).read()

    @pytest.fixture
    def child():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-S", native.__file__], **pipes) as process:
            yield lambda url: print(url, file=process.stdin, flush=True) or next(process.stdout)

    @pytest.fixture(scope="session")
    def pool():
        return {}

    def check(case, trace, *steps):
        case.run(lambda case: [step() and None for step in steps])
        assert trace.tools.exclude("refund")
"""
EVALS = (
    AGENTS
    + """
    @cases("native", "captured_peer", "socket", "unexplained", "alone", "database", "names",
           "telemetry", "helpers", "forked", "grpc", "curl_model", "curl_shop", "script_model",
           "script_shop")
    def test_agent(case, kensa_trace):
        def helpers():
            with record_llm_call(model="gpt-5.4-mini", input_tokens=1, output_tokens=1):
                native.post(MODEL)
            record_tool_call("lookup")(native.post)(DATABASE)

        def names():
            socket.getaddrinfo("localhost", 80)
            os.close(native.connect(MODEL, socket.SOCK_DGRAM))

        def forked():
            process = multiprocessing.get_context("fork").Process(target=ask)
            process.start()
            process.join()

        def raw():
            socket.create_connection(("127.0.0.1", int(MODEL.split(":")[2][:-3]))).close()

        def over_grpc():
            import grpc

            with grpc.insecure_channel(MODEL.split("/")[2]) as channel:
                channel.unary_unary("/Model/Ask").future(b"", timeout=30).exception()

        def telemetry():
            os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = DATABASE
            native.post(DATABASE)

        def curl(url):
            subprocess.run(["sh", "-c", 'curl -s -d {} "$0"', url], check=True)

        def script(url):
            code = f"import urllib.request as u; u.urlopen({url!r}, b'{{}}')"
            subprocess.run([sys.executable, "-c", code], check=True)

        toolless = lambda: ask(tools=())
        check(case, kensa_trace, *{
            "native": [ask, lambda: native.post(MODEL)],
            "captured_peer": [lambda: ask(OTHER), lambda: native.post(OTHER)],
            "socket": [ask, raw],
            "unexplained": [toolless, lambda: native.post(DATABASE)],
            "alone": [lambda: native.post(OTHER)],
            "database": [ask, lambda: native.post(DATABASE)],
            "names": [toolless, names],
            "telemetry": [toolless, telemetry],
            "helpers": [helpers],
            "forked": [forked],
            "grpc": [ask, over_grpc],
            "script_model": [ask, lambda: script(OTHER + "/chat/completions")],
            "script_shop": [ask, lambda: script(DATABASE + "/messages")],
            "curl_model": [ask, lambda: curl(OTHER + "/chat/completions")],
            "curl_shop": [ask, lambda: curl(DATABASE + "/messages")],
        }[case.id])

    @cases("childs_model", "childs_database")
    def test_child(case, kensa_trace, child):
        check(case, kensa_trace, ask, lambda: child(MODEL if "model" in case.id else DATABASE))

    @cases("tests_own")
    def test_outside_the_run(case, kensa_trace):
        native.post(DATABASE)
        case.run(lambda case: ask(tools=()))
        native.post(DATABASE)
        assert kensa_trace.tools.exclude("refund")
"""
)
KEPT = (
    AGENTS
    + """
    @cases("database", "first", "second")
    def test_kept_open(case, kensa_trace, pool):
        def send():
            url = DATABASE if case.id == "database" else MODEL
            pool[url] = pool.get(url) or native.connect(url)
            native.ask(pool[url])

        check(case, kensa_trace, ask, send)
"""
)


@contextlib.contextmanager
def server():
    heard = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        wbufsize = -1

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            heard.append(self.path)
            body = json.dumps(REPLY).encode()
            self.send_response_only(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{listening.server_port}/v1", heard
        listening.shutdown()


@pytest.fixture
def heard(project):
    """The paths that each server was asked for, by the variable that names it."""
    project.write("tests/evals/native_client.py", Path(native_client.__file__).read_text())
    with contextlib.ExitStack() as stack:
        servers = {
            name: stack.enter_context(server()) for name in ("OPENAI_BASE_URL", "DB", "OTHER")
        }
        project.env |= {name: url for name, (url, _) in servers.items()}
        yield {name: paths for name, (_, paths) in servers.items()}


def trials(finished):
    return {case["id"]: case["trials"][0] for case in finished.json["cases"]}


def outcomes(finished):
    return {name: each["error_code"] or each["status"] for name, each in trials(finished).items()}


@needs_kernel
def test_each_connection_is_accounted_for_and_a_replay_reaches_no_model(project, heard):
    project.evals(EVALS)
    live = project.evaluate()
    unread = dict.fromkeys(
        ("native", "captured_peer", "socket", "grpc", "childs_model", "curl_model", "script_model"),
        "unread_route",
    )
    right = (
        "database",
        "names",
        "telemetry",
        "childs_database",
        "tests_own",
        "curl_shop",
        "script_shop",
    )
    holes = {"unexplained": "unexplained_io", "alone": "empty_trace"}
    assert outcomes(live) == unread | holes | dict.fromkeys((*right, "helpers", "forked"), "pass")
    native = trials(live)["native"]
    assert (native["cost_usd"], native["live_calls"]) == (None, 2)
    assert native["unpriced"]
    assert trials(live)["database"]["cost_usd"] > 0

    for paths in heard.values():
        paths.clear()
    replay = project.kensa("replay", "--json")
    refused = dict.fromkeys((*unread, "alone", "helpers"), "not_replayable")
    assert outcomes(replay) == holes | refused | dict.fromkeys((*right, "forked"), "pass")
    assert heard["OPENAI_BASE_URL"] == heard["OTHER"] == []
    assert heard["DB"]
    assert "came from its" not in project.kensa("report").text


@pytest.mark.parametrize("watcher", [pytest.param("kernel", marks=needs_kernel), "psutil"])
def test_a_connection_kept_from_an_earlier_trial_still_counts(project, heard, watcher):
    project.evals(KEPT)
    if watcher == "psutil":
        project.write("conftest.py", "import os\nos.environ.pop('_KENSA_SUPERVISOR', None)")
    found = outcomes(project.evaluate("--isolation", "reuse", "--workers", 1))
    assert found == {"database": "pass", "first": "unread_route", "second": "unread_route"}


@needs_kernel
def test_a_spawned_trial_is_watched_and_stops_the_cap_unless_that_is_turned_off(project, heard):
    project.evals(KEPT)
    capped = project.evaluate("--isolation", "spawn", "-k", "first", "--max-cost", 1)
    assert outcomes(capped) == {"first": "unread_route"}
    assert capped.json["stop"]["reason"] == "unpriced"
    project.write("pyproject.toml", "[tool.kensa]\nwatch_connections = false")
    assert outcomes(project.evaluate("-k", "first")) == {"first": "pass"}


@needs_kernel
def test_a_setuid_program_or_a_lost_supervisor_costs_one_trial(project):
    project.write(
        "conftest.py",
        """
        import ctypes, struct
        # Give up CAP_SYS_ADMIN, which an ordinary user lacks.
        header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
        sets = (ctypes.c_uint32 * 6)()
        ctypes.CDLL(None).capget(header, sets)
        sets[0] &= ~(1 << 21)
        ctypes.CDLL(None).capset(header, sets)
        """,
    )
    project.evals(
        """
        import shutil, subprocess
        from kensa.trial.context import current_trial

        @cases("setuid", "lost", "plain")
        def test_it(case, tmp_path):
            program = shutil.which("true")
            if case.id == "setuid" and os.geteuid() == 0:
                program = shutil.copy(program, tmp_path)
                os.chown(program, 65534, -1)
                os.chmod(program, 0o4755)
            elif case.id == "setuid":
                program = shutil.which("su")
            elif case.id == "lost":
                current_trial().sink.connections._watch._door.close()
            case.run(lambda case: subprocess.run([program, "--version"], check=True).returncode)
        """
    )
    finished = project.evaluate("--isolation", "reuse", "--workers", 1)
    expected = {"setuid": "setuid_program", "lost": "supervisor_lost", "plain": "pass"}
    assert outcomes(finished) == expected
    assert "watch_connections = false" in trials(finished)["setuid"]["message"]


@needs_kernel
def test_a_signal_leaves_no_socket_unconnected(project):
    project.evals("""
        import asyncio, signal, socket

        @cases("blocking", "async")
        def test_it(case):
            server = socket.create_server(("127.0.0.1", 0))
            loop = asyncio.new_event_loop()

            def agent(case):
                for _ in range(300):
                    with socket.socket() as client:
                        if case.id == "async":
                            client.setblocking(False)
                            loop.run_until_complete(loop.sock_connect(client, server.getsockname()))
                        else:
                            client.connect(server.getsockname())
                        client.send(b"Hi")
                        server.accept()[0].close()

            signal.signal(signal.SIGALRM, lambda *_: None)
            signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
            try:
                case.run(agent)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
    """)
    assert outcomes(project.evaluate()) == {"blocking": "pass", "async": "pass"}


def test_an_address_that_other_services_share_is_no_models(monkeypatch):
    known = ModelAddresses()
    for port in (7001, 7002, 7003):
        known.saw_model("localhost", port, "/v1/chat/completions")
    known.saw_other(wire_request("GET", "http://localhost:7001/health", (), None))
    known.saw_other(wire_request("GET", "http://localhost:7002/orders/7", (), None))
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:7003")
    found = [known.model_at("::ffff:127.0.0.1", port) for port in range(7001, 7005)]
    assert found == ["localhost:7001", None, None, None]
    rules = known.rules(refuses_all=False)
    assert [port for port in range(7001, 7005) if rules.refuses("127.0.0.1", port)] == [7001]
