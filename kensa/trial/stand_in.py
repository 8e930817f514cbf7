"""Plays an audit's script in place of the harness, and answers for the models that look on."""

import contextlib
import functools
import inspect
import itertools
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from kensa.capture.roles import current_role
from kensa.capture.trial_sink import TrialSink
from kensa.core import clock
from kensa.core.digests import digest_of
from kensa.core.errors import UsageError
from kensa.core.jsonable import jsonable
from kensa.core.text import encodable
from kensa.records.replay import Miss, ReplayPolicy
from kensa.records.script import Script, ScriptedSpan, ScriptedTurn, StandInResult
from kensa.records.span import Actor, Exchange, Span
from kensa.records.trial import Judgement
from kensa.replay.matcher import Found, Matcher
from kensa.replay.recording import read_recording
from kensa.traces.answers import rebuilt_answer
from kensa.traces.calls import MCP_SERVER, MOCKED
from kensa.trial.mocking.calling import bound_call
from kensa.trial.mocking.finding import Finder
from kensa.trial.mocking.tools import KensaTools
from kensa.trial.tool_checks import Tools
from kensa.trial.trace import KensaTrace
from kensa.trial.work import WorkLog
from kensa.wire.failures import describe
from kensa.wire.side_requests import SideRoute

_NAME, _ARGUMENTS = "gen_ai.tool.name", "gen_ai.tool.call.arguments"
_RESULT = "gen_ai.tool.call.result"
# A test may ask again until it likes the answer, and a stand-in's never changes.
_MAX_EXTRA_RUNS = 1000
_MAX_SHOWN_CHARS = 100_000


