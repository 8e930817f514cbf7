"""What the checks of one trial share: the evidence, and a memory of what they relied on."""

import ast
import contextlib
import dis
import functools
import itertools
import linecache
import re
import sys
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, NoReturn, TypeVar

from kensa.capture.trial_sink import TrialSink
from kensa.core.errors import TraceError
from kensa.records.plan import Marker
from kensa.records.settings import Settings
from kensa.records.trial import FailedCheck, Fault
from kensa.traces.tool_names import Name
from kensa.trial.caught_errors import CaughtErrors
from kensa.trial.holes import Aspect, TraceSnapshot
from kensa.trial.known_tools import KnownTools
from kensa.trial.tool_sources import ToolSources
from kensa.trial.tripwires import Tripwires
from kensa.trial.written_tools import WrittenTools

# Only the checks of the failing statement are ever shown.
_REMEMBERED_CHECKS = 20
# These are false for a call that was seen. The other checks are true for one.
_FORBIDDING = ("exclude", "no_repeats")
_OWN_PACKAGES = (__package__, "kensa.workspace")
_SUBJECT = r"(?:[\w.]|\([^()]*\))*"  # Such as kensa_trace.agent("triage").
_NEGATED_CHECK = rf"\bnot[\s(]+{_SUBJECT}\.{{}}\("
_NEGATED_LIST = re.compile(rf"\bnot\s+{_SUBJECT}\btools[\w.]*\.(names|calls)\s*(,|$)", re.M)
_EMPTY = (
    "The trace is empty: Kensa saw no turn with a model, and no call of a tool. "
    "If a cache answers its model calls, as DSPy's does by default, switch that off. "
    "If it has tools, wrap them in kensa.record_tool_call or watch them with kensa_tools.watch; "
    "if it has none, mark the test trust_trace=True."
)

T = TypeVar("T")


@dataclass(frozen=True)
class _Answer:
    code: CodeType
    line: int
    value: bool
    check: FailedCheck
    explain: Callable[[], str]


