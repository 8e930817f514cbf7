"""A remote agent's spans, received over OTLP and given to the trial that caused them."""

import contextlib
import gzip
import http.client
import json
import socket
import threading

import pytest
from google.rpc.status_pb2 import Status

from kensa.capture import otlp_receiver
from kensa.capture.remote import RemoteAgents
from kensa.core import clock
from kensa.records.settings import Settings
from kensa.wire.exchange import wire_request
from ports import reserved_address
from projects import Project, statuses
from remote_service import remote_service

AT_ONCE = 32
EVALS = f"""
    @cases(*(f"order{{n}}" for n in range({AT_ONCE})), "slow_clock", "untraced")
    def test_refund(case, kensa_run, kensa_trace):
        assert case.run(kensa_run) == f"Refunded {{case.id}}."
        assert kensa_trace.tools.exclude("close_account")
        assert [call.arguments for call in kensa_trace.tools.calls] == [{{"order": case.id}}] * 2

    @cases("forbidden")
    def test_exclude(case, kensa_run, kensa_trace):
        case.run(kensa_run)
        assert kensa_trace.tools.exclude("refund")
"""


def post(listen, body, headers=(), path="/v1/traces"):
    with contextlib.closing(http.client.HTTPConnection(listen)) as connection:
        connection.request("POST", path, body, dict(headers))
        reply = connection.getresponse()
        if reply.status in (400, 413):
            is_json = reply.getheader("content-type") == "application/json"
            said = reply.read()
            assert json.loads(said)["message"] if is_json else Status.FromString(said).message
        return reply.status


