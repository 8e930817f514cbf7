"""A row's mocks, user and checks, at work in the trial that runs its case."""

import contextlib
import inspect
import itertools
import pkgutil
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from kensa.core.errors import KensaError, UsageError
from kensa.evals.checks import (
    apply_checks,
    each_mock,
    every_question,
    is_exception,
    limits_of,
    parts_of,
    split_error,
)
from kensa.evals.conversation import SimulatedUser
from kensa.evals.messages import Conversation
from kensa.records.case_file import EvalRow, Placed, UserGoal
from kensa.records.ideas import Called, Checks, Mocks, MockSpec
from kensa.records.trial import Fault
from kensa.traces.tool_names import tool_name
from kensa.trial.context import TrialContext, current_trial
from kensa.trial.mocking.mocks import ControlledTool, Mock
from kensa.trial.mocking.rebuilding import bare_error
from kensa.workspace.folder import open_workspace

Outages = tuple[tuple[str, MockSpec], ...]


def outages_of(own: dict[str, Any]) -> Outages:
    """`own` are the row's settings without the file's defaults, whose mocks are a safety net."""
    mocks = each_mock(msgspec.convert(own.get("mocks", {}), Mocks, strict=False))
    return tuple((tool, mock) for tool, mock in mocks if mock.raises and not mock.optional)


def _forbidden(checks: Checks) -> Iterator[str]:
    """The tools of which no failed call is allowed, so that their mocks are a safety net."""
    yield from (*checks.exclude, *checks.no_errors)
    yield from (name for name, most in checks.max_calls.items() if not most)
    yield from (call.name for call in checks.not_called if call == Called(name=call.name))
    for *_, part in parts_of(checks):
        yield from _forbidden(part)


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
    outages: list[tuple[str, ControlledTool, Mock]]
    """Each with its tool's name, as the row gives it."""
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
    outages = []
    for tool, spec in each_mock(declared.row.mocks):
        try:
            returns = None if spec.returns is msgspec.UNSET else spec.returns
            raises = _error_from(spec.raises, trial, declared.place) if spec.raises else None
            mock = Mock(returns=returns, raises=raises, times=spec.times, when=spec.when)
            controlled = trial.tools._add(tool, mock)
            if (tool, spec) in declared.outages:
                outages.append((tool, controlled, mock))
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
    adopted = _adopted[trial] = Adopted(declared, asked, outages)
    return adopted


def _error_from(text: str, trial: TrialContext, place: str) -> Exception:
    name, message = split_error(text)

    def lacks(field: str) -> UsageError:
        # The agent would take this for the tool's own failure, and carry on.
        said = (
            f"{place}: the agent read `{field}` of the {name} that this row raises, and a row "
            "gives an error only its message. Mock this tool in the test, and give "
            "kensa_tools.mock a whole instance as raises=."
        )
        trial.add_fault(Fault(kind="test", code="unfit_mock", message=said))
        return UsageError(said)

    try:
        kind = pkgutil.resolve_name(name if "." in name else f"builtins.{name}")
        if not is_exception(kind):
            raise TypeError("it is no exception")
        fields = {}
        with contextlib.suppress(Exception):  # Its constructor may need more than a message.
            error: Exception = kind(message) if message else kind()
            fields = vars(error)
            if message in str(error):
                return error
        error = bare_error(kind, kind.__name__, message, lacks)
        vars(error).update(fields)
    except (ImportError, AttributeError, TypeError, ValueError) as problem:
        cure = "Correct it, or mock this tool in the test, with kensa_tools."
        raise UsageError(f"cannot raise {name}: {problem}. {cure}") from problem
    return error


def check_adopted(trial: TrialContext) -> None:
    __tracebackhide__ = True
    adopted, runs = _adopted.get(trial), trial.sink.ownership.runs
    if adopted is None:
        return
    declared = adopted.declared
    if runs and adopted.outages and (fault := _unmet_outage(trial, adopted)):
        if trial.stand_in:  # An audit ignores `unfounded`, which would blame its stand-in.
            trial.add_fault(fault)
        else:
            trial.checks.unfounded.append(fault)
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


def _unmet_outage(trial: TrialContext, adopted: Adopted) -> Fault | None:
    """One of a row's outages is enough, since an agent may rightly stop at the first.

    Call before the row's checks, while `forbidden` holds only what the test's body ruled out.
    """
    snapshot = trial.checks.snapshot()
    fits = trial.checks.known_tools(snapshot)[0].fits
    forbidden = [*_forbidden(adopted.declared.row.checks), *trial.checks.forbidden]
    # An audit's stand-in plays a stored call again without asking the mock.
    played = snapshot.totals.calls.tools if trial.stand_in else []
    failed = [call.tool for call in played if call.mocked and call.status == "error"]
    unmet = []
    for given, tool, mock in adopted.outages:
        if any(fits(name, tool_name(own)) for name in forbidden for own in tool.names):
            continue
        if mock.has_answered or any(fits(name, each) for name in tool.names for each in failed):
            return None
        unmet.append(given)
    # A name that is no tool at all has its own error.
    if not unmet or any(fault.code == "unknown_mock" for fault in trial.tools._idle()):
        return None
    message = (
        f"{adopted.declared.place}: this row makes {' and '.join(dict.fromkeys(unmet))} raise, but "
        "no call reached that mock, so the outage was not tested. If the tool was called, correct "
        "the mocks' `when` or `times`. If not, give an input that leads to the call, and add the "
        "tool to `include` if the agent must make it. If the mock need not answer, add "
        "`optional: true` to it."
    )
    return Fault(kind="test", code="unused_mock", message=message)


def check_limits(trial: TrialContext, error: BaseException) -> None:
    """A provider's failure is retried, so first see whether the row's limits are already broken."""
    __tracebackhide__ = True
    if (adopted := _adopted.get(trial)) and trial.provider_failed(error):
        declared = adopted.declared
        with contextlib.suppress(KensaError):  # What cannot be known proves nothing.
            limits = limits_of(declared.row.checks)
            place: dict[str, Any] = {"file": declared.file, "line": declared.line}
            # Without the row's other checks, a count would give these the wrong numbers.
            apply_checks(limits, trial.trace, None, None, **place, numbers=itertools.repeat(0))


_PARAMETRIZE = 'Give each row its own test: @pytest.mark.parametrize("case", load_evals(...)).'
