"""`case.converse`: drives several turns between the user's harness and a stand-in for a person."""

import copy
from collections.abc import AsyncIterable, Awaitable, Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

from kensa.authoring.case import KensaCase, KensaMessage, with_messages
from kensa.authoring.event_loop import is_loop_running, run_to_completion
from kensa.core.errors import UsageError
from kensa.judging.simulated_user import SimulatedUser, next_message
from kensa.judging.transcript import Conversation, Stop, continued

DEFAULT_MAX_TURNS = 10
# Every turn carries the whole transcript, and no real conversation comes near this.
MAX_TURNS = 1000

User = Sequence[str] | Callable[[list[KensaMessage]], Any] | SimulatedUser
# It yields whatever the harness or the user returned, and is sent its value once that is ready,
# so that sync and async callers share it.
_Talk = Generator[Any, Any, Conversation]


def converse(
    case: KensaCase, kensa_run: Callable[..., Any], user: User, *, max_turns: int | None = None
) -> Any:
    """A Conversation; in an async test whose harness or user is async, an awaitable of one."""
    __tracebackhide__ = True
    speak = _speaker(user)
    if max_turns is None:
        max_turns = len(user) + 1 if isinstance(user, Sequence) else DEFAULT_MAX_TURNS
    if type(max_turns) is not int or not 1 <= max_turns <= MAX_TURNS:
        raise UsageError(
            f"max_turns must be a whole number from 1 to {MAX_TURNS:,}, not {max_turns!r}."
        )
    talk = _talk(case, kensa_run, speak, max_turns)
    value = _advance(talk, None)
    while not isinstance(value, _Ended):
        if isinstance(value, Awaitable | AsyncIterable):
            if is_loop_running():
                return _finish(talk, value)
            value = run_to_completion(_ready(value))
        value = _advance(talk, value)
    return value.conversation


def _talk(
    case: KensaCase, kensa_run: Callable[..., Any], speak: Callable[..., Any], max_turns: int
) -> _Talk:
    transcript = _opening(case)
    output, turns = None, 0
    while True:
        if turns or not transcript or transcript[-1]["role"] not in ("user", "tool"):
            said = yield speak(copy.deepcopy(transcript))
            said = _checked(said, is_first=not turns)
            # The user is heard even after the last turn, which may have met their goal.
            if isinstance(said, Stop) or turns == max_turns:
                reason = said.reason if isinstance(said, Stop) else "max_turns"
                return Conversation(
                    transcript=transcript, output=output, turns=turns, stop_reason=reason
                )
            transcript.append({"role": "user", "content": said})
        output = yield with_messages(case, copy.deepcopy(transcript)).run(kensa_run)
        transcript = continued(transcript, output)
        turns += 1


class _Ended(NamedTuple):
    conversation: Conversation


def _advance(talk: _Talk, value: Any) -> Any:
    if isinstance(value, Iterator):
        value = _joined(list(value))
    try:
        return talk.send(value)
    except StopIteration as end:
        return _Ended(end.value)


async def _finish(talk: _Talk, value: Any) -> Conversation:
    while not isinstance(value, _Ended):
        value = _advance(talk, await _ready(value))
    return value.conversation


async def _ready(value: Any) -> Any:
    if isinstance(value, Awaitable):
        value = await value
    if isinstance(value, AsyncIterable):
        return _joined([piece async for piece in value])
    return value


def _joined(pieces: list[Any]) -> str:
    for piece in pieces:
        if not isinstance(piece, str):
            raise UsageError(
                f"case.converse needs a stream of text, not of {type(piece).__name__}. "
                "Have kensa_run yield each piece's text, or return the whole reply."
            )
    return "".join(pieces)


def _opening(case: KensaCase) -> list[KensaMessage]:
    if case.messages is not None:
        return copy.deepcopy(list(case.messages))
    if case.input is None:
        return []
    if not isinstance(case.input, str):
        raise UsageError(
            f"case.converse starts from text or messages, and the input of {case.id!r} is a "
            f"{type(case.input).__name__}. Put other data in a field of its own: see case.row."
        )
    return [{"role": "user", "content": case.input}]


def _speaker(user: User) -> Callable[[list[KensaMessage]], Any]:
    if isinstance(user, SimulatedUser):
        return lambda transcript: next_message(user, transcript)
    if callable(user):
        return user
    if isinstance(user, list | tuple) and all(isinstance(r, str) and r.strip() for r in user):
        script = iter(user)
        return lambda transcript: next(script, Stop("script_ended"))
    raise UsageError(
        "case.converse takes as its user a list of replies as text, a function or a "
        f"SimulatedUser, not {user!r:.80}."
    )


def _checked(said: Any, *, is_first: bool) -> str | Stop:
    if said is None:
        said = Stop("user_stopped")
    if is_first and isinstance(said, Stop):
        raise UsageError(
            "The user stopped before saying anything, so the agent was never called. "
            "Give the case an input, or end its messages with the user's."
        )
    if isinstance(said, Stop) or (isinstance(said, str) and said.strip()):
        return said
    raise UsageError(f"A user function must return text, or None to stop, not {said!r:.80}.")
