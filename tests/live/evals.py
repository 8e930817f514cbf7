"""The evals that test_live.py runs. Each compares Kensa's trace with what the SDK reported."""

import anthropic
import openai
import pytest

from kensa.pytest import SimulatedUser, judge, kensa_case

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def chat(stream):
    completions = openai.OpenAI().chat.completions
    request = {"model": "tiny", "messages": QUESTION, "max_completion_tokens": 8}
    if stream:
        *_, reply = completions.create(
            **request, stream=True, stream_options={"include_usage": True}
        )
    else:
        reply = completions.create(**request)
    return reply.usage.prompt_tokens, reply.usage.completion_tokens


def responses(stream):
    request = {"model": "tiny", "input": QUESTION, "max_output_tokens": 8}
    reply = openai.OpenAI().responses.create(**request, stream=stream)
    usage = (list(reply)[-1].response if stream else reply).usage
    return usage.input_tokens, usage.output_tokens


def messages(stream):
    client = anthropic.Anthropic()
    request = {"model": "tiny", "messages": QUESTION, "max_tokens": 8}
    if stream:
        with client.messages.stream(**request) as events:
            usage = events.get_final_message().usage
    else:
        usage = client.messages.create(**request).usage
    return usage.input_tokens + (usage.cache_read_input_tokens or 0), usage.output_tokens


@pytest.fixture
def kensa_run():
    def agent(case):
        completion = openai.OpenAI().chat.completions.create(
            model="tiny", messages=case.messages, max_completion_tokens=10
        )
        return completion.choices[0].message.content

    return agent


@pytest.mark.parametrize(
    "case",
    [
        kensa_case(id=f"{api.__name__}_{way}", input=way == "streamed", api=api)
        for api in (chat, responses, messages)
        for way in ("plain", "streamed")
    ],
)
def test_capture(case, kensa_trace):
    tokens = case.run(lambda case: case.row["api"](case.input))
    assert min(tokens) > 0
    assert (kensa_trace.input_tokens, kensa_trace.output_tokens) == tokens
    assert (kensa_trace.llm_turns, kensa_trace.tools.names) == (1, [])


@pytest.mark.parametrize("case", [kensa_case(id="judged", messages=QUESTION)])
def test_judge(case, kensa_run, kensa_trace):
    output = case.run(kensa_run)
    result = judge(output, "Names a city.")
    assert result.metadata["input_tokens"] > kensa_trace.input_tokens
    assert result.metadata["output_tokens"] > 0
    assert kensa_trace.llm_turns == 1


@pytest.mark.parametrize("case", [kensa_case(id="simulated", messages=QUESTION)])
def test_conversation(case, kensa_run, kensa_trace):
    talk = case.converse(kensa_run, SimulatedUser("Then ask about Italy."), max_turns=2)
    assert talk.stop_reason in ("goal_met", "gave_up", "max_turns")
    assert [message["role"] for message in talk.transcript] == ["user", "assistant"] * talk.turns
    assert kensa_trace.llm_turns == talk.turns
