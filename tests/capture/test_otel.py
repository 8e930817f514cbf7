import importlib.util
import random

import anthropic
import pytest
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from kensa import record_tool_call
from trials import Trial, ask, http_library

TOOL = {"gen_ai.operation.name": "execute_tool"}
needs_sdk_spans = pytest.mark.skipif(
    not importlib.util.find_spec("anthropic._tracing"), reason="This anthropic SDK makes no spans."
)


def exporting(**options):
    provider, exporter = TracerProvider(shutdown_on_exit=False, **options), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider, exporter


def agent(tracer):
    with tracer.start_as_current_span("agent"):
        for context in (None, Context()):
            random.seed(1)
            with tracer.start_as_current_span("step", context, attributes=TOOL) as span:
                span.set_attribute("gen_ai.tool.name", "refund")


@pytest.mark.parametrize(
    ("variables", "exported"),
    [
        ({}, 3),
        ({"OTEL_SDK_DISABLED": "true"}, 0),
        ({"OTEL_TRACES_SAMPLER": "always_off"}, 0),
        (None, 0),
    ],
)
def test_spans_are_seen_whatever_the_provider_and_its_exports_are_unchanged(
    monkeypatch, variables, exported
):
    for name, value in (variables or {}).items():
        monkeypatch.setenv(name, value)
    provider, exporter = exporting()
    tracer = (trace if variables is None else provider).get_tracer("app")
    with Trial() as trial:
        trial.run(lambda: agent(tracer))
        assert trial.tools.names == ["refund", "refund"]
        root, inner, new_root = trial.trace.spans
        assert (inner.parent_id, new_root.parent_id) == (root.span_id, None)
    trial.passed()
    assert len(exporter.get_finished_spans()) == exported


@needs_sdk_spans
def test_helpers_reach_the_applications_exporter_without_content(model, monkeypatch):
    def agent():
        monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
        with record_tool_call("pay", arguments={"card": "4111"}, result="receipt", shop="north"):
            ask(model.client("messages"))

    provider, exporter = exporting()
    with Trial() as trial:
        trial.run(agent)
        assert (trial.tools.names, trial.trace.llm_turns) == (["pay", "lookup"], 1)
    trial.passed()
    call, tool = exporter.get_finished_spans()
    assert call.parent.span_id == tool.context.span_id
    assert tool.attributes["shop"] == "north"
    assert not {"gen_ai.tool.call.arguments", "gen_ai.tool.call.result"} & set(tool.attributes)


def test_dropped_attributes_are_a_hole():
    provider, _ = exporting(span_limits=SpanLimits(max_span_attributes=1))
    with Trial() as trial:
        trial.run(lambda: agent(provider.get_tracer("app")))
        trial.tools.exclude("refund")
    trial.errored("trace", "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT")


def test_a_provider_that_takes_no_processor_is_a_hole(monkeypatch):
    class VendorProvider:
        pass

    monkeypatch.setattr(trace, "_TRACER_PROVIDER", VendorProvider())
    with Trial() as trial:
        trial.run(record_tool_call("lookup")(dict))
        trial.tools.exclude("refund")
    trial.errored("trace", "VendorProvider")


@needs_sdk_spans
def test_the_anthropic_sdks_own_span_covers_a_client_that_http_capture_cannot_read():
    reply = {
        "id": "msg_1",
        "content": [{"type": "tool_use", "id": "t", "name": "refund", "input": {}}],
        "stop_reason": "tool_use",
        "usage": {"input_tokens": 5, "output_tokens": 2},
    }
    http = http_library(anthropic)

    class Unseen(http.Client):
        def send(self, request, **options):
            return http.Response(200, json=reply, request=request)

    client = anthropic.AnthropicVertex(
        region="here",
        project_id="shop",
        access_token="none",
        base_url="http://127.0.0.1/v1",
        http_client=Unseen(),
    )
    with Trial() as trial:
        trial.run(lambda: ask(client))
        assert (trial.trace.llm_turns, trial.trace.input_tokens) == (1, 5)
        trial.tools.exclude("refund")
    trial.errored("trace", "ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE")
