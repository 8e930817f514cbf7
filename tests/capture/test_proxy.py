"""The gateway as a proxy: where a request goes, what is read, and that nothing changes."""

import base64
import contextlib
import ctypes
import gzip
import http.client
import json
import os
import shutil
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import brotli
import httpx2
import pytest

from kensa.capture.editing import ModelSwap
from kensa.capture.gateway.proxy import close_gateway
from kensa.capture.gateway.streams import Stream, TlsStream, relay
from kensa.capture.gateway.upstream import Caller, Origin
from kensa.capture.io_events import in_flight
from kensa.core.errors import UsageError
from kensa.core.settings import load_settings
from kensa.trial.outcome import Outcome
from kensa.wire.exchange import lower_case, wire_request
from kensa.wire.registry import reaches_model
from projects import wait_until
from scripted_model import Call, Reply
from secure_model import SecureModel
from trials import Trial

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BODY = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]}
PATH = "/v1/chat/completions"


@pytest.fixture(scope="module", autouse=True)
def _own_gateway():
    yield
    close_gateway()


@pytest.fixture
def secure():
    with SecureModel(lambda _: Reply(calls=[Call("refund", {})]), "localhost") as server:
        yield server


@pytest.fixture
def plain():
    with SecureModel(lambda _: Reply(calls=[Call("refund", {})])) as server:
        yield server


@contextlib.contextmanager
def connection_to(server, variables=None, trusted=None):
    """A client that follows a child's variables, and always asks for a tunnel."""
    proxy = urlsplit(variables["HTTPS_PROXY"] if variables else server.url)
    connection = http.client.HTTPConnection(proxy.hostname, proxy.port, timeout=20)
    if server.host:
        context = ssl.create_default_context(
            cafile=trusted or (variables or server.env)["SSL_CERT_FILE"]
        )
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        connection = http.client.HTTPSConnection(proxy.hostname, proxy.port, context=context)
    if variables:
        pair = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
        headers = {"Proxy-Authorization": f"Basic {pair}"}
        connection.set_tunnel(urlsplit(server.url).hostname, server.port, headers)
    # Python's hooks hear nothing of a child, so they must not of this client.
    token = in_flight.set(wire_request("GET", server.url, (), b""))
    try:
        yield connection
    finally:
        connection.close()
        in_flight.reset(token)


def post(server, variables=None, body=None, headers=None, **options):
    with connection_to(server, variables, **options) as connection:
        connection.request("POST", PATH, body or json.dumps(BODY), headers or {})
        reply = connection.getresponse()
        return reply.status, reply.read()


def for_child(trial, environment):
    return trial.open.sink.child_variables(environment)


@pytest.mark.parametrize("kind", ["secure", "plain"])
def test_the_server_gets_the_same_bytes_with_it_and_without(request, kind):
    server = request.getfixturevalue(kind)

    def talk(variables):
        with connection_to(server, variables) as connection:
            for method, path, body, headers in (
                ("POST", f"{PATH}?a=%2F", json.dumps(BODY), {"X-Odd-CASE": "é"}),
                ("POST", PATH, iter([b"", json.dumps(BODY).encode()]), {}),
                ("POST", PATH, json.dumps(BODY | {"stream": True}), {}),
                ("HEAD", "/", None, {}),
                ("GET", "/v1/../models", None, {}),
            ):
                connection.request(method, path, body, headers)
                reply = connection.getresponse()
                yield reply.status, lower_case(reply.getheaders()), len(reply.read())

    direct = list(talk(None))
    with Trial(gateway=True) as trial:
        assert trial.run(lambda: list(talk(for_child(trial, server.env)))) == direct
        assert trial.trace.llm_turns == 3
    trial.passed()
    assert server.heard[:5] == server.heard[5:]


