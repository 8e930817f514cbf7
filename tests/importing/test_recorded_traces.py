"""Traces from real instrumentors give what the model's server logged."""

import json

import pytest

from kensa.traces.imported import stored_traces
from projects import ROOT, SHARED_DATA

RECORDINGS = [
    path
    for path in sorted((ROOT / "fixtures" / "traces").glob("*.*.*"))
    if not path.name.endswith(".expected.json")
]
WITHOUT_CONTENT = ("anthropic-native", "otel-genai-default")
# Cached tokens at their own rate; the openai-v2 instrumentor does not record them.
COST_USD = {"claude-haiku-4-5": 0.0026526, "gpt-4o-mini": 0.0004779, "no cache": 0.0006411}


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.name)
def test_recording(path, bring_in):
    name = path.name.partition(".")[0]
    logged = json.loads(path.with_name(f"{name}.expected.json").read_bytes())
    assert bring_in(path).bad_records == 0
    [trace] = stored_traces()
    assert (trace.llm_turns, trace.models) == (logged["model_calls"], [logged["response_model"]])
    if "nousage" in name:
        assert (trace.input_tokens, trace.output_tokens, trace.cost_usd) == (None, None, None)
    else:
        assert trace.input_tokens == logged["tokens"]["input_tokens"]
        assert trace.output_tokens == logged["tokens"]["output_tokens"]
        is_uncached = name in ("otel-genai-default", "otel-genai-latest")
        chat_usd = COST_USD["no cache" if is_uncached else logged["request_model"]]
        assert trace.cost_usd == pytest.approx(chat_usd + logged["embedding_tokens"] * 0.02 / 1e6)
    if name.startswith(WITHOUT_CONTENT):
        assert trace.tools is None
        assert "names were not recorded" in trace.gaps[0]
        return
    assert trace.tools == logged["tool_names"]
    assert trace.input == "Where are the orders of [email-1]?"
    assert trace.output == logged["final_output"]
    assert {json.dumps([call.arguments, call.result, call.status]) for call in trace.calls} == {
        '[{"email": "[email-1]"}, {"customer_id": "c_42", "orders": ["A-1", "A-2"]}, "ok"]',
        '[{"order_id": "A-1"}, {"order_id": "A-1", "status": "shipped"}, "ok"]',
        '[{"order_id": "A-2"}, {"order_id": "A-2", "status": "pending"}, "ok"]',
    }


@pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="needs the public traces")
@pytest.mark.parametrize(
    ("name", "counts", "last_tool"),
    [
        ("otlp-smolagents-research", (8, 6, 17952, 2), "final_answer"),
        ("jaeger-adk-helm", (96, 2, 3776, 1), "helm_list_releases"),
        ("langfuse-ui-langgraph", (9, 2, 168, 1), "Web-Search"),
        ("langfuse-ui-pydantic-ai", (12, 4, 1315, 3), "get_one_liner_suggestion"),
    ],
)
def test_public_trace(name, counts, last_tool, bring_in):
    assert bring_in(SHARED_DATA / "traces" / "public" / f"{name}.json").bad_records == 0
    [trace] = stored_traces()
    assert (trace.span_count, trace.llm_turns, trace.input_tokens, len(trace.tools)) == counts
    assert trace.tools[-1] == last_tool