class CheckLog:
    def __init__(
        self,
        sink: TrialSink,
        settings: Settings,
        marker: Marker,
        sources: ToolSources,
        *,
        add_fault: Callable[[Fault], None],
        warn: Callable[[str, str], None],
    ) -> None:
        self.sink = sink
        self.warn = warn
        self.relied_on: str | None = None
        """The first answer that held only because the trace seemed whole."""
        self.reliances = 0
        self.absent: set[Name] = set()
        """The tools of which an answer said that there were no further calls."""
        self.forbidden: set[Name] = set()
        """Those of `absent` of which no failed call was allowed, whatever its arguments."""
        self.has_read_results = False
        self.found_failed_call = False
        """Whether the latest search was for a call with the status `error`, and found one."""
        self.unfounded: list[Fault] = []
        """Why an answer proves nothing. That forbids a pass, and leaves a failure as it is."""
        self.comparison: tuple[str, Any, Any] | None = None
        """The operator and operands in the `assert` that is failing."""
        self._readings: deque[Any] = deque(maxlen=_REMEMBERED_CHECKS)
        self._settings = settings
        self._marker = marker
        self._sources = sources
        self.caught = CaughtErrors(sources, sink)
        self.tripwires = Tripwires(sink.owner)
        self._known: tuple[TraceSnapshot, KnownTools, WrittenTools] | None = None
        self._add_fault = add_fault
        self._snapshot: TraceSnapshot | None = None
        self._answers: deque[_Answer] = deque(maxlen=_REMEMBERED_CHECKS)

    def snapshot(self) -> TraceSnapshot:
        if not self.sink.ownership.unfinished_runs():
            self.caught.stop()
        self.sink.catch_up()
        if self._snapshot is None or self._snapshot.revision is not self.sink.log.revision:
            self._snapshot = TraceSnapshot(self.sink, self._settings, self._marker)
            if self.caught.leave_marks(self._snapshot.totals.calls):
                return self.snapshot()
        return self._snapshot

    @property
    def is_trusted(self) -> bool:
        return self._marker.trust_trace

    def known_tools(self, snapshot: TraceSnapshot) -> tuple[KnownTools, WrittenTools]:
        if self._known is None or self._known[0] is not snapshot:
            known = KnownTools(self._sources, self.sink, snapshot.totals)
            self._known = snapshot, known, WrittenTools(known)
        return self._known[1:]

    def refuse_holes(
        self, snapshot: TraceSnapshot, aspect: Aspect, question: str, despite: str | None = None
    ) -> None:
        """`despite` is the code of a hole that cannot change this answer."""
        __tracebackhide__ = True
        if (hole := snapshot.why_unknown(aspect)) and hole.code == despite:
            others = (each for each in snapshot.holes() if each.code != despite)
            hole = next((each for each in others if aspect in each.affects), None)
        if hole:
            self.refuse(hole.code, f"{question} cannot be known. {hole.reason}")
        self.note_reliance(question)

    def rely_on(
        self,
        snapshot: TraceSnapshot,
        aspect: Aspect,
        question: str,
        despite: str | None = None,
        *,
        is_instrumented: bool = False,
    ) -> None:
        """Raises unless no missing evidence could change the answer.

        `is_instrumented` if a tool that the question names would have left a span.
        """
        __tracebackhide__ = True
        self.refuse_holes(snapshot, aspect, question, despite)
        if self.is_trusted:
            return
        calls = snapshot.totals.calls
        only_embeds = calls.embeddings and not (calls.turns or calls.tools)
        if snapshot.totals.is_empty and aspect != "tools":
            self.warn("empty_trace", _EMPTY)
        elif snapshot.totals.is_empty or (only_embeds and aspect == "tools"):
            if not (is_instrumented or self.unfounded):
                self.doubt("empty_trace", f"{question} proves nothing. {_EMPTY}")
        elif aspect == "tools" and (doubt := calls.tool_doubt):
            self.warn(
                "unrecorded_reply",
                f"{doubt} If the agent has no such tool, mark the test trust_trace=True.",
            )

    def doubt(self, code: str, message: str) -> None:
        self.unfounded.append(Fault(kind="trace", code=code, message=message))

    def note_reliance(self, question: str) -> None:
        self.relied_on = self.relied_on or question
        self.reliances += 1

    def reading(self, value: T) -> T:
        """A total or a list of calls, which further calls could only add to."""
        self._readings.append(value)
        return value

    def refuse(self, code: str, message: str) -> NoReturn:
        __tracebackhide__ = True
        self._add_fault(Fault(kind="trace", code=code, message=message))
        raise TraceError(message)

    def answer(self, value: bool, check: FailedCheck, explain: Callable[[], str]) -> bool:
        __tracebackhide__ = True
        frame = _asker()
        self._answers.append(_Answer(frame.f_code, frame.f_lineno, value, check, explain))
        if not value and is_discarded(frame):
            raise AssertionError("This check is false, and has no `assert` before it.")
        return value

    def explain(self, error: BaseException) -> tuple[FailedCheck | None, bool]:
        """Add to a failed assertion what its checks expected, beside what was called.

        Returns the check, and whether it failed on a call that was seen.
        """
        shown: list[_Answer] = []
        source = ""
        traceback = error.__traceback__
        while traceback:
            code = traceback.tb_frame.f_code
            first, last, *_ = list(code.co_positions())[traceback.tb_lasti // 2]
            lines = range(first or 0, (last or 0) + 1)
            shown += [each for each in self._answers if each.code is code and each.line in lines]
            source = "".join(linecache.getline(code.co_filename, line) for line in lines)
            traceback = traceback.tb_next
        if not shown and str(error).endswith("assert False"):  # It was kept in a variable.
            shown = [each for each in list(self._answers)[-1:] if not each.value]
        comparison, self.comparison = self.comparison, None
        is_proven = (
            getattr(error, "is_proven", False)
            or (comparison is not None and self._is_over_limit(*comparison))
            or (_NEGATED_LIST.search(source) is not None and any(self._lists()))
        )
        if not shown:
            return None, is_proven
        answer = shown[-1]
        error.add_note(answer.explain())
        name = answer.check.check.rpartition(".")[2]
        if name in _FORBIDDING:
            return answer.check, is_proven or not answer.value
        has_not = re.search(_NEGATED_CHECK.format(name), source) is not None
        return answer.check, is_proven or (answer.value and has_not)

    def _lists(self) -> list[list[Any]]:
        return [each for each in self._readings if isinstance(each, list)]

    def _is_over_limit(self, operator: str, left: Any, right: Any) -> bool:
        """Whether the comparison failed because the trace holds too much."""
        lists = self._lists()
        if operator == "not in":
            return any(right is each for each in lists) and left in right
        if operator == "==" and isinstance(left, list) and isinstance(right, list):
            pairs = ((left, right), (right, left))
            return any(a is each and a != b[: len(a)] for a, b in pairs for each in lists)
        if not (isinstance(left, int | float) and isinstance(right, int | float)):
            return False
        if operator in (">", ">="):
            left, right = right, left
        is_over = left >= right if operator in ("<", ">") else left > right
        return is_over and operator != "!=" and left in self._measures()

    def _measures(self) -> list[float]:
        """The numbers that a test could have taken from what it read."""
        measures = [each for each in self._readings if not isinstance(each, list)]
        for calls in self._lists():
            names = Counter(getattr(each, "name", each) for each in calls)
            measures += [len(calls), *names.values()]
        return measures


def _asker() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") in _OWN_PACKAGES:
        frame = frame.f_back
    return frame


def is_negated(check: str) -> bool:
    """Whether the line that is asking this check has `not` before it."""
    return re.search(_NEGATED_CHECK.format(check), asking_line()) is not None


def asks_for_presence() -> bool:
    """Whether the check is one of several of which any will do, or only gives a score."""
    frame = _asker()
    with contextlib.suppress(SyntaxError):  # The file has changed since it was imported.
        for node in ast.walk(ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))):
            if isinstance(node, ast.Assert | ast.Expr) and (
                node.lineno <= frame.f_lineno <= (node.end_lineno or 0)
            ):
                match asked := node.test if isinstance(node, ast.Assert) else node.value:
                    case ast.BoolOp(ast.Or()) | ast.Call(ast.Name("any" | "score")):
                        turning = ast.Not | ast.Compare | ast.IfExp
                        return not any(isinstance(each, turning) for each in ast.walk(asked))
    return False


def asking_line() -> str:
    frame = _asker()
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno)


def is_discarded(caller: FrameType) -> bool:
    """Whether `caller` throws away the value of the call that it is making."""
    return any(start <= caller.f_lasti < end for start, end in _discarded_in(caller.f_code))


@functools.lru_cache(maxsize=64)
def _discarded_in(code: CodeType) -> list[tuple[int, int]]:
    return [
        (made.offset, following.offset)
        for made, following in itertools.pairwise(dis.get_instructions(code))
        if made.opname.startswith("CALL") and following.opname == "POP_TOP"
    ]
