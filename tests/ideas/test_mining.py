import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from idea_folder import IDEAS, call, kensa, kensa_json, listed, store, trace
from kensa.core.errors import UsageError
from projects import ROOT

USUAL = [trace(f"ok{number}", "lookup", "refund") for number in range(6)]


def mined(*traces):
    store(*traces)
    kensa("inspect", "mine")
    return listed()


def checks(idea):
    return {name: value for name, value in idea["checks"].items() if value}


def test_bad_traces_give_ideas_that_assert_the_good_behaviour():
    ideas = mined(
        *USUAL,
        trace("broken", call("lookup", "error"), error="lookup failed"),
        trace("stuck", *[call("search", q="a")] * 4),
        trace("wandering", *[call("browse", page=page) for page in range(12)]),
        trace("dear", "think", cost_usd=0.5),
        trace("dearest", "think", cost_usd=0.9),
        trace("slow", "lookup", "refund", duration_ms=60_000.0),
        trace("crashed", error="KeyError: 'x'"),
    )
    answers = {"answers": True}
    assert {name: checks(idea) for name, idea in ideas.items()} == {
        "agent_error": answers,
        "tool_error_lookup": answers | {"include": ["lookup"], "no_errors": ["lookup"]},
        "loop_search": answers | {"include": ["search"], "max_calls": {"search": 2}},
        "loop_browse": answers | {"include": ["browse"], "max_calls": {"browse": 9}},
        "cost_outlier": answers | {"max_cost_usd": 0.03},
        "latency_outlier": answers | {"max_duration_ms": 2700},
        "path_lookup_then_refund": {"order": ["lookup", "refund"]},
    }
    assert {idea["status"] for idea in ideas.values()} == {"pending"}
    assert ideas["cost_outlier"]["case"]["input"] == "ask dearest"
    assert ideas["cost_outlier"]["evidence"] == {
        "why": "It cost $0.9000, and the median is $0.0100.",
        "count": 2,
        "out_of": 13,
        "trace_ids": ["dearest", "dear"],
        "pattern": "cost_outlier",
    }
    assert kensa_json("inspect", "lint") == {"ideas": 7, "errors": 0, "problems": []}
    schema = json.loads((ROOT / "kensa/schemas/ideas.schema.json").read_text())
    jsonschema.validate(yaml.safe_load(IDEAS.read_text()), schema)


def test_what_is_not_a_fault_or_a_path():
    ideas = mined(
        trace("retried", call("lookup", id=1), call("lookup", id=1), call("lookup", id=2)),
        trace("structured", "lookup", call("final_result", "requested"), cost_usd=5.0),
        trace("only_structured", call("final_result", "requested"), llm_turns=1),
        trace("with_holes", "search", tools=None),
        trace("nothing_recorded", tools=None, llm_turns=9, cost_usd=None),
        trace("health_check", llm_turns=0, input=None),
    )
    assert {name: checks(idea) for name, idea in ideas.items()} == {
        "path_lookup": {"include": ["lookup"]},
        "path_search": {"include": ["search"]},
        "no_tools": {"answers": True, "exclude": ["lookup", "search"], "max_llm_turns": 1},
    }


def test_the_case_comes_from_a_trace_that_has_an_input():
    ideas = mined(trace("a", "x", input=None), trace("b", "x"), trace("c", "y", input=None))
    assert ideas["path_x"]["case"]["input"] == "ask b"
    assert "path_y: it has no input" in kensa("inspect", "lint").stdout


def test_different_paths_never_share_an_id():
    paths = [["a", "b"], ["a_then_b"], ["A", "b"], ["../a"], ["a"], ["検索"], ["予約"]]
    paths += [["x" * 90, end] for end in "ab"]
    assert len(mined(*[trace(str(path), *path) for path in paths])) == len(paths)


def test_mining_again_keeps_edits_comments_and_decisions():
    mined(*USUAL, trace("other", "search"))
    edited = "\ufeff# Mine.\n---\n" + (
        IDEAS.read_text()
        .replace("- id: path_search", "- id:    renamed   # A better name.")
        .replace("status: pending", "status: 'Rejected'  # Not now.", 1)
        .replace("input: ask other", "input: no")
    ).replace("\n", "\r\n")
    IDEAS.write_bytes(edited.encode())
    store(trace("more", "lookup", "refund"), trace("new", "cancel"))

    again = kensa_json("inspect", "mine")

    assert ([idea["id"] for idea in again["added"]], again["already_known"]) == (["path_cancel"], 2)
    recounted = edited.replace("count: 6", "count: 7").replace("out_of: 7", "out_of: 9")
    assert IDEAS.read_bytes().decode() == recounted
    assert listed()["renamed"]["case"]["input"] == "no"
    assert kensa_json("inspect", "mine")["file"] is None


def test_the_limit_leaves_the_rarest_for_later():
    store(trace("rare", "cancel"), *USUAL)
    assert "1 more" in kensa("inspect", "mine", "--limit", "1").stdout
    assert list(listed()) == ["path_lookup_then_refund"]
    assert kensa_json("inspect", "mine")["added"][0]["id"] == "path_cancel"


def test_trace_text_stays_text_in_the_terminal():
    store(trace("a", "evil\x1b[2J\nApproved"))
    assert "evil\\x1b[2J\\nApproved" in kensa("inspect", "mine").stdout


def test_without_traces_it_says_how_to_get_some():
    with pytest.raises(UsageError, match="kensa import"):
        kensa("inspect", "mine")
    assert not Path(".kensa").exists()
