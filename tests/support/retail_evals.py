"""Evals on τ-bench's retail tasks, which check each one's expected writes and outputs.

The agent repeats a published trial of the task: one that earned its reward, if any did.
"""

from retail_trials import FILE, WRITES, tasks

EVALS = """
    import json

    ROWS = {}
    for line in Path(FILE).read_text().splitlines():
        row = json.loads(line)
        if row["reward"] >= ROWS.get(row["task_id"], row)["reward"]:
            ROWS[row["task_id"]] = row

    def agent(case):
        row = ROWS[case.input]
        for call in row["calls"]:
            try:
                with record_tool_call(call["name"], arguments=call["arguments"]):
                    if call["error"]:
                        raise LookupError(call["message"])
            except LookupError:
                pass
        return " ".join(["Done.", *(row["expected_outputs"] if row["reward"] else ())])

    def writes(calls):
        return {json.dumps(call, sort_keys=True) for call in calls if call[0].startswith(WRITES)}

    @pytest.mark.parametrize("case", [kensa_case(id=task, input=task) for task in ROWS])
    def test_task(case, kensa_run, kensa_trace):
        output = case.run(kensa_run)
        row = ROWS[case.input]
        made = writes((c.name, c.arguments) for c in kensa_trace.tools.matching(status="ok"))
        assert made == writes((c["name"], c["arguments"]) for c in row["expected_actions"])
        assert all(each in output for each in row["expected_outputs"])
"""


def write_evals(project):
    project.evals(f"    FILE, WRITES = {str(FILE)!r}, {WRITES!r}\n{EVALS}")


def expecting_nothing():
    return {
        str(row["task_id"])
        for row, *_ in tasks()
        if not row["expected_outputs"]
        and not any(call["name"].startswith(WRITES) for call in row["expected_actions"])
    }


def passed_by_nothing(audit):
    return {
        case["id"]
        for case in audit["cases"]
        for each in case["mutants"]
        if (each["kind"], each["outcome"]) == ("do_nothing", "survived")
    }
