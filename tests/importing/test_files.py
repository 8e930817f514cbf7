"""Every container gives the same trace; a bad record costs only itself."""

import base64
import gzip
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kensa.core.errors import StorageError, UsageError
from kensa.importing import spool
from kensa.importing.containers import json_stream
from kensa.traces.imported import stored_traces
from made_spans import START_NS, model, otlp, otlp_span, say

ONE = otlp_span(1)
TRACE, SPAN = ONE["traceId"], ONE["spanId"]
START = START_NS + 101 * 10**9
ATTRIBUTES = model(0, 0, prompt=[say("Hello")], reply=[say("Hi")]).attributes
ISO = {"start_time": "2026-09-21T14:15:01Z", "end_time": "2026-09-21T16:15:01.5+02:00"}
CONSOLE = {
    "context": {"trace_id": f"0x{TRACE}", "span_id": f"0x{SPAN}"},
    "attributes": ATTRIBUTES,
} | ISO
ROW = {
    "id": "o1",
    "traceId": TRACE,
    "type": "GENERATION",
    "startTime": ISO["start_time"],
    "endTime": ISO["end_time"],
    "usageDetails": {"input": 10, "output": 2},
    "input": "Hello",
    "output": "Hi",
}
JAEGER = {
    "traceID": TRACE,
    "spanID": SPAN,
    "operationName": "chat",
    "startTime": START // 1000,
    "duration": 500_000,
    "tags": [
        {"key": key, "type": "string", "value": str(value)} for key, value in ATTRIBUTES.items()
    ],
}
FLAT = {"trace_id": 1, "span_id": 1, "attributes": ATTRIBUTES}
CONTAINERS = {
    "otlp": otlp(ONE),
    "otlp array": [otlp(ONE), {"resourceSpans": [{"resource": {}}]}, {"resourceLogs": []}],
    "otlp, older": {"batches": [{"instrumentationLibrarySpans": [{"spans": [ONE]}]}]},
    "base64 ids": otlp(ONE | {"traceId": base64.b64encode(bytes.fromhex(TRACE)).decode()}),
    "exported twice": otlp(ONE, ONE),
    "byte-order mark and CRLF": "\ufeff" + json.dumps(otlp(ONE), indent=2).replace("\n", "\r\n"),
    "jaeger": {"data": [{"traceID": TRACE, "spans": [JAEGER], "processes": {}}], "total": 0},
    "console": json.dumps(CONSOLE, indent=4) * 2,
    "home-made, ns": {"spans": [FLAT | {"start_time": START, "end_time": START + 5 * 10**8}]},
    "home-made, s": [FLAT | {"start_time": START / 1e9, "end_time": START / 1e9 + 0.5}],
    "langfuse download": {"trace": {"id": TRACE, "observations": [{}]}, "observations": [ROW]},
    "langfuse trace": {"id": TRACE, "timestamp": ISO["start_time"], "observations": [ROW]},
    "langfuse page": {"data": [ROW], "meta": {}},
}


def lines(*records):
    return "".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in records)


def ids():
    return sorted(int(trace.id, 16) for trace in stored_traces())


@pytest.mark.parametrize("name", CONTAINERS)
def test_container(name, bring_in):
    assert bring_in(CONTAINERS[name]).problems == []
    [trace] = stored_traces()
    assert (trace.id, trace.started_at) == (TRACE, "2026-09-21T14:15:01.000+00:00")
    assert (trace.input, trace.output, trace.tools, trace.llm_turns) == ("Hello", "Hi", [], 1)
    assert (trace.input_tokens, round(trace.duration_ms)) == (10, 500)


def test_a_folder_of_zipped_files_joins_the_parts_of_a_trace(bring_in):
    Path("parts").mkdir()
    for number in (1, 2):
        data = json.dumps(otlp(otlp_span(1, number))).encode()
        Path(f"parts/{number}.json.gz").write_bytes(gzip.compress(data))
    Path("parts/3.json.gz").write_text("not zipped")
    assert "cannot be unzipped" in bring_in(Path("parts")).problems[0]["cause"]
    assert [trace.llm_turns for trace in stored_traces()] == [2]


def test_importing_again_adds_only_what_is_new(bring_in):
    bring_in(otlp(ONE))
    files = sorted(Path(".kensa").rglob("*"))
    again = bring_in(CONTAINERS["jaeger"])
    assert (again.imported, again.already_stored) == (0, 1)
    assert sorted(Path(".kensa").rglob("*")) == files
    grown = bring_in(otlp(ONE, otlp_span(1, 2), otlp_span(2)))
    assert (grown.imported, grown.updated) == (1, 1)
    assert [trace.llm_turns for trace in stored_traces()] == [2, 1]