def as_otlp(*spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def span_of(trace_id, span_id, parent_id, **more):
    times = {"startTimeUnixNano": str(clock.now_ns()), "endTimeUnixNano": str(clock.now_ns())}
    return {"traceId": trace_id, "spanId": span_id, "parentSpanId": parent_id, **times, **more}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """On the harness and the setting that `init --url` writes."""
    project, listen = Project(tmp_path_factory.mktemp("remote")), reserved_address()
    together, heard = threading.Barrier(AT_ONCE), []

    def before(text):
        heard.append(text)
        if text.startswith("order"):
            together.wait(180)
            post(listen, b"\xff not OTLP")
            post(listen, as_otlp(span_of("1" * 32, "2" * 16, "")))

    project.env["KENSA_OTLP_LISTEN"] = listen
    with remote_service(listen, before) as url:
        assert project.kensa("init", "--url", url).code == 0
        path = project.evals(EVALS, "test_remote.py")
        own_harness = "@pytest.fixture\ndef kensa_run():\n    return agent\n"
        path.write_text(path.read_text().replace(own_harness, ""))
        live = project.evaluate(path, "-j", AT_ONCE, "-k", "not untraced")
        heard.clear()
        replayed = project.kensa("replay", "--json", "-k", "forbidden")
        assert heard == []
        untraced = project.evaluate(path, "-k", "untraced", "--otlp-wait", "0.2")
        plain = project.pytest(path, "-k", "slow_clock")
    return live.cases | untraced.cases, replayed.cases, plain, project


@pytest.mark.parametrize("names", [[f"order{n}" for n in range(AT_ONCE)], ["slow_clock"]])
def test_each_trial_gets_its_own_spans_beside_bad_and_foreign_ones(ran, names):
    for name in names:
        (trial,) = ran[0][name]["trials"]
        assert trial["status"] == "pass", trial["message"]
        assert (trial["tools"], trial["llm_turns"]) == (["lookup", "refund"], 3)
        assert trial["cost_usd"] == pytest.approx(3 * (100 * 0.15 + 20 * 0.6) / 1e6)


def test_a_forbidden_call_fails(ran):
    assert ran[0]["forbidden"]["trials"][0]["failed_check"]["tools"] == ["refund"]


def test_without_the_services_span_the_trace_has_a_hole(ran):
    (trial,) = ran[0]["untraced"]["trials"]
    assert (trial["error_code"], trial["cost_usd"]) == ("remote_spans_missing", None)
    assert "traceparent" in trial["message"]


def test_a_replay_sends_nothing_to_it(ran):
    assert statuses(ran[1]["forbidden"]) == ["replay"]


def test_it_works_under_plain_pytest(ran):
    assert "1 passed" in ran[2].out


def test_a_busy_port_stops_the_run_before_any_trial(ran):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = ran[3].evaluate("--otlp-listen", f"127.0.0.1:{taken.getsockname()[1]}")
    assert (refused.code, refused.out) == (2, "")
    assert "another --otlp-listen" in refused.err


@pytest.fixture
def waiting():
    """A receiver, and a trial that has had its answer from a remote agent."""
    listen, url = reserved_address(), "http://agent.invalid"
    with contextlib.closing(otlp_receiver.Receiver(listen)):
        remote = RemoteAgents(Settings(remote_agents=[url], otlp_listen=listen, otlp_wait_s=0.05))
        request = remote.begin(wire_request("POST", url, (), None))
        request.answered_ns = clock.now_ns()
        yield listen, remote, request


@pytest.mark.parametrize("zipped", [False, True])
def test_json_after_oversized_and_malformed_bodies(waiting, zipped, monkeypatch):
    listen, remote, request = waiting
    monkeypatch.setattr(otlp_receiver, "MAX_BODY_BYTES", 10_000)
    gzipped, protobuf = {"content-encoding": "gzip"}, {"content-type": "application/x-protobuf"}
    assert post(listen, b"", {"content-length": "10001"}) == 413
    assert post(listen, gzip.compress(b" " * 20_000), gzipped) == 413
    for body, headers in [
        *((each, {}) for each in (b"{", b"[]", b"[" * 9000, b'{"resourceSpans": 7}')),
        (gzip.compress(b"{}")[:-9], gzipped),
        (b"\xff\xff", protobuf),
    ]:
        assert post(listen, body, headers) == 400, body[:30]
    body = as_otlp(span_of(request.trace_id, "a" * 16, request.span_id, name="POST"))
    assert post(listen, *((gzip.compress(body), gzipped) if zipped else (body,))) == 200
    assert [span.name for span in remote.arrivals()] == ["POST"]
    assert remote.why_incomplete() is None


@pytest.mark.parametrize(
    "more, reason",
    [
        ({"parentSpanId": "c" * 16}, "did not arrive"),
        ({"startTimeUnixNano": "soon"}, "cannot be read"),
    ],
)
def test_an_orphan_or_an_unreadable_span_of_its_own_is_a_hole(waiting, more, reason):
    listen, remote, request = waiting
    top = span_of(request.trace_id, "a" * 16, request.span_id)
    post(listen, as_otlp(top, span_of(request.trace_id, "b" * 16, "a" * 16) | more))
    list(remote.arrivals())
    assert reason in remote.why_incomplete()


@pytest.mark.parametrize(
    ("trials", "age_ns", "found"), [(1, 0, "refund"), (2, 0, None), (1, 10**10, None)]
)
def test_a_tool_under_a_foreign_trace_is_the_lone_trials(trials, age_ns, found):
    listen = reserved_address()
    settings = Settings(remote_agents=["http://127.0.0.1:1"], otlp_listen=listen, otlp_wait_s=0)
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund"}
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in tool.items()]
    with contextlib.closing(otlp_receiver.Receiver(listen)):
        agents = [RemoteAgents(settings) for _ in range(trials)]
        sent = [each.begin(wire_request("GET", "http://127.0.0.1:1", (), None)) for each in agents]
        began = {"startTimeUnixNano": str(clock.now_ns() - age_ns)}
        span = span_of("1" * 32, "2" * 16, "", name="refund", attributes=attributes, **began)
        post(listen, as_otlp(span))
        sent[0].answered_ns = clock.now_ns()
        assert list(agents[0].arrivals()) == []
        assert agents[0].foreign_tool() == found