@pytest.mark.parametrize(
    "encoding, compress",
    [("gzip", gzip.compress), ("br", brotli.compress), ("zstd", zstd.compress)],
)
def test_compressed_bodies_are_read_edited_and_replayed(secure, encoding, compress):
    body, headers = compress(json.dumps(BODY).encode()), {"Content-Encoding": encoding}
    said = {"choices": [{"message": {"tool_calls": [{"function": {"name": "refund"}}]}}]}
    said["usage"] = {"prompt_tokens": 1, "completion_tokens": 1}
    secure.script = lambda _: Reply(raw_body=compress(json.dumps(said).encode()), headers=headers)

    def run(*edits, **options):
        with Trial(gateway=True, **options) as trial:
            trial.open.sink.request_edits += edits
            trial.run(lambda: post(secure, for_child(trial, secure.env), body, headers))
            assert [each.name for each in trial.tools.calls] == ["refund"]
        trial.passed()
        return trial.recording

    run(recording=run())
    assert [each[2] for each in secure.heard] == [body]
    run(ModelSwap({"gpt-4o-mini": "other"}))
    assert secure.log[-1].request.model == "other"


@pytest.mark.parametrize("password", [None, "wrong"])
def test_it_refuses_a_client_without_the_secret(plain, password):
    with Trial(gateway=True) as trial:
        port = urlsplit(for_child(trial, {})["HTTP_PROXY"]).port
        proxy = f"http://{f'0:{password}@' if password else ''}127.0.0.1:{port}"
        with httpx2.Client(proxy=proxy) as client:
            assert client.post(plain.url + PATH, json=BODY).status_code == 407
        with pytest.raises(OSError, match="407"):
            post(plain, {"HTTPS_PROXY": proxy})
    trial.passed()
    assert plain.heard == []


def test_a_host_that_nothing_names_is_tunnelled_and_named_in_the_error(secure):
    own = {"SSL_CERT_FILE": secure.ca_file}
    with Trial(gateway=True) as trial:
        # Only the server's own authority is trusted, so the gateway cannot have answered.
        assert (
            trial.run(lambda: post(secure, for_child(trial, own), trusted=secure.ca_file))[0] == 200
        )
        trial.tools.exclude("refund")
    trial.errored("trace", f"localhost:{secure.port}", "model_hosts")


@pytest.mark.parametrize("named", ["localhost", "LOCALHOST:{}", "https://localhost:{}/mcp"])
def test_model_hosts_opens_it(secure, named):
    with Trial(gateway=True, settings={"model_hosts": [named.format(secure.port)]}) as trial:
        trial.run(lambda: post(secure, for_child(trial, {"SSL_CERT_FILE": secure.ca_file})))
        assert [each.name for each in trial.tools.calls] == ["refund"]
    trial.passed()


def test_a_slip_in_model_hosts_is_refused(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.kensa]\nmodel_hosts = ["a.example:port"]')
    with pytest.raises(UsageError, match=r"model_hosts.*llm\.example\.com"):
        load_settings(root=tmp_path)


@pytest.mark.parametrize("fault", ["authority", "name"])
def test_the_real_servers_certificate_is_checked(secure, fault):
    own = {"OPENAI_BASE_URL": secure.url} if fault == "authority" else secure.env
    secure.host = "localhost" if fault == "authority" else "other.test"
    with Trial(gateway=True) as trial:
        assert trial.run(lambda: post(secure, for_child(trial, own)))[0] == 502
    trial.errored("provider", "CERTIFICATE_VERIFY_FAILED")
    assert secure.heard == []


def test_a_client_that_offers_only_http2_is_tunnelled_and_is_a_hole(secure):
    def talk():
        with connection_to(secure, for_child(trial, secure.env), secure.ca_file) as connection:
            connection._context.set_alpn_protocols(["h2"])
            connection.connect()

    with Trial(gateway=True) as trial:
        trial.run(talk)
        trial.tools.exclude("refund")
    trial.errored("trace", "cannot read", "HTTP/1.1")


