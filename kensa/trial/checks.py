"""What the checks of one trial share: the evidence, and a memory of what they relied on."""

import dis
import functools
import itertools
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import NoReturn

from kensa.capture.trial_sink import TrialSink
from kensa.core.errors import TraceError
from kensa.records.plan import Marker
from kensa.records.settings import Settings
from kensa.records.trial import FailedCheck, Fault
from kensa.trial.holes import Aspect, TraceSnapshot

# Only the checks of the failing statement are ever shown.
_REMEMBERED_CHECKS = 20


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
        *,
        blame: Callable[[Fault], None],
        warn: Callable[[str, str], None],
    ) -> None:
        self.sink = sink
        self.warn = warn
        self.relied_on: str | None = None
        """The first answer that held only because the trace seemed whole."""
        self.failed: FailedCheck | None = None
        self._settings = settings
        self._marker = marker
        self._blame = blame
        self._snapshot: TraceSnapshot | None = None
        self._answers: deque[_Answer] = deque(maxlen=_REMEMBERED_CHECKS)

    def snapshot(self) -> TraceSnapshot:
        self.sink.catch_up()
        if self._snapshot is None or self._snapshot.revision is not self.sink.revision:
            self._snapshot = TraceSnapshot(self.sink, self._settings, self._marker)
        return self._snapshot

    def rely_on(self, snapshot: TraceSnapshot, aspect: Aspect, question: str) -> None:
        """Raises unless no missing evidence could change the answer."""
        __tracebackhide__ = True
        if hole := snapshot.why_unknown(aspect):
            self.refuse(hole.code, f"{question} cannot be known. {hole.reason}")
        self.relied_on = self.relied_on or question
        if self._marker.trust_trace:
            return
        calls = snapshot.totals.calls
        if snapshot.totals.is_empty:
            self.warn(
                "empty_trace",
                "The trace is empty: the agent called no model or tool that Kensa can see, and did "
                "no I/O. If it has tools, wrap them in kensa.record_tool_call; if it has none, "
                "mark the test trust_trace=True.",
            )
        elif aspect == "tools" and calls.embeddings and not (calls.turns or calls.tools):
            self.warn(
                "only_embeddings",
                "The trace holds only embeddings, which say nothing of tools. If the agent has "
                "tools, wrap them in kensa.record_tool_call; if it has none, mark the test "
                "trust_trace=True.",
            )
        elif aspect == "tools" and (doubt := calls.tool_doubt):
            self.warn(
                "unrecorded_reply",
                f"{doubt} If the agent has no such tool, mark the test trust_trace=True.",
            )

    def refuse(self, code: str, message: str) -> NoReturn:
        __tracebackhide__ = True
        self._blame(Fault(kind="trace", code=code, message=message))
        raise TraceError(message)

    def answer(self, value: bool, check: FailedCheck, explain: Callable[[], str]) -> bool:
        __tracebackhide__ = True
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__package__") == __package__:
            frame = frame.f_back
        self._answers.append(_Answer(frame.f_code, frame.f_lineno, value, check, explain))
        if not value and is_discarded(frame):
            raise AssertionError("This check is false, and has no `assert` before it.")
        return value

    def explain(self, error: BaseException) -> None:
        """Add to a failed assertion what its checks expected, beside what was called."""
        shown: list[_Answer] = []
        traceback = error.__traceback__
        while traceback:
            code = traceback.tb_frame.f_code
            first, last, *_ = list(code.co_positions())[traceback.tb_lasti // 2]
            lines = range(first or 0, (last or 0) + 1)
            shown += [each for each in self._answers if each.code is code and each.line in lines]
            traceback = traceback.tb_next
        if not shown and str(error).endswith("assert False"):  # It was kept in a variable.
            shown = [each for each in list(self._answers)[-1:] if not each.value]
        for each in shown[-1:]:
            self.failed = each.check
            error.add_note(each.explain())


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
