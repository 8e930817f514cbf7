"""Usage: with_pydantic_evals.py TRIALS [AT_ONCE]"""

import sys

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

import bench_agent

trials, at_once = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else None
cases = [
    Case(name=question, inputs=question, expected_output=bench_agent.ANSWER)
    for question in bench_agent.QUESTIONS
]
dataset = Dataset(name="orders", cases=cases, evaluators=[EqualsExpected()])
report = dataset.evaluate_sync(bench_agent.run, repeat=trials, max_concurrency=at_once)
report.print()
sys.exit(bool(report.failures))
