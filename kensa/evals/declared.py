"""A row's mocks, user and checks, at work in the trial that runs its case."""

import contextlib
import inspect
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from kensa.core.errors import KensaError, UsageError
from kensa.evals.checks import apply_checks, asks_for_status, each_mock, error_from, limits_of
from kensa.evals.conversation import SimulatedUser
from kensa.evals.messages import Conversation
from kensa.records.case_file import EvalRow, Placed, UserGoal
from kensa.records.ideas import Checks
from kensa.trial.context import TrialContext, current_trial
from kensa.workspace.folder import open_workspace


@dataclass(frozen=True)
class Declared:
    """A row, and where it is written."""

    row: EvalRow
    file: str
    line: int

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
    trial.checks.caught.is_wanted |= asks_for_status(declared.row.checks)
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
    if adopted is None or (declared := adopted.declared).row.checks == Checks():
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


def check_limits(trial: TrialContext, error: BaseException) -> None:
    """A provider's failure is retried, so first see whether the row's limits are already broken."""
    __tracebackhide__ = True
    if (adopted := _adopted.get(trial)) and trial.provider_failed(error):
        declared = adopted.declared
        with contextlib.suppress(KensaError):  # What cannot be known proves nothing.
            limits = limits_of(declared.row.checks)
            apply_checks(limits, trial.trace, None, None, file=declared.file, line=declared.line)


_PARAMETRIZE = 'Give each row its own test: @pytest.mark.parametrize("case", load_evals(...)).'
