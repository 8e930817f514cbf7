"""Finds what one imported trace shows, and the checks that assert the good behaviour."""

import collections
import hashlib
import itertools
import json
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from kensa.core.text import clip, dollars
from kensa.records.ideas import Checks
from kensa.records.imported import ImportedCall, ImportedTrace

Kind = Literal["agent_error", "tool_error", "loop", "cost_outlier", "latency_outlier", "path"]

# One retry of a call is ordinary. A third with the same arguments is not.
_SAME_CALL_LIMIT = 2
# Nor is one tool ten times over, whatever its arguments.
_SAME_TOOL_LIMIT = 9
# With fewer traces than this, nothing can be called typical.
_MIN_SAMPLE = 5
# Below a second, three times the median is noise.
_MIN_SLOW_MS = 1000.0
_MAX_EXCLUDED_TOOLS = 10
# Keeps the generated function's name on one line.
_MAX_PATTERN_LENGTH = 43


@dataclass(frozen=True, kw_only=True)
class Observation:
    pattern: str
    kind: Kind
    title: str
    why: str
    checks: Checks
    severity: float = 0.0
    """The trace with the highest becomes the idea's case."""


@dataclass(frozen=True)
class Usual:
    median: float
    limit: float


@dataclass(frozen=True, kw_only=True)
class Norms:
    """What is usual across all imported traces."""

    cost_usd: Usual | None
    duration_ms: Usual | None
    common_tools: list[str]


def norms_of(traces: Iterable[ImportedTrace]) -> Norms:
    costs, durations, tools = [], [], collections.Counter[str]()
    for trace in filter(_is_agent, traces):
        costs.append(trace.cost_usd)
        durations.append(trace.duration_ms)
        tools.update(call.name for call in real_calls(trace))
    return Norms(
        cost_usd=_usual(costs, floor=0.0),
        duration_ms=_usual(durations, floor=_MIN_SLOW_MS),
        common_tools=sorted(name for name, _ in tools.most_common(_MAX_EXCLUDED_TOOLS)),
    )


def findings_in(trace: ImportedTrace, norms: Norms) -> list[Observation]:
    calls = real_calls(trace)
    # A tool's error often ends the trace too, and is then the one thing to test.
    errors = [*_tool_errors(calls)] or [*_agent_error(trace)]
    if not _is_agent(trace):
        return errors
    bad = [*errors, *_loops(calls), *_cost_outlier(trace, norms.cost_usd)]
    # The path of a bad trace is no example to follow. A slow one may only have waited.
    return [*(bad or _path(trace, calls, norms)), *_latency_outlier(trace, norms.duration_ms)]


def _is_agent(trace: ImportedTrace) -> bool:
    """False for the likes of a health check, which share an export with the agent's traces."""
    return bool(trace.calls or trace.llm_turns or trace.models)


def real_calls(trace: ImportedTrace) -> list[ImportedCall]:
    # Pydantic AI gets structured output by having the model ask for a tool that does not exist.
    return [
        call for call in trace.calls if not re.fullmatch(r"final_result(_[A-Z]\w*)?", call.name)
    ]


def _agent_error(trace: ImportedTrace) -> Iterator[Observation]:
    if trace.error and (_is_agent(trace) or trace.input is not None):
        yield Observation(
            pattern="agent_error",
            kind="agent_error",
            title="The agent answers where it once failed",
            why=f"The run ended in an error: {clip(trace.error, 200)}",
            checks=Checks(answers=True),
        )


def _tool_errors(calls: Sequence[ImportedCall]) -> Iterator[Observation]:
    for name, call in {call.name: call for call in calls if call.status == "error"}.items():
        said = f": {clip(str(call.result), 200)}" if call.result else "."
        yield Observation(
            pattern=_pattern("tool_error", [name]),
            kind="tool_error",
            title=f"{name} is called and does not fail",
            why=f"The agent had to go on without a result, because {name} failed{said}",
            checks=Checks(answers=True, include=[name], no_errors=[name]),
        )


