"""The tools that the agent had in earlier runs, by which a trial notices that one was renamed."""

from collections.abc import Iterable

import msgspec

from kensa.records.baseline import AnyBaseline
from kensa.records.control import EarlierTools
from kensa.records.provenance import Provenance
from kensa.records.run import Run
from kensa.records.trial import CaseId
from kensa.store.store import Store

# Each is read at the start of every run.
_MAX_RUNS = 20
_MAX_BYTES = 50_000_000


class _Trial(msgspec.Struct):
    tools: list[str] | None = None


class _Case(msgspec.Struct):
    test: str
    id: str
    verdict: str
    trials: list[_Trial]
    params: str = ""


class _Result(msgspec.Struct):
    """The rest of the file is skipped, not decoded."""

    run_id: str
    cases: list[_Case]
    replay_of: str | None = None
    provenance: Provenance = Provenance()


def earlier_tools(
    store: Store, baseline: AnyBaseline | None, cases: Iterable[CaseId]
) -> dict[CaseId, tuple[EarlierTools, ...]]:
    """For each case: those of the baseline, and of the last passing run that had each tool.

    The first run after a rename usually passes, since a forbidden tool is seldom called.
    """
    shared: tuple[EarlierTools, ...] = ()
    if isinstance(baseline, Run):
        shared = (_tools_of(baseline, "the baseline"),)
    elif baseline:
        names = sorted(baseline.provenance.tool_digests)
        shared = (EarlierTools(source="the baseline", names=names, has_calls=False),)
    found = dict.fromkeys(cases, shared)
    size = 0
    for path in store.result_files()[:_MAX_RUNS]:
        if not found or size > _MAX_BYTES:
            break
        try:
            size += len(data := path.read_bytes())
            result = msgspec.json.decode(data, type=_Result)
        except (OSError, ValueError, msgspec.DecodeError, RecursionError):
            continue  # `kensa runs` reports it. It must not keep a new run from starting.
        passed = {CaseId(c.test, c.id, c.params) for c in result.cases if c.verdict == "pass"}
        if result.replay_of:
            continue
        tools = _tools_of(result, f"run {result.run_id}")
        # Most cases have passed in the same runs, so each history is extended once.
        extended: dict[int, tuple[EarlierTools, ...]] = {}
        before = {case: found[case] for case in passed & found.keys()}
        for case, history in before.items():
            if id(history) not in extended:
                extended[id(history)] = history + _older(tools, history[len(shared) :])
            found[case] = extended[id(history)]
    return found


def _older(tools: EarlierTools, later: tuple[EarlierTools, ...]) -> tuple[EarlierTools, ...]:
    if not later:
        return (tools,)
    lost = sorted(set(tools.names).difference(*(each.names for each in later)))
    return (msgspec.structs.replace(tools, lost=lost),) if lost else ()


def _tools_of(run: Run | _Result, source: str) -> EarlierTools:
    names = set(run.provenance.tool_digests)
    for case in run.cases:
        for trial in case.trials:
            names.update(trial.tools or ())
    return EarlierTools(source=source, names=sorted(names))
