"""The coordinates of the page's plot of pass^k and pass@k."""

from typing import NamedTuple

from kensa.records.run import Summary

_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 364, 14, 154
_MAX_POINTS = 20
_MAX_TICKS = 10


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