def test_no_key_is_on_disk_and_the_users_certificates_stay(secure):
    with Trial(gateway=True) as trial:
        variables = for_child(trial, secure.env | {"NODE_OPTIONS": "--no-warnings"})
        trial.run(lambda: post(secure, variables))
    trial.passed()
    for name in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"):
        assert secure.authority.certificate in Path(variables[name]).read_bytes()
    assert Path(variables["REQUESTS_CA_BUNDLE"]).read_text().count("BEGIN") > 50
    files = Path(variables["SSL_CERT_FILE"]).parent.iterdir()
    assert not any("PRIVATE KEY" in each.read_text() for each in files)
    assert variables["NODE_OPTIONS"].endswith(" --no-warnings")
    assert not any("BASE_URL" in name for name in variables)
    assert urlsplit(variables["HTTPS_PROXY"]).password not in trial.stored


class UsersProxy(socketserver.BaseRequestHandler):
    """Leads every connection to the model, and notes how it was asked."""

    def handle(self):
        client, model = Stream(self.request), self.server.model
        if self.server.tls:
            client = TlsStream(client, model.authority.context_for("127.0.0.1"))
        self.server.asked.append(first := client.peek(1))
        if first.startswith(b"\5"):
            client.read()
            for answer in (b"\5\2", b"\1\0"):
                client.write(answer)
                self.server.asked.append(client.read())
            client.write(b"\5\0\0\1" + bytes(6))
        elif first.startswith(b"CONNECT"):
            client.read()
            client.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with contextlib.closing(Stream(socket.create_connection(("127.0.0.1", model.port)))) as to:
            relay(client, to)


@pytest.mark.parametrize(
    "kind, scheme, asked",
    [
        ("secure", "http", b"CONNECT localhost:"),
        ("secure", "https", b"Proxy-Authorization: Basic bWU6cEBzcw=="),
        ("secure", "socks5h", b"\2me\4p@ss\5\1\0\3\x09localhost"),
        ("plain", "http", b"POST http://127.0.0.1:"),
    ],
)
def test_a_request_goes_through_the_childs_own_proxy(request, kind, scheme, asked):
    server = request.getfixturevalue(kind)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), UsersProxy) as proxy:
        proxy.model, proxy.asked, proxy.tls = server, [], scheme == "https"
        threading.Thread(target=proxy.handle_request).start()
        own = server.env | {
            "ALL_PROXY": f"{scheme}://me:p%40ss@127.0.0.1:{proxy.server_address[1]}"
        }
        with Trial(gateway=True) as trial:
            # As a harness does that passes the variables on by itself.
            variables = for_child(trial, own | for_child(trial, own))
            trial.run(lambda: post(server, variables))
            assert [each.name for each in trial.tools.calls] == ["refund"]
    trial.passed()
    assert asked in b"".join(proxy.asked)


