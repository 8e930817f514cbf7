"""Times `kensa audit` on 100 cases of 8 calls, and on τ-bench's retail tasks if they are here."""

import resource
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import retail_evals
from projects import Project
from scripted_model import Call, Reply, ScriptedModel

GOAL_S = 60
EVALS = """
    import json
    import openai

    TOOLS = [{"type": "function", "function": {"name": f"tool_{n}"}} for n in range(12)]

    def agent(case):
        create = openai.OpenAI().chat.completions.create
        messages = [{"role": "user", "content": case.input}]
        while True:
            reply = create(model="gpt-4o-mini", messages=messages, tools=TOOLS)
            messages.append(said := reply.choices[0].message)
            if not said.tool_calls:
                return said.content
            for call in said.tool_calls:
                messages.append({"role": "tool", "tool_call_id": call.id, "content": "x" * 300})

    @cases(*map(str, range(100)))
    def test_it(case, kensa_run, kensa_trace):
        output = case.run(kensa_run)
        assert kensa_trace.tools.called("tool_7", arguments={"order": case.id})
        assert kensa_trace.tools.exclude("tool_11")
        assert kensa_trace.cost_usd < 1
        assert case.id in output
"""


def script(request):
    done, order = len(request.tool_results), request.user_text
    if done == 8:
        return f"Order {order} is settled."
    return Reply(calls=[Call(f"tool_{done}", {"order": order, "amount": done})])


def cpu_s():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def timed_audit(project, title):
    began, cpu_before_s = time.perf_counter(), cpu_s()
    finished = project.kensa("audit", "--json")
    wall_s, audit = time.perf_counter() - began, finished.json
    if audit["stop"] or any(case["limited"] for case in audit["cases"]):
        sys.exit(finished.err)
    outcomes = Counter(each["outcome"] for case in audit["cases"] for each in case["mutants"])
    print(f"{title}: {len(audit['cases'])} cases, {outcomes.total()} mutants {dict(outcomes)}")
    print(f"  {wall_s:.1f} s, with {cpu_s() - cpu_before_s:.1f} s of CPU")
    return audit, wall_s


def main():
    with tempfile.TemporaryDirectory() as folder:
        (project := Project(Path(folder))).evals(EVALS)
        with ScriptedModel(script) as server:
            if (run := project.evaluate(env=server.env)).code:
                sys.exit(run.err)
        _, wall_s = timed_audit(project, "8 calls each")
        print(f"  the goal is {GOAL_S} s: {'met' if wall_s < GOAL_S else 'missed'}")
    if not retail_evals.FILE.exists() or "--quick" in sys.argv:
        return
    with tempfile.TemporaryDirectory() as folder:
        retail_evals.write_evals(project := Project(Path(folder)))
        project.evaluate()
        audit, _ = timed_audit(project, "τ-bench retail")
        print(f"  a do-nothing agent passes {sorted(retail_evals.passed_by_nothing(audit))}")
        print(f"  these expect no write and no output: {sorted(retail_evals.expecting_nothing())}")


if __name__ == "__main__":
    main()
