"""How a conversation goes on and ends. Its effect on a trial is in test_in_trials.py."""

import asyncio
import json

import pytest
from anthropic.types import Message
from openai.types.chat import ChatCompletionMessage

from judge_replies import in_turn, sections, user_reply, verdict
from kensa.core.errors import JudgeError, UsageError
from kensa.pytest import SimulatedUser, judge, kensa_case
from scripted_model import Reply

HI = kensa_case(id="hi", input="Hi", region="EU")


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def echo(turn):
    return f"Re: {turn.last_user_text}"


ECHOED = [user("Hi"), assistant("Re: Hi"), user("Bye"), assistant("Re: Bye")]


def test_each_turn_gets_the_conversation_so_far():
    seen = []

    def harness(turn):
        seen.append((turn.id, turn.row["region"], list(turn.input), list(turn.messages)))
        answer = echo(turn)
        turn.messages[0]["content"] = "changed"
        return answer

    talk = HI.converse(harness, ["Bye"])

    assert (talk.transcript, talk.output) == (ECHOED, "Re: Bye")
    assert (talk.turns, talk.stop_reason) == (2, "script_ended")
    assert [
        (id_, region, len(given), given == messages) for id_, region, given, messages in seen
    ] == [
        ("hi", "EU", 1, True),
        ("hi", "EU", 3, True),
    ]


@pytest.mark.parametrize(
    ("speaker", "max_turns", "expected"),
    [
        ([], None, (1, "script_ended")),
        (["a"] * 12, None, (13, "script_ended")),
        (["a"], 2, (2, "script_ended")),
        (["a", "b"], 2, (2, "max_turns")),
        (lambda transcript: "More", None, (10, "max_turns")),
        (lambda transcript: "More" if len(transcript) < 6 else None, 9, (3, "user_stopped")),
    ],
)
def test_why_it_stops(speaker, max_turns, expected):
    talk = HI.converse(echo, speaker, max_turns=max_turns)
    assert (talk.turns, talk.stop_reason) == expected
    assert len(talk.transcript) == 2 * talk.turns


def test_the_user_speaks_first_if_the_case_does_not():
    rules = {"role": "system", "content": "Be brief."}
    assert kensa_case(id="a", input=None).converse(echo, ["Hi", "Bye"]).transcript == ECHOED
    with_rules = kensa_case(id="b", messages=[rules]).converse(echo, ["Hi", "Bye"])
    assert with_rules.transcript == [rules, *ECHOED]


@pytest.mark.parametrize(
    "harness",
    [
        lambda turn: iter(["Re: ", turn.last_user_text]),
        lambda turn: assistant(echo(turn)),
        lambda turn: [assistant(echo(turn))],
        lambda turn: [{"role": "system", "content": "S"}, *turn.messages, assistant(echo(turn))],
        lambda turn: {"messages": [*turn.messages, assistant(echo(turn))], "steps": 1},
        lambda turn: ChatCompletionMessage(role="assistant", content=echo(turn)),
    ],
    ids=["stream", "message", "new messages", "history", "state", "openai"],
)
def test_each_kind_of_answer_continues_the_transcript(harness):
    assert HI.converse(harness, ["Bye"]).transcript == ECHOED


def test_tool_messages_blocks_and_other_values_are_kept():
    used = [
        assistant([{"type": "tool_use", "id": "t", "name": "look", "input": {}}]),
        user([{"type": "tool_result", "tool_use_id": "t", "content": "found"}]),
        assistant("Found it."),
    ]
    assert HI.converse(lambda turn: turn.messages + used, ["Bye"]).transcript[1:4] == used

    blocks = [{"type": "text", "text": "Hello"}]
    usage = {"input_tokens": 1, "output_tokens": 1}
    reply = Message(
        id="m", type="message", role="assistant", model="m", content=blocks, usage=usage
    )
    assert HI.converse(lambda turn: reply, ["Bye"]).transcript[1] == assistant(blocks)

    assert HI.converse(lambda turn: turn.messages, []).transcript == [user("Hi"), assistant("")]
    record = HI.converse(lambda turn: {"role": "user", "id": 7}, [])
    assert record.transcript[1] == assistant('{"role": "user", "id": 7}')

    talk = HI.converse(lambda turn: {"answer": 42}, ["Bye"])
    assert (talk.output, talk.transcript[1]) == ({"answer": 42}, assistant('{"answer": 42}'))


def test_async_harnesses_and_users_work_in_sync_and_async_tests():
    async def harness(turn):
        await asyncio.sleep(0)
        return echo(turn)

    async def streaming(turn):
        yield "Re: "
        yield turn.last_user_text

    async def speaker(transcript):
        return "Bye" if len(transcript) == 2 else None

    async def awaited(*arguments):
        return await HI.converse(*arguments)

    for arguments in ((harness, ["Bye"]), (streaming, ["Bye"]), (echo, speaker)):
        assert HI.converse(*arguments).transcript == ECHOED
        assert asyncio.run(awaited(*arguments)).transcript == ECHOED


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: HI.converse(echo, "Get a refund"), "a list of replies"),
        (lambda: HI.converse(echo, ["Bye", None]), "a list of replies"),
        (lambda: HI.converse(echo, [], max_turns=0), "max_turns must be"),
        (lambda: HI.converse(echo, [], max_turns=True), "max_turns must be"),
        (lambda: HI.converse(echo, lambda transcript: 7), "must return text"),
        (lambda: HI.converse(lambda turn: iter([1]), []), "a stream of text"),
        (lambda: kensa_case(id="a", input={"q": 1}).converse(echo, []), "starts from text"),
        (lambda: kensa_case(id="a", input=None).converse(echo, []), "never called"),
        (lambda: SimulatedUser(goal=" "), "needs its goal"),
    ],
)
def test_misuse_is_named(attempt, message):
    with pytest.raises(UsageError, match=message):
        attempt()


@pytest.mark.parametrize("status", ["goal_met", "gave_up"])
def test_a_simulated_user_sees_only_what_was_said(server, provider, status):
    server.script = in_turn(user_reply("Bye"), user_reply(status=status), verdict(True))
    case = kensa_case(id="a", messages=[{"role": "system", "content": "Secret"}, user("Hi")])

    talk = case.converse(echo, SimulatedUser("Leave.", persona="Shy.", model="mine"), max_turns=2)

    assert (talk.transcript[1:], talk.stop_reason) == (ECHOED, status)
    assert server.log[1].request.model == "mine"
    assert sections(server.log[1].request) == {
        "goal": "Leave.",
        "persona": "Shy.",
        "conversation": json.dumps(ECHOED),
    }
    assert judge(talk, "Echoes.").passed
    assert json.loads(sections(server.log[2].request)["output"]) == talk.transcript


@pytest.mark.parametrize(
    "reply", [Reply(status=500), Reply(refusal="No."), Reply("Bye"), user_reply(" ")]
)
def test_a_simulated_user_that_cannot_reply_stops_the_test(server, provider, reply):
    server.script = in_turn(reply)
    with pytest.raises(JudgeError, match="The simulated user could not reply"):
        HI.converse(echo, SimulatedUser("Leave."))