@pytest.mark.parametrize(
    "spared, host, is_direct",
    [
        ("*", "a.test", True),
        ("b.test, .a.test", "x.a.test", True),
        ("a.test", "ba.test", False),
        ("a.test:443", "a.test", True),
        ("a.test:80", "a.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("[::1]", "::1", True),
        ("", "a.test", False),
    ],
)
def test_no_proxy(spared, host, is_direct):
    caller = Caller(role="agent", environment={"HTTPS_PROXY": "proxy.test:1", "NO_PROXY": spared})
    assert (caller.proxy_for(Origin(host, 443, True)) is None) == is_direct


def test_a_stream_arrives_as_it_is_sent_and_breaks_as_it_broke(secure):
    heard = threading.Event()

    def cut():
        assert heard.wait(30)
        raise OSError

    def talk():
        with connection_to(secure, for_child(trial, secure.env)) as connection:
            connection.request("POST", PATH, json.dumps(BODY | {"stream": True}))
            reply = connection.getresponse()
            assert reply.readline().startswith(b"data: ")
            heard.set()
            with pytest.raises(http.client.IncompleteRead):
                reply.read()

    secure.script = lambda _: Reply("Hi.", after_first_event=cut)
    recording = None
    for _ in ("live", "replayed"):
        with Trial(gateway=True, recording=recording) as trial:
            trial.run(talk)
        trial.errored("provider", "its reply broke off")
        recording = trial.recording
    assert len(secure.log) == 1


def test_a_server_that_is_off_is_a_lost_connection_and_no_reply():
    with SecureModel(None) as server:
        pass
    with Trial(gateway=True) as trial, pytest.raises(ConnectionError):
        trial.run(lambda: post(server, for_child(trial, {})))
    trial.errored("provider", "ConnectionRefusedError")


def test_a_replay_lets_no_tunnel_reach_a_model(secure):
    with Trial(recording=[]) as trial, pytest.raises(OSError):
        trial.run(lambda: post(secure, for_child(trial, {"SSL_CERT_FILE": secure.ca_file})))
    trial.errored("replay", f"localhost:{secure.port}")
    assert secure.heard == []


@pytest.mark.parametrize("gateway", [False, True])
def test_a_childs_request_that_was_never_recorded_names_the_gateway_if_it_was_off(plain, gateway):
    with Trial(gateway=True) as first:
        first.run(lambda: post(plain, for_child(first, {})))
    other = json.dumps(BODY | {"model": "other"}).encode()
    with Trial(gateway=gateway, recording=first.recording) as trial:
        trial.run(lambda: post(plain, for_child(trial, {}), other))
    trial.errored("replay", "differs from the recording" if gateway else "kensa eval --gateway")


def test_a_call_counts_once_if_an_adapter_and_the_gateway_both_see_it(plain):
    with Trial(gateway=True) as trial:
        with httpx2.Client(proxy=for_child(trial, {})["HTTP_PROXY"]) as client:
            trial.run(lambda: client.post(plain.url + PATH, json=BODY))
        assert trial.trace.llm_turns == 1
    trial.passed()


def test_native_code_in_the_trial_follows_the_variables_and_python_does_not(secure, monkeypatch):
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    before = getenv(b"HTTPS_PROXY"), os.environ.get("HTTPS_PROXY")
    with Trial(gateway=True) as trial:
        for name, value in secure.env.items():  # As a fixture does, once the trial is open.
            monkeypatch.setenv(name, value)
        names = ("HTTPS_PROXY", "SSL_CERT_FILE")
        trial.run(lambda: post(secure, {name: getenv(name.encode()).decode() for name in names}))
        assert (trial.trace.llm_turns, os.environ.get("HTTPS_PROXY")) == (1, before[1])
    trial.passed()
    assert getenv(b"HTTPS_PROXY") == before[0]


@pytest.mark.skipif(not shutil.which("node"), reason="It needs Node.")
@pytest.mark.parametrize("kind", ["secure", "plain"])
def test_nodes_own_clients_are_captured_and_send_the_same(request, kind):
    server = request.getfixturevalue(kind)
    code = f"""
        const [url, body] = ["{server.url}{PATH}", JSON.stringify({json.dumps(BODY)})];
        fetch(url, {{method: "POST", body}}).then((reply) => reply.text()).then(() =>
          require(url.split(":")[0]).request(url, {{method: "POST"}}, (r) => r.resume()).end(body));
    """

    def run():
        subprocess.run([shutil.which("node"), "-e", code], env=server.env, check=True, timeout=60)

    run()
    with Trial(gateway=True) as trial:
        trial.run(run)
        assert trial.trace.llm_turns == 2
    trial.passed()
    assert server.heard[:2] == server.heard[2:]


def test_a_client_that_refuses_the_gateways_certificate_is_told_the_cure(secure):
    with Trial(gateway=True) as trial:
        with pytest.raises(ssl.SSLCertVerificationError):
            trial.run(lambda: post(secure, for_child(trial, secure.env), trusted=secure.ca_file))
        wait_until(lambda: trial.open.decide([Outcome("pass")]).fault)
    trial.errored("setup", "localhost", "SSL_CERT_FILE")


@pytest.mark.parametrize("path, is_hole", [("/api/claude_code/metrics", False), ("/v1/new", True)])
def test_claude_codes_own_requests_run_no_model(path, is_hole):
    request = wire_request("POST", f"https://api.anthropic.com{path}", (), b"{}")
    assert reaches_model(request, lambda _: True) == is_hole
