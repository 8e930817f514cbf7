"""Turns each eval into one pytest item per trial, each carrying its identity as fields."""

import os
from collections.abc import Iterable

import pytest

from kensa.core.errors import UsageError
from kensa.core.secrets import scrub_name
from kensa.core.settings import parse_marker
from kensa.core.text import encodable, one_line
from kensa.evals.case import KensaCase, declared_of
from kensa.pytest_hooks import private
from kensa.pytest_hooks.plain import driver_of
from kensa.pytest_hooks.private import Call
from kensa.records.plan import Marker, PlannedCase, PlannedTrial
from kensa.records.settings import Settings


def case_label(value: object) -> str | None:
    return one_line(value.id) if isinstance(value, KensaCase) else None


def expand_trials(metafunc: pytest.Metafunc) -> None:
    test = metafunc.definition
    calls = private.calls_of(metafunc)
    uses_kensa = not {"kensa_run", "kensa_trace"}.isdisjoint(metafunc.fixturenames)
    is_eval = (
        (uses_kensa and "case" in metafunc.fixturenames)
        or test.get_closest_marker("kensa") is not None
        or any(_case_in(call) or _kensa_marks(call.marks) for call in calls)
    )
    if not (is_eval or uses_kensa or "kensa_tools" in metafunc.fixturenames):
        return
    driver = driver_of(metafunc.config)
    shared_marks = list(test.iter_markers("kensa"))
    base = plain_case(test, test.name, params="")
    expanded = []
    try:
        _refuse_repeated_ids(calls)
        for call in calls or [private.bare_call(metafunc)]:
            call = call.marked(_row_marks(call))
            marks = [*_kensa_marks(call.marks), *shared_marks]
            case = _plan(base, call, _merge(marks), driver.settings, is_eval=is_eval)
            numbered = bool(marks) or case.configured_trials > 1
            for index in driver.indices_to_collect(case):
                ids = [*call.ids, f"trial{index}"] if numbered else call.ids
                expanded.append(call.carrying(PlannedTrial(case, index), ids))
    except UsageError as error:
        raise pytest.Collector.CollectError(
            f"{base.file}:{base.line}: {test.name}: {error}"
        ) from error
    private.set_calls(metafunc, expanded)


def planned_trial(item: pytest.Item) -> PlannedTrial:
    """Any test that is no eval is a case of one trial, under its own name."""
    carried: PlannedTrial | None = private.carried_by(item)
    if carried:
        return carried
    if isinstance(item, pytest.Function) and hasattr(item, "callspec"):
        return PlannedTrial(plain_case(item, item.originalname, params=item.callspec.id), 1)
    return PlannedTrial(plain_case(item, item.name, params=""), 1)


def plain_case(item: pytest.Item, name: str, *, params: str) -> PlannedCase:
    file = shown_path(item.config, item.path)
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    line = item.location[1]
    return PlannedCase(
        id=_storable(name),
        test=_storable("::".join([file, *classes, name])),
        params=_storable(params),
        file=file,
        line=None if line is None else line + 1,
        is_eval=False,
        configured_trials=1,
    )


def shown_path(config: pytest.Config, path: os.PathLike[str]) -> str:
    return os.path.relpath(path, config.invocation_params.dir).replace(os.sep, "/")


def _plan(
    base: PlannedCase, call: Call, marker: Marker, settings: Settings, *, is_eval: bool
) -> PlannedCase:
    case = _case_in(call)
    trials = settings.trials or marker.trials or settings.default_trials
    return PlannedCase(
        id=_storable(case.id) if case else base.id,
        test=base.test,
        params=_storable(_other_ids(call, case)),
        file=base.file,
        line=base.line,
        tags=list(case.tags) if case else [],
        is_eval=is_eval,
        configured_trials=trials if is_eval else 1,
        marker=marker,
    )


def _other_ids(call: Call, case: KensaCase | None) -> str:
    ids = call.ids
    if case is None:
        return "-".join(ids)
    if len(call.params) == 1:
        return ""
    label = one_line(case.id)
    if label in ids:
        ids.remove(label)
        return "-".join(ids)
    return f"-{'-'.join(ids)}-".replace(f"-{label}-", "-", 1)[1:-1]


def _refuse_repeated_ids(calls: list[Call]) -> None:
    """One case may meet several sets of other parameters, but each only once."""
    first_with_id: dict[str, KensaCase] = {}
    seen = set()
    for call in calls:
        if case := _case_in(call):
            first = first_with_id.setdefault(_storable(case.id), case)
            others = (id(value) for value in call.params.values() if value is not case)
            pairing = (case.id, *others)
            if pairing in seen or (first is not case and repr(first.row) != repr(case.row)):
                raise UsageError(
                    f"the case id {case.id!r} is used twice. Give each case an id of its own."
                )
            seen.add(pairing)


def _case_in(call: Call) -> KensaCase | None:
    return next((value for value in call.params.values() if isinstance(value, KensaCase)), None)


def _row_marks(call: Call) -> list[pytest.Mark]:
    """What a row of `load_evals` says about how to run its case."""
    case = _case_in(call)
    if case is None or (declared := declared_of(case)) is None:
        return []
    row, marks = declared.row, []
    settings = {"trials": row.trials, "min_pass_rate": row.min_pass_rate}
    if given := {name: value for name, value in settings.items() if value is not None}:
        marks.append(pytest.mark.kensa(**given).mark)
    for mark, reason in ((pytest.mark.skip, row.skip), (pytest.mark.xfail, row.xfail)):
        if reason:
            marks.append(mark(reason=f"See {declared.place}." if reason is True else reason).mark)
    return marks


def _kensa_marks(marks: Iterable[pytest.Mark]) -> list[pytest.Mark]:
    return [mark for mark in marks if mark.name == "kensa"]


def _merge(closest_first: list[pytest.Mark]) -> Marker:
    args = tuple(arg for mark in closest_first for arg in mark.args)
    named = {name: value for mark in reversed(closest_first) for name, value in mark.kwargs.items()}
    return parse_marker(args, named)


def _storable(text: str) -> str:
    """As it will read in a file, so that a stored identity still matches a collected one."""
    return scrub_name(encodable(text))
