import pytest

import bench_agent
from kensa.pytest import kensa_case

CASES = [kensa_case(id=f"q{n}", input=text) for n, text in enumerate(bench_agent.QUESTIONS)]


@pytest.fixture
def kensa_run():
    return lambda case: bench_agent.run(case.input)


@pytest.mark.parametrize("case", CASES)
def test_orders(case, kensa_run, kensa_trace):
    assert case.run(kensa_run) == bench_agent.ANSWER
    assert kensa_trace.tools.order(["lookup_customer", "get_order"])