def _loops(calls: Sequence[ImportedCall]) -> Iterator[Observation]:
    by_tool = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
    for call in calls:
        by_tool[call.name][json.dumps(call.arguments, sort_keys=True)] += 1
    for name, repeats in by_tool.items():
        needed = sum(min(times, _SAME_CALL_LIMIT) for times in repeats.values())
        if repeats.total() > (limit := min(needed, _SAME_TOOL_LIMIT)):
            arguments, most = repeats.most_common(1)[0]
            alike = f", {most} of them alike" if most > 1 and arguments != "null" else ""
            yield Observation(
                pattern=_pattern("loop", [name]),
                kind="loop",
                title=f"{name} is not called in a loop",
                why=f"One run made {repeats.total()} calls of {name}{alike}. "
                "A loop spends time and money, and repeats whatever the tool does.",
                checks=Checks(answers=True, include=[name], max_calls={name: limit}),
                severity=repeats.total() - limit,
            )


def _cost_outlier(trace: ImportedTrace, usual: Usual | None) -> Iterator[Observation]:
    if usual and trace.cost_usd and trace.cost_usd > usual.limit:
        yield Observation(
            pattern="cost_outlier",
            kind="cost_outlier",
            title="The costliest request stays within the usual cost",
            why=f"It cost {dollars(trace.cost_usd)}, and the median is {dollars(usual.median)}.",
            checks=Checks(answers=True, max_cost_usd=usual.limit),
            severity=trace.cost_usd,
        )


def _latency_outlier(trace: ImportedTrace, usual: Usual | None) -> Iterator[Observation]:
    if usual and trace.duration_ms and trace.duration_ms > usual.limit:
        yield Observation(
            pattern="latency_outlier",
            kind="latency_outlier",
            title="The slowest request is answered in the usual time",
            why=f"A user waited {trace.duration_ms / 1000:,.1f} s, "
            f"and the median is {usual.median / 1000:,.1f} s.",
            checks=Checks(answers=True, max_duration_ms=round(usual.limit)),
            severity=trace.duration_ms,
        )


def _path(
    trace: ImportedTrace, calls: Sequence[ImportedCall], norms: Norms
) -> Iterator[Observation]:
    # A hole in the trace leaves the recorded calls true, but says nothing of their absence.
    if trace.tools is None and not calls:
        return
    path = [name for name, _ in itertools.groupby(call.name for call in calls)]
    if path:
        title = f"Seen, not judged: the agent calls {', then '.join(path)}"
        checks = Checks(include=path) if len(path) == 1 else Checks(order=path)
    else:
        title = "Seen, not judged: the agent answers without a tool"
        checks = Checks(answers=True, exclude=norms.common_tools, max_llm_turns=trace.llm_turns)
    yield Observation(
        pattern=_pattern("path", path) if path else "no_tools",
        kind="path",
        title=clip(title, 200),
        why="This is only what was seen, which may be wrong: read the trace before you approve. "
        "If it is right, a new prompt or model could leave this path unnoticed.",
        checks=checks,
    )


def _usual(measured: Iterable[float | None], *, floor: float) -> Usual | None:
    values = [value for value in measured if value]
    if len(values) < _MIN_SAMPLE:
        return None
    median = statistics.median(values)
    # Unlike a mean and a standard deviation, these are not dragged up by the outliers.
    deviation = statistics.median(abs(value - median) for value in values)
    return Usual(median, float(f"{max(3 * median, median + 8 * deviation, floor):.2g}"))


def _pattern(prefix: str, names: Sequence[str]) -> str:
    """A readable id that is the same in every mining, and differs for different names."""
    parts = [re.sub(r"[^a-z0-9_]+", "_", name.lower()).strip("_") for name in names]
    readable = f"{prefix}_{'_then_'.join(parts)}"
    exact = readable.removeprefix(f"{prefix}_").split("_then_") == list(names)
    if exact and len(readable) <= _MAX_PATTERN_LENGTH:
        return readable
    digest = hashlib.sha256(json.dumps(list(names)).encode()).hexdigest()[:6]
    return f"{readable[: _MAX_PATTERN_LENGTH - 7].rstrip('_')}_{digest}"
