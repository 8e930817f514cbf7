"""`kensa export`, against a collector on loopback that reads OTLP's own protobuf."""

import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from kensa.core.errors import KensaError
from kensa.reports.export import export
from kensa.store.store import Store
from ports import reserved_address
from projects import Project

EVALS = """
    import kensa

    def agent(case):
        with kensa.record_span("support"):
            with record_llm_call(provider="openai", model="gpt-4o-mini") as call:
                call.set_usage(input_tokens=120, output_tokens=30)
            with record_tool_call("lookup", arguments={"order": 7}) as tool:
                tool.set_result("x" * 5000)
        return "Done."

    @cases("good", "bad")
    def test_it(case, kensa_run):
        case.run(kensa_run)
        assert case.id == "good", "Not good."
"""


class Collecting(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status, answer = self.server.answers.pop(0) if self.server.answers else (200, b"")
        if status is None:
            return
        if status == 200:
            (sent,) = service.ExportTraceServiceRequest.FromString(body).resource_spans
            self.server.spans += sent.scope_spans[0].spans
            self.server.heard = self.path, self.headers
        self.send_response(status)
        self.send_header("retry-after", "0")
        if answer.startswith(b"{"):
            self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *args):
        pass


@pytest.fixture
def collector():
    with HTTPServer(("127.0.0.1", 0), Collecting) as server:
        server.spans, server.answers = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("export"))
    project.evals(EVALS)
    project.evaluate("--trials", "2")
    return project


@pytest.fixture
def run(project, monkeypatch):
    monkeypatch.chdir(project.path)
    return Store().load(None)


def values(span):
    return {each.key: each.value.ListFields()[0][1] for each in span.attributes}


def test_each_trial_is_a_trace_with_its_case_and_status(project, collector):
    collector.answers = [(503, b"")]
    headers = {"OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Basic%20bWFkZQ==, x-team=a b"}
    done = project.kensa("export", "--otlp", collector.url, env=headers)
    assert "Sent 4 traces (16 spans)" in done.out
    path, heard = collector.heard
    assert (path, heard["authorization"], heard["x-team"]) == (
        "/v1/traces",
        "Basic bWFkZQ==",
        "a b",
    )
    names = ("kensa.case.id", "kensa.trial.index", "kensa.trial.status")
    labels = {(span.trace_id, *map(values(span).get, names)) for span in collector.spans}
    assert sorted(each[1:] for each in labels) == [
        *(("bad", 1, "fail"), ("bad", 2, "fail"), ("good", 1, "pass"), ("good", 2, "pass"))
    ]
    root, support, chat, tool = collector.spans[-4:]
    assert "Not good." in root.status.message
    assert (support.parent_span_id, tool.parent_span_id) == (root.span_id, support.span_id)
    assert values(chat)["gen_ai.usage.input_tokens"] == 120
    assert values(tool)["gen_ai.tool.call.result"] == "x" * 5000
    assert root.start_time_unix_nano <= chat.start_time_unix_nano <= tool.start_time_unix_nano
    assert tool.end_time_unix_nano <= root.end_time_unix_nano < time.time_ns()


def test_a_result_without_its_logs_exports_in_batches(run, collector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kensa.reports.export._BATCH_BYTES", 3000)
    assert export(run, f"{collector.url}/api/otel/").spans == len(collector.spans) == 16
    assert collector.heard[0] == "/api/otel/v1/traces"


PARTLY = service.ExportTraceServiceResponse(partial_success={"rejected_spans": 3})


@pytest.mark.parametrize(
    "answers, said",
    [
        ([(401, b"")], "OTEL_EXPORTER_OTLP_HEADERS"),
        ([(404, b"no such page")], "404 at /v1/traces: 'no such page'"),
        ([(429, b"")] * 4, "answered 429"),
        ([(200, PARTLY.SerializeToString())], "rejected 3 spans"),
        ([(None, b""), (200, b'{"partialSuccess": {"rejectedSpans": "2"}}')], "rejected 2 spans"),
    ],
)
def test_a_refusal_is_an_error(run, collector, answers, said):
    collector.answers = answers
    with pytest.raises(KensaError, match=said):
        export(run, collector.url)


def test_a_bad_address_or_header_is_named_without_its_secret(run, monkeypatch):
    with pytest.raises(KensaError, match="cannot be reached"):
        export(run, f"http://{reserved_address()}")
    with pytest.raises(KensaError, match="--otlp must be"):
        export(run, "localhost:4318")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "a=b,Bearer made-up")
    with pytest.raises(KensaError, match="item 2 is not NAME=VALUE") as raised:
        export(run, f"http://{reserved_address()}")
    assert "made-up" not in str(raised.value)
