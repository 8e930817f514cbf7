"""Usage: with_inspect.py TRIALS [AT_ONCE]"""

import sys

import anyio
import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import match
from inspect_ai.solver import solver

import bench_agent


@solver
def agent():
    async def solve(state, generate):
        answer = await anyio.to_thread.run_sync(bench_agent.run, state.input_text)
        state.output = ModelOutput.from_content("agent", answer)
        return state

    return solve


trials, at_once = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else None
samples = [Sample(input=question, target=bench_agent.ANSWER) for question in bench_agent.QUESTIONS]
task = inspect_ai.Task(dataset=samples, solver=agent(), scorer=match())
(log,) = inspect_ai.eval(task, model="mockllm/model", epochs=trials, max_samples=at_once)
sys.exit(log.status != "success")