@pytest.mark.parametrize(
    ("bad", "place", "cause"),
    [
        ("Listening on :8080", "line 2", "not valid JSON"),
        ('{"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "cut', "line 2", "not valid JSON"),
        ('{"name":', "line 2", "not valid JSON"),
        ("42", "line 2", "not a JSON object"),
        ('{"level": "info"}', "line 2", "no trace id"),
        ('{"a": ' + "[" * 100_000, "line 2", "nested too deeply"),
        (otlp_span(9, startTimeUnixNano="soon"), "line 2", "start time"),
        (otlp_span(9, startTimeUnixNano=10**30), "line 2", "start time"),
        (
            otlp(otlp_span(9, attributes=7)),
            "line 2, resourceSpans[0].scopeSpans[0].spans[0]",
            "attributes",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_record_is_named_and_the_rest_are_kept(bad, place, cause, bring_in):
    [problem] = bring_in(lines(otlp(ONE), bad, otlp(otlp_span(2)), "", otlp(otlp_span(3)))).problems
    assert problem["place"] == f"export.json, {place}"
    assert cause in problem["cause"]
    assert ids() == [1, 2, 3]


def test_a_line_of_a_log_casts_no_doubt_on_a_trace(bring_in):
    assert bring_in(lines(otlp(ONE), "Shutting down")).with_gaps == 0


def test_a_byte_that_is_not_utf8_costs_one_record(bring_in):
    text = lines(otlp(ONE), otlp(otlp_span(2, name="cafe")), otlp(otlp_span(3)))
    [problem] = bring_in(text.encode().replace(b"cafe", b"caf\xe9")).problems
    assert "not UTF-8" in problem["cause"]
    assert ids() == [1, 3]


def test_a_file_cut_short_keeps_what_came_before_and_says_so(bring_in):
    text = json.dumps(otlp(ONE, otlp_span(2), otlp_span(2, 2)), indent=1)[:-200]
    [problem] = bring_in(text).problems
    assert problem["place"] == f"export.json, line {text.count(chr(10)) + 1}"
    assert ["too low" in "".join(trace.gaps) for trace in stored_traces()] == [False, True]


@pytest.mark.parametrize(
    "content", ["", "[]", "{}", otlp(), {"name": "package"}, "a,b\n1,2\n", "{}".encode("utf-16")]
)
def test_a_file_with_no_traces_is_an_error_that_writes_nothing(content, bring_in):
    with pytest.raises(UsageError, match=r"Found no traces in export\.json"):
        bring_in(content)
    assert not Path(".kensa").exists()


def test_a_missing_file_and_a_newer_format_are_named(bring_in):
    with pytest.raises(UsageError, match=r"Cannot read nothing\.json: No such file"):
        bring_in(Path("nothing.json"))
    with pytest.raises(UsageError, match=r"kensa\.events/2.*Upgrade"):
        bring_in({"schema": "kensa.events/2"})


def test_a_store_that_cannot_be_written_is_named(bring_in):
    Path(".kensa").write_text("")
    with pytest.raises(StorageError, match="Cannot write"):
        bring_in(otlp(ONE))


def test_a_record_or_trace_past_its_limit_is_refused_alone(bring_in, monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_RECORD_CHARS", 600_000)
    monkeypatch.setattr(spool, "MAX_TRACE_SPANS", 2)
    crowd = otlp(*(otlp_span(3, number) for number in (1, 2, 3)))
    long, too_long = otlp_span(4, text="x" * 550_000), otlp_span(2, text="x" * 2_000_000)
    outcome = bring_in(lines(ONE, too_long, crowd, long))
    assert [problem["place"][13:19] for problem in outcome.problems] == ["line 2", "trace "]
    assert ids() == [1, 4]


def test_what_was_not_recorded_is_unknown(bring_in):
    failed = {"code": "STATUS_CODE_ERROR", "message": "timed out"}
    bring_in(
        otlp(ONE | {"attributes": [], "status": failed}, otlp_span(2, droppedAttributesCount=3))
    )
    bare, dropped = stored_traces()
    assert (bare.tools, bare.llm_turns, bare.cost_usd, bare.error) == (
        None,
        None,
        None,
        "timed out",
    )
    assert (dropped.tools, dropped.llm_turns) == (None, 1)


@given(
    st.lists(
        st.dictionaries(st.text(max_size=3), st.text() | st.integers() | st.floats(allow_nan=False))
    ),
    st.sampled_from([None, 1]),
    st.integers(20, 60),
)
def test_the_size_of_the_window_changes_nothing(records, indent, window):
    text = json.dumps([{"resource": {}, "spans": records}], indent=indent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_WINDOW_CHARS", window)
        found = list(json_stream.JsonStream(io.StringIO(text * 2)))
    assert [each.value for each in found if not each.is_envelope] == records * 2
