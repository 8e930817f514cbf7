"""A row's mocks, user and checks, at work in the trial that runs its case."""

import contextlib
import inspect
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from kensa.core.errors import KensaError, UsageError
from kensa.evals.checks import (
    apply_checks,
    each_mock,
    error_from,
    every_question,
    limits_of,
    parts_of,
)
from kensa.evals.conversation import SimulatedUser
from kensa.evals.messages import Conversation
from kensa.records.case_file import EvalRow, Placed, UserGoal
from kensa.records.ideas import Called, Checks, Mocks
from kensa.records.trial import Fault
from kensa.traces.tool_names import tool_name
from kensa.trial.context import TrialContext, current_trial
from kensa.workspace.folder import open_workspace


@dataclass(frozen=True)
class Outages:
    """The tools that a row makes raise, and those of its checks' names that need no call."""

    tools: tuple[str, ...]
    limited: tuple[str, ...]


def outages_of(row: EvalRow, own: dict[str, Any]) -> Outages:
    """`own` are the row's settings without the file's defaults, whose mocks are a safety net."""
    mocks = each_mock(msgspec.convert(own.get("mocks", {}), Mocks, strict=False))
    tools = dict.fromkeys(tool for tool, mock in mocks if mock.raises and not mock.optional)
    checks = msgspec.convert(own["checks"], Checks, strict=False)
    return Outages(tuple(tools), (*_limited(checks), *_limited(row.checks, only_wholly=True)))


def _limited(checks: Checks, *, only_wholly: bool = False) -> Iterator[str]:
    """`only_wholly` leaves out the tools of which some failed call would be allowed."""
    yield from (*checks.exclude, *checks.no_errors)
    yield from (name for name, most in checks.max_calls.items() if not (only_wholly and most))
    yield from (c.name for c in checks.not_called if not only_wholly or c == Called(name=c.name))
    for *_, part in parts_of(checks):
        yield from _limited(part, only_wholly=only_wholly)


@dataclass(frozen=True)
class Declared:
    """A row, and where it is written."""

    row: EvalRow
    file: str
    line: int
    outages: Outages

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    def user(self) -> tuple[Any, int | None]:
        """What `case.converse` takes as its user, if the row has one, and as max_turns."""
        user = UserGoal(goal=self.row.user) if isinstance(self.row.user, str) else self.row.user
        if isinstance(user, UserGoal):
            return SimulatedUser(user.goal, persona=user.persona, model=user.model), user.max_turns
        return user or None, None


@dataclass
class Adopted:
    declared: Declared
    asked: Any
    conversation: Conversation | None = None

    def hear(self, result: Any) -> Any:
        """Passes on what `case.converse` returns, and keeps it for the judge."""
        if inspect.isawaitable(result):
            return self._hear_later(result)
        self.conversation = result
        return result

    async def _hear_later(self, result: Awaitable[Conversation]) -> Any:
        return self.hear(await result)


_adopted: WeakKeyDictionary[TrialContext, Adopted] = WeakKeyDictionary()


def adopt(declared: Declared, asked: Any) -> Adopted:
    """Set the row's tools and workspace, once, and have its checks applied when the test ends."""
    __tracebackhide__ = True
    if (trial := current_trial()) is None:
        raise UsageError(f"{declared.place}: nothing would apply this row's checks. {_PARAMETRIZE}")
    if adopted := _adopted.get(trial):
        if adopted.declared.place != declared.place or adopted.declared.row.id != declared.row.id:
            raise UsageError(
                f"{declared.place}: this test already runs {adopted.declared.row.id!r}, and the "
                f"checks of two rows cannot share one trace. {_PARAMETRIZE}"
            )
        return adopted
    for tool, mock in each_mock(declared.row.mocks):
        try:
            given = {} if mock.returns is msgspec.UNSET else {"returns": mock.returns}
            raises = error_from(mock.raises) if mock.raises else None
            trial.tools.mock(tool, **given, raises=raises, times=mock.times, when=mock.when)
        except UsageError as error:
            raise UsageError(f"{declared.place}: mocks: {error}") from None
    for question in every_question(declared.row.checks):
        trial.checks.caught.is_wanted |= "status" in dict(question.keywords)
        if question.check in ("exclude", "not_called", "max_calls"):
            (names,) = question.arguments
            trial.checks.tripwires.names.update([names] if isinstance(names, str) else names)
    for tool in declared.row.watch:
        try:
            trial.tools.watch(tool)
        except UsageError as error:
            raise UsageError(f"{declared.place}: watch: {error}") from None
    sources = declared.row.workspace
    for each in [sources] if isinstance(sources, str) else sources:
        placed = Placed(source=each) if isinstance(each, str) else each
        try:
            open_workspace("workspace").add(placed.source, to=placed.to)
        except UsageError as error:
            raise UsageError(f"{declared.place}: workspace: {error}") from None
    adopted = _adopted[trial] = Adopted(declared, asked)
    return adopted


def check_adopted(trial: TrialContext) -> None:
    __tracebackhide__ = True
    adopted, runs = _adopted.get(trial), trial.sink.ownership.runs
    if adopted is None:
        return
    declared = adopted.declared
    if runs and declared.outages.tools:
        trial.checks.unfounded.extend(_unmet_outages(trial, declared))
    if declared.row.checks == Checks():
        return
    if not runs:
        raise UsageError(
            f"{declared.place}: the test ended without running the agent, so this row's checks "
            "have nothing to check. Call `case.run(kensa_run)`."
        )
    if not any(run.unawaited for run in runs):  # The trial reports that itself.
        output = adopted.conversation or runs[-1].output
        place: dict[str, Any] = {"file": declared.file, "line": declared.line}
        apply_checks(declared.row.checks, trial.trace, adopted.asked, output, **place)


def _unmet_outages(trial: TrialContext, declared: Declared) -> Iterator[Fault]:
    """Call before the row's checks, while `absent` holds only what the test's body ruled out."""
    snapshot = trial.checks.snapshot()
    fits = trial.checks.known_tools(snapshot)[0].fits
    limited = [*declared.outages.limited, *trial.checks.absent]
    called = [call.tool for call in snapshot.totals.calls.tools if call.mocked]
    for given in declared.outages.tools:
        if given in trial.tools._mcp.waiting:  # It is no tool at all, which has its own error.
            continue
        tool = trial.tools._mocked_by_name[given]
        if tool.was_called or any(fits(name, each) for name in tool.names for each in called):
            continue
        if not any(fits(name, tool_name(own)) for name in limited for own in tool.names):
            message = (
                f"{declared.place}: this row makes {given} raise, but the agent never called it, "
                "so the outage was not tested. Give an input that leads to the call, and add the "
                "tool to `include` if the agent must make it. If the call need not happen, add "
                "`optional: true` to the mock."
            )
            yield Fault(kind="test", code="unused_mock", message=message)


def check_limits(trial: TrialContext, error: BaseException) -> None:
    """A provider's failure is retried, so first see whether the row's limits are already broken."""
    __tracebackhide__ = True
    if (adopted := _adopted.get(trial)) and trial.provider_failed(error):
        declared = adopted.declared
        with contextlib.suppress(KensaError):  # What cannot be known proves nothing.
            limits = limits_of(declared.row.checks)
            apply_checks(limits, trial.trace, None, None, file=declared.file, line=declared.line)


_PARAMETRIZE = 'Give each row its own test: @pytest.mark.parametrize("case", load_evals(...)).'
