"""Fills the page. Cases are markup; their trials are data that the script draws on demand."""

import base64
import hashlib
import io
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import msgspec

from kensa.core.text import dollars
from kensa.records.run import Case, Run, Summary
from kensa.records.trial import Trial
from kensa.reports import changes, overview, wording
from kensa.reports.failures import failures_in
from kensa.reports.trials import entries, trial_facts, trial_notes

# What a browser opens in a moment. Past it, trials keep their outcome and lose their steps.
_DETAIL_BUDGET_BYTES = 20_000_000
_LEFT_OUT = "The steps of this trial did not fit in the page: `kensa show` has them."
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 364, 14, 154
_MAX_POINTS = 20
_MAX_TICKS = 10


def render_html(run: Run) -> bytes:
    assets = files("kensa.reports.html")
    template, style, script = (
        assets.joinpath(name).read_text("utf-8") for name in ("page.jinja", "page.css", "page.js")
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"line": wording.line, "dollars": dollars}
    cases = wording.by_concern(run.cases)
    page = environment.from_string(template).generate(
        run=run,
        cases=list(zip(cases, _trial_data(cases), strict=True)),
        labels=wording.case_labels(run),
        plot=reliability_plot(run.summary),
        tags=sorted({tag for case in cases for tag in case.tags}),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        wording=wording,
        overview=overview,
        changes=changes,
        failures_in=failures_in,
    )
    document = io.BytesIO()
    document.writelines(part.encode() for part in page)
    return document.getvalue()


def _trial_data(cases: list[Case]) -> list[str]:
    """JSON for each case. Every case's first trial of each status has first call on the budget."""
    places = [(at, trial) for at, case in enumerate(cases) for trial in case.trials]
    firsts = {(at, trial.status): trial.index for at, trial in reversed(places)}
    places.sort(key=lambda place: firsts[place[0], place[1].status] != place[1].index)
    room = _DETAIL_BUDGET_BYTES
    encoded: list[dict[int, bytes]] = [{} for _ in cases]
    for at, trial in places:
        encoded[at][trial.index] = data = msgspec.json.encode(_view(trial, detailed=room > 0))
        room -= len(data)
    arrays = (b"[%s]" % b",".join(data for _, data in sorted(each.items())) for each in encoded)
    # Only `<` can end a script element.
    return [array.replace(b"<", b"\\u003c").decode() for array in arrays]


def _view(trial: Trial, *, detailed: bool) -> dict[str, Any]:
    texts = [("Message", trial.message), ("Stack", trial.detail), ("Output", trial.output)]
    return {
        "index": trial.index,
        "status": trial.status,
        "outcome": f"{wording.MARKS[trial.status]} {wording.outcome(trial)}",
        "facts": trial_facts(trial),
        "notes": trial_notes(trial) if detailed else [_LEFT_OUT],
        "entries": [entry._asdict() for entry in entries(trial)] if detailed else [],
        "texts": [(name, wording.block(text)) for name, text in texts if text and detailed],
    }


class Point(NamedTuple):
    k: int
    x: float
    y: float
    chance: float


class Plot(NamedTuple):
    pass_hat_k: list[Point]
    pass_at_k: list[Point]
    ticks: list[Point]
    levels: list[tuple[float, float]]
    """Each grid line's chance and height."""
    left: int = _LEFT
    right: int = _RIGHT
    bottom: int = _BOTTOM


def reliability_plot(summary: Summary) -> Plot | None:
    """None for a smoke check, which has one point."""
    most = len(summary.pass_hat_k)
    if most < 2:
        return None
    ks = sorted({1 + round(step * (most - 1) / (_MAX_POINTS - 1)) for step in range(_MAX_POINTS)})

    def curve(chances: dict[str, float]) -> list[Point]:
        across = (_RIGHT - _LEFT) / (most - 1)
        return [
            Point(k, round(_LEFT + (k - 1) * across, 1), _height(chances[str(k)]), chances[str(k)])
            for k in ks
        ]

    every = curve(summary.pass_hat_k)
    return Plot(
        pass_hat_k=every,
        pass_at_k=curve(summary.pass_at_k),
        ticks=every[:: -(-len(every) // _MAX_TICKS)],
        levels=[(chance, _height(chance)) for chance in (0, 0.25, 0.5, 0.75, 1)],
    )


def _height(chance: float) -> float:
    return round(_BOTTOM - chance * (_BOTTOM - _TOP), 1)