class StandIn:
    """As the trial's `Responder`, it lets no model request out unless the script pays for it."""

    is_offline = True

    def __init__(self, policy: ReplayPolicy, script: Script, ignored: Sequence[str]) -> None:
        self._policy, self._script, self._patterns = policy, script, ignored
        self._runs = itertools.count()
        self._judged: list[str] = []
        self._times_judged: Counter[str] = Counter()
        self._requests: Counter[str] = Counter()
        self._presumed = self._guessed = self._slipped = False
        self._unstored: str | None = None
        self._notes: dict[str, str] = {}
        self._in_tool = False
        self._finder = Finder()
        self._answer: Any = None
        self.tools: KensaTools | None = None
        """The test's mocks."""
        self.work: WorkLog | None = None

    def played(self) -> StandInResult:
        played = StandInResult(
            judged=self._judged,
            presumed=self._presumed,
            guessed=self._guessed,
            slipped=self._slipped,
            unstored=self._unstored,
            notes=list(self._notes.values()),
        )
        if self._script.judged is None:
            with contextlib.suppress(Exception):  # The user's own __str__ failed.
                shown = encodable(str(self._answer)[:_MAX_SHOWN_CHARS])
                played = replace(played, shown=shown)
        return played

    def test_raised(self, error: BaseException | None) -> None:
        owner = error.obj if isinstance(error, AttributeError) else None
        self._slipped = (
            type(error) is NameError
            or isinstance(error, ImportError | UsageError)
            or isinstance(owner, KensaTrace | Tools)
        )

    def play(self, sink: TrialSink, finish: Callable[[Awaitable[Any]], Any]) -> Any:
        """One call of the harness. `finish` runs an async tool for a harness that was not async."""
        turns, number = self._script.turns, next(self._runs)
        assert number < len(turns) + _MAX_EXTRA_RUNS, "The test never stops asking the agent."
        turn = turns[number] if number < len(turns) else replace(turns[-1], spans=[], work=None)
        if turn.work and self.work:
            self.work.play(turn.work)
        if turn.awaited:
            return self._play_async(turn, sink)
        for scripted in turn.spans:
            with self._performing(scripted, sink) as (call, keep):
                if call:
                    keep(_finished(call(), finish))
        return self._rebuilt(turn)

    def _rebuilt(self, turn: ScriptedTurn) -> Any:
        self._answer = rebuilt_answer(turn.answer, self._note_unstored)
        return self._answer

    async def _play_async(self, turn: ScriptedTurn, sink: TrialSink) -> Any:
        for scripted in turn.spans:
            with self._performing(scripted, sink) as (call, keep):
                if call:
                    keep(await _value_of(call()))
        return self._rebuilt(turn)

    @contextlib.contextmanager
    def _performing(
        self, scripted: ScriptedSpan, sink: TrialSink
    ) -> Iterator[tuple[Callable[[], Any] | None, Callable[[Any], None]]]:
        """The trace gets this span alone, since it has whatever the tool would record."""
        attributes, error, start_ns = dict(scripted.attributes), scripted.error, clock.now_ns()
        sink.ownership.is_muted = self._in_tool = scripted.runs_tool
        try:
            if call := self._call_for(scripted):
                error = None
            yield call, lambda result: attributes.update({_RESULT: jsonable(result)})
        except Exception as raised:  # An agent shows a tool's failure to its model, and goes on.
            error = describe(raised)
            attributes.pop(_RESULT, None)
            if not scripted.error:
                self._notes[attributes[_NAME]] = f"{attributes[_NAME]} raised {error:.300}"
        finally:
            sink.ownership.is_muted = self._in_tool = False
        span = Span(
            trace_id="1" * 32,
            span_id=os.urandom(8).hex(),
            name=scripted.name,
            start_ns=start_ns,
            end_ns=clock.now_ns(),
            attributes=attributes,
            error=error,
        )
        sink.ended("agent", span)

    def _call_for(self, scripted: ScriptedSpan) -> Callable[[], Any] | None:
        if scripted.runs_tool:
            name = scripted.attributes[_NAME]
            # A copy, since a tool may change what it is given.
            arguments = jsonable(scripted.attributes.get(_ARGUMENTS, {}))
            try:
                if MCP_SERVER in scripted.attributes:
                    raise UsageError("it is an MCP tool")
                if scripted.attributes[MOCKED] and not (
                    self.tools and self.tools._mocks(name, arguments)
                ):
                    raise UsageError("a mock answered the stored call, and none is left for it")
                return bound_call(self._finder, name, arguments)
            except UsageError as error:
                self._notes[name] = f"{name} was not run, since {error}."
        return None

    def _note_unstored(self, name: str) -> None:
        self._unstored = self._unstored or name

    def recall(
        self, criteria: str, shown: Mapping[str, str], levels: Sequence[str]
    ) -> tuple[Judgement, int | None] | None:
        """The judgement, and a grade's level. None if the judge is to be asked.

        On a changed input it is as if the judge had not noticed, so other checks get their turn.
        """
        script = self._script
        self._judged.append(digest := digest_of([criteria, dict(shown), list(levels)]))
        same = [each for each in script.judgements if each.criteria[:200] == criteria[:200]]
        stored = same[min(self._times_judged[criteria[:200]], len(same) - 1)] if same else None
        self._times_judged[criteria[:200]] += 1
        if script.judged is not None and digest not in script.judged:
            if script.pays:
                return None
            self._presumed = True
        if stored is None:
            self._guessed = True
            stored = Judgement(criteria=criteria, passed=True, reasoning="")
        if not levels:
            return stored, None
        level = levels.index(stored.level) + 1 if stored.level in levels else len(levels)
        return replace(stored, passed=True), level

    def take(self, actor: Actor, path: str, request: str, host: str = "") -> Found | str | None:
        if actor == "judge" and self._script.pays:
            return None
        actor = "agent" if self._in_tool else actor
        self._requests[path] += actor == "user"
        if not isinstance(found := self._recorded.find(actor, path, request), Miss):
            return found
        if self._script.pays and current_role() == "user":
            return None
        said = [e for e in self._exchanges if (e.actor, e.path, e.status) == ("user", path, 200)]
        if actor != "user" or not said:
            return f"An audit sends no request, and the recording lacks this one to {path}."
        self._presumed = True
        return said[min(self._requests[path], len(said)) - 1], False

    def take_side(self, actor: Actor, side: SideRoute) -> Found | str | None:
        return self.take(actor, side.target, side.body())

    def delivery_of(self, exchange: Exchange) -> None:
        return None

    def first_miss(self) -> None:
        return None

    @functools.cached_property
    def _exchanges(self) -> list[Exchange]:
        with contextlib.suppress(UsageError):
            return read_recording(self._policy)
        return []

    @functools.cached_property
    def _recorded(self) -> Matcher:
        return Matcher(self._exchanges, self._patterns)


async def _value_of(result: Any) -> Any:
    if inspect.isasyncgen(result):
        return [each async for each in result]
    if inspect.isawaitable(result):
        return await result
    return list(result) if inspect.isgenerator(result) else result


def _finished(result: Any, finish: Callable[[Awaitable[Any]], Any]) -> Any:
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        return finish(_value_of(result))
    return list(result) if inspect.isgenerator(result) else result
