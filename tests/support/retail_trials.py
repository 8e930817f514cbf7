"""τ-bench's published retail trials as records, and how well suspect tools are named on them."""

import json
import random
from collections import defaultdict

from kensa.records.trial import Step, Trial
from kensa.results.flakes.explanation import explain_suite
from kensa.traces.briefs import spelling
from projects import SHARED_DATA

FILE = SHARED_DATA / "tau_retail_sonnet35_calls.jsonl"
WRITES = ("cancel_", "exchange_", "modify_", "return_")


def tasks():
    found = defaultdict(list)
    for line in FILE.read_text().splitlines():
        row = json.loads(line)
        found[row["task_id"]].append(row)
    return list(found.values())


def trials(rows):
    """All that the test says is pass or fail."""

    def step(call):
        status = "error" if call["error"] else "ok"
        fields = {"arguments": call["arguments"], "text": call.get("message"), "status": status}
        return Step(kind="tool", name=call["name"], **fields)

    return [
        Trial(
            index=index,
            status="pass" if row["reward"] else "fail",
            steps=[*map(step, row["calls"])],
            tools=[call["name"] for call in row["calls"]],
        )
        for index, row in enumerate(rows, 1)
    ]


def wrong_writes(row):
    def writes(calls):
        return {
            (call["name"], spelling(call["arguments"]))
            for call in calls
            if call["name"].startswith(WRITES) and not call.get("error")
        }

    return {name for name, _ in writes(row["calls"]) ^ writes(row["expected_actions"])}


def right(suite):
    """For each failed trial of a flaky case that has a wrong write: was such a tool named?"""
    return [
        explanation.suspect_tools.get(index) in wrong_writes(row)
        for rows, explanation in zip(suite, explain_suite([*map(trials, suite)]), strict=True)
        for index, row in enumerate(rows, 1)
        if explanation.text and not row["reward"] and wrong_writes(row)
    ]


def blamed(suite, seed, *, alone=False):
    """For each placebo, a pass labelled as failed beside three passes: was any tool named?"""
    rng = random.Random(seed)
    passes = ([row for row in rows if row["reward"]] for rows in suite)
    drawn = (rng.sample(rows, 4) for rows in passes if len(rows) >= 4)
    placebos = [[*rows[:3], rows[3] | {"reward": 0}] for rows in drawn]
    explanations = explain_suite([*map(trials, placebos + ([] if alone else suite))])
    return [bool(each.suspect_tools) for each in explanations[: len(placebos)]]
