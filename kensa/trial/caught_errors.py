"""Sees the exceptions that the agent's own loop catches, whatever words it then sends the model.

Tracing slows Python down, so it is on only for a test that asks how a call ended.
"""

import contextlib
import dis
import functools
import math
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

from kensa.capture.frameworks import leave_mark
from kensa.capture.sink import Sink
from kensa.core import clock
from kensa.traces.answers import texts_in
from kensa.traces.calls import Calls, ToolCall
from kensa.traces.dialects.values import as_dict
from kensa.trial.project_files import is_own_file
from kensa.trial.tool_sources import ToolSources

_CONTROL_FLOW = (StopIteration, StopAsyncIteration, GeneratorExit)
_RETURNS = {code for name, code in dis.opmap.items() if name.startswith("RETURN")}
# Tracing a call or an exception takes microseconds. More would change how the agent behaves.
_MAX_EVENTS = 50_000
# A shorter message may be in a good result by chance.
_TELLING_CHARS = 20
_UNWRITABLE = re.compile("not JSON serializable|Circular reference|keys must be str")
_OF_FAILURE = re.compile(r"^ok$|status|code|retr|attempt|elapsed|duration|time|fail|detail")


class _Ending(NamedTuple):
    at_ns: int
    error: str | None
    """The exception's message."""
    gave_data: bool = False
    """Whether it returned a dict or a list, which the loop has to write as text."""


class CaughtErrors:
    def __init__(self, sources: ToolSources, sink: Sink) -> None:
        self.is_wanted = False
        self._sources = sources
        self._sink = sink
        self._is_on = False
        self._events_left = _MAX_EVENTS
        self._gave_up_ns: int | None = None
        self._judged: set[tuple[str, int, int]] = set()
        self._endings: dict[str, list[_Ending]] = defaultdict(list)
        """Of the runs of each of the project's functions."""
        self._raised: list[_Ending] = []

    def start(self) -> None:
        """A debugger or coverage keeps its place."""
        if self.is_wanted and not (self._gave_up_ns or sys.gettrace() or threading.gettrace()):
            self._is_on = True
            threading.settrace(self._on_call)
            sys.settrace(self._on_call)

    def stop(self) -> None:
        self._is_on = False
        for module in (sys, threading):
            if module.gettrace() == self._on_call:
                module.settrace(None)

    def may_have_missed(self, call: ToolCall) -> bool:
        """Whether its function, if it is the project's, may have raised unseen."""
        is_late = self._gave_up_ns is not None and self._gave_up_ns < (call.answered_ns or 0)
        is_unseen = call.status == "ok" and not call.span_ids and (is_late or not self.is_wanted)
        return is_unseen and call.tool.bare in self._sources.functions

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if not self._is_on:
            sys.settrace(None)
        elif is_own_file(frame.f_code.co_filename):
            self._count()
            frame.f_trace_lines = False
            return self._on_event
        return None

    def _count(self) -> None:
        self._events_left -= 1
        if self._events_left < 0:
            self._gave_up_ns = self._gave_up_ns or clock.now_ns()
            self.stop()

    def _on_event(self, frame: FrameType, event: str, value: Any, error: str | None = None) -> Any:
        """`error` is of the latest exception in this frame."""
        if event == "exception" and not isinstance(value[1], _CONTROL_FLOW):
            self._count()
            error = ""
            with contextlib.suppress(Exception):
                error = str(value[1])
            self._raised.append(_Ending(clock.now_ns(), error))
            return functools.partial(self._on_event, error=error)
        if event == "return":  # Also when a frame is suspended, or left by an exception.
            code = frame.f_code
            if code.co_code[frame.f_lasti] in _RETURNS:
                gave_data = type(value) in (dict, list, tuple)
                self._endings[code.co_name].append(_Ending(clock.now_ns(), None, gave_data))
            elif error is not None and value is None:
                self._endings[code.co_name].append(_Ending(clock.now_ns(), error))
        return None

    def leave_marks(self, calls: Calls) -> bool:
        """On each call that raised unseen, or that gave an exception. Says if there was one."""
        together: dict[tuple[str, int, int], list[ToolCall]] = defaultdict(list)
        for call in calls.tools if self._raised else ():
            is_traced = (call.answered_ns or 0) < (self._gave_up_ns or math.inf)
            if call.asked_ns and call.answered_ns and is_traced and not call.is_hosted:
                together[call.name, call.asked_ns, call.answered_ns].append(call)
        failed = [
            call
            for key in together.keys() - self._judged
            for call in self._failed(together[key], *key[1:], calls.offered_tools)
            if call.status != "error"
        ]
        self._judged.update(together)
        for call in failed:
            at_ns = (call.answered_ns or 0) - 1
            leave_mark(self._sink, "raised", call.id, [call.name], call.arguments, at_ns=at_ns)
        return bool(failed)

    def _failed(
        self, calls: list[ToolCall], start: int, end: int, offered: frozenset[str]
    ) -> list[ToolCall]:
        """`calls` are those of one tool in one reply."""

        def in_time(endings: Iterable[_Ending]) -> list[_Ending]:
            return [each for each in list(endings) if start <= each.at_ns <= end]

        if not (raised := in_time(self._raised)):
            return []
        tool = calls[0].tool.bare
        runs = in_time(self._endings.get(self._function_of(tool), ()))
        is_run_whole = bool(runs) and all(each.error is None for each in runs)
        messages = {each.error for each in raised if each.error is not None}
        if quoting := [
            call
            for call in calls
            if any(_quotes(call, each) for each in messages)
            and not (is_run_whole and _is_answer(call, messages))
        ]:
            return quoting
        unseen = [call for call in calls if not call.span_ids]
        if not runs:  # As for a wrong argument or name, or a function that was given up on.
            is_made_up = bool(offered) and offered.isdisjoint((tool, calls[0].name))
            return unseen if is_made_up or tool in self._sources.functions else []
        if all(each.gave_data for each in runs) and any(map(_UNWRITABLE.search, messages)):
            return [call for call in calls if _is_prose(call.result) or _is_prose(call.shown)]
        # Earlier runs were retried, or were of an inner function of the same name.
        last = zip(reversed(calls), reversed(runs), strict=False)
        return [call for call, run in last if run.error is not None and call in unseen]

    def _function_of(self, tool: str) -> str:
        if tool in self._endings:
            return tool
        raising = (
            name
            for name, endings in list(self._endings.items())
            if any(each.error is not None for each in list(endings))
        )
        return next((name for name in raising if tool in self._sources.uses_of(name).titles), tool)


def _is_prose(result: Any) -> bool:
    """Not the tool's data in another form, such as `str` gives."""
    return isinstance(result, str) and not result.lstrip(' \n"').startswith(("{", "[", "("))


def _quotes(call: ToolCall, message: str) -> bool:
    texts = texts_in(call.result)
    if len(message) >= _TELLING_CHARS:
        return any(message in text for text in texts)
    ending = rf"(?<!\w){re.escape(message)}\.?\s*$" if message else r": $"
    return any(re.search(ending, text) for text in texts)


def _is_answer(call: ToolCall, messages: set[str]) -> bool:
    """Whether a tool that handled an exception made an answer of it, as of an unknown order."""
    data = [each for key, each in as_dict(call.result).items() if not _OF_FAILURE.search(key)]
    if any(type(each) in (bool, int, float) or (each and type(each) is not str) for each in data):
        return True
    given = set(texts_in(call.arguments))
    # A KeyError's message is just the key.
    return all(each.strip("'\"") in given for each in messages if _quotes(call, each))
