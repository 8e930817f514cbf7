"""Sees the exceptions that the agent's own loop catches, whatever words it then sends the model.

Tracing slows Python down, so it is on only for a test that asks how a call ended.
"""

import contextlib
import dis
import functools
import re
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from kensa.core import clock
from kensa.traces.answers import texts_in
from kensa.traces.calls import ToolCall
from kensa.trial.project_files import is_own_file
from kensa.trial.tool_sources import ToolSources

_READS_CALLS = re.compile(rb"\btools\.(?:called|matching|calls|executed)\b")
_CONTROL_FLOW = (StopIteration, StopAsyncIteration, GeneratorExit)
_RETURNS = {code for name, code in dis.opmap.items() if name.startswith("RETURN")}
_KEPT = 1000
# A shorter message may be in a good result by chance.
_TELLING_CHARS = 20


class _Ending(NamedTuple):
    at_ns: int
    error: str | None
    """The exception's message."""
    is_missing_key: bool = False


@functools.cache
def reads_status(file: str) -> bool:
    text = Path(file).read_bytes() if file.endswith(".py") and Path(file).is_file() else b""
    return b"status" in text and _READS_CALLS.search(text) is not None


class CaughtErrors:
    def __init__(self, sources: ToolSources) -> None:
        self.is_wanted = False
        self._sources = sources
        self._is_on = False
        self._endings: dict[str, deque[_Ending]] = defaultdict(lambda: deque(maxlen=_KEPT))
        """Of the runs of each of the project's functions."""
        self._raised: deque[_Ending] = deque(maxlen=_KEPT)

    def start(self) -> None:
        """A debugger or coverage keeps its place."""
        if self.is_wanted and not (sys.gettrace() or threading.gettrace()):
            self._is_on = True
            threading.settrace(self._on_call)
            sys.settrace(self._on_call)

    def stop(self) -> None:
        self._is_on = False
        for module in (sys, threading):
            if module.gettrace() == self._on_call:
                module.settrace(None)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if not self._is_on:
            sys.settrace(None)
        elif is_own_file(frame.f_code.co_filename):
            frame.f_trace_lines = False
            return self._on_event
        return None

    def _on_event(self, frame: FrameType, event: str, value: Any, error: str | None = None) -> Any:
        """`error` is of the latest exception in this frame."""
        if event == "exception" and not isinstance(value[1], _CONTROL_FLOW):
            error = ""
            with contextlib.suppress(Exception):
                error = str(value[1])
            self._raised.append(_Ending(clock.now_ns(), error, isinstance(value[1], KeyError)))
            return functools.partial(self._on_event, error=error)
        if event == "return":  # Also when a frame is suspended, or left by an exception.
            code = frame.f_code
            if code.co_code[frame.f_lasti] in _RETURNS:
                self._endings[code.co_name].append(_Ending(clock.now_ns(), None))
            elif error is not None and value is None:
                self._endings[code.co_name].append(_Ending(clock.now_ns(), error))
        return None

    def mark(self, calls: list[ToolCall]) -> list[ToolCall]:
        """With the status `error` for each that raised unseen, or whose result is an exception."""
        together: dict[tuple[str, int, int], list[ToolCall]] = defaultdict(list)
        for call in calls if self._raised else ():
            if call.asked_ns and call.answered_ns and not call.is_hosted:
                together[call.tool.bare, call.asked_ns, call.answered_ns].append(call)
        failed = {id(c) for key, group in together.items() for c in self._failed(group, *key)}
        return [
            replace(call, status="error") if id(call) in failed and call.status == "ok" else call
            for call in calls
        ]

    def _failed(self, calls: list[ToolCall], tool: str, start: int, end: int) -> list[ToolCall]:
        def in_time(endings: Iterable[_Ending]) -> list[_Ending]:
            return [each for each in list(endings) if start <= each.at_ns <= end]

        if not (raised := in_time(self._raised)):
            return []
        runs = in_time(self._endings.get(self._function_of(tool), ()))
        # A KeyError's message is the key, which a tool that handles it may well give in its answer.
        telling = (each for each in raised if not (runs and each.is_missing_key))
        messages = {each.error for each in (*runs, *telling) if each.error}
        quoting = [call for call in calls if any(_quotes(call, each) for each in messages)]
        # Earlier runs were retried, or were of an inner function of the same name.
        last = zip(reversed(calls), reversed(runs), strict=False)
        return quoting or [call for call, run in last if not (run.error is None or call.span_ids)]

    def _function_of(self, tool: str) -> str:
        if tool in self._endings:
            return tool
        raising = (
            name
            for name, endings in list(self._endings.items())
            if any(each.error is not None for each in list(endings))
        )
        return next((name for name in raising if tool in self._sources.uses_of(name).titles), tool)


def _quotes(call: ToolCall, message: str) -> bool:
    texts = texts_in(call.result)
    if len(message) >= _TELLING_CHARS:
        return any(message in text for text in texts)
    return any(re.search(rf"(?<!\w){re.escape(message)}\.?\s*$", text) for text in texts)
