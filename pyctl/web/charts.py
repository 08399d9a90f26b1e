"""The geometry of the overview's charts, in a box that the browser stretches."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from pyctl.admin import HistoryPoint

WIDTH, HEIGHT = 1000, 100
MOST_TOOLTIPS = 60
GAP = 2.5
"""A line breaks where samples are this many times further apart than usual."""


class Series(NamedTuple):
    label: str
    latest: float
    line: str
    area: str


class Tooltip(NamedTuple):
    x: float
    width: float
    before: int
    figures: list[tuple[str, float]]


class Chart(NamedTuple):
    top: float
    seconds: int
    series: list[Series]
    tooltips: list[Tooltip]


def draw(points: Sequence[HistoryPoint], fields: Mapping[str, str]) -> Chart | None:
    """Plot the fields under their labels, or return None if there are too few points."""
    if len(points) < 2:
        return None
    seconds = points[-1].time - points[0].time
    xs = [(point.time - points[0].time) / seconds * WIDTH for point in points]
    values = {label: [getattr(p, field) for p in points] for label, field in fields.items()}
    top = _round_up(max(map(max, values.values())))
    series = [_series(label, xs, ys, top) for label, ys in values.items()]
    marks = range(len(points) - 1, -1, -math.ceil(len(points) / MOST_TOOLTIPS))
    width = WIDTH / max(len(marks) - 1, 1)
    tooltips = [
        Tooltip(
            round(xs[i] - width / 2, 1),
            round(width, 1),
            points[-1].time - points[i].time,
            [(label, ys[i]) for label, ys in values.items()],
        )
        for i in marks
    ]
    return Chart(top, seconds, series, tooltips)


def _round_up(value: float) -> float:
    """Return a top whose half is a round number too."""
    unit = 10.0 ** math.floor(math.log10(value or 1))
    return next(step * unit for step in (1, 2, 3, 4, 6, 8, 10) if step * unit >= value)


def _series(label: str, xs: list[float], ys: list[float], top: float) -> Series:
    usual = median(after - before for before, after in pairwise(xs))
    starts = [0, *(i for i in range(1, len(xs)) if xs[i] - xs[i - 1] > GAP * usual), len(xs)]
    line = area = ""
    for start, end in pairwise(starts):
        run = " ".join(f"{xs[i]:.1f},{HEIGHT * (1 - ys[i] / top):.1f}" for i in range(start, end))
        line += f"M{run}h0"
        area += f"M{run}V{HEIGHT}H{xs[start]:.1f}Z"
    return Series(label, ys[-1], line, area)
