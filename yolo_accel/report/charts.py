"""The geometry of a line chart. Places are percentages, so the browser fits a chart to any width and keeps its text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

Point = tuple[float, float]
MOST_TICKS = 6


class Line(NamedTuple):
    name: str
    points: Sequence[Point]
    colour: int | None = 0  # a place in the palette; None for the colour of text


class Mark(NamedTuple):
    """An upright rule."""

    x: float
    label: str


class Axis(NamedTuple):
    low: float
    high: float
    step: float

    @classmethod
    def over(cls, low: float, high: float, finest: float = 0, rounds_out: bool = True) -> "Axis":
        if high - low <= 1e-9 * abs(high):
            low, high = (low - finest, high + finest) if finest else sorted((0, 2 * high or 1))
        rough = max(finest, (high - low) / (MOST_TICKS - 1))
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough * 0.999)
        if rounds_out:
            low, high = math.floor(low / step + 1e-6) * step, math.ceil(high / step - 1e-6) * step
        return cls(low, high, step)

    def place(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Places and labels."""
        counts = range(math.ceil(self.low / self.step - 1e-6), math.floor(self.high / self.step + 1e-6) + 1)
        return [(self.place(count * self.step), f"{count * self.step:.6g}") for count in counts]


UNIT = Axis(0, 1, 0.2)


@dataclass(frozen=True)
class Chart:
    title: str
    lines: Sequence[Line]
    x_name: str = "epoch"
    marks: Sequence[Mark] = field(default_factory=list)
    from_zero: bool = True
    is_unit_square: bool = False

    def __bool__(self) -> bool:
        return any(line.points for line in self.lines)

    @cached_property
    def x(self) -> Axis:
        xs = [x for line in self.lines for x, _ in line.points]
        if self.x_name == "epoch":
            return Axis.over(min(xs), max(xs), finest=1, rounds_out=False)
        return UNIT if self.is_unit_square else Axis.over(0, max(xs), rounds_out=False)

    @cached_property
    def y(self) -> Axis:
        ys = [y for line in self.lines for _, y in line.points]
        return UNIT if self.is_unit_square else Axis.over(min(ys + [0] * self.from_zero), max(ys))

    @property
    def readings(self) -> dict[str, object]:
        """For the script that shows the values under the pointer."""
        lines = [[[float(f"{x:.6g}"), float(f"{y:.4g}")] for x, y in line.points] for line in self.lines]
        return {"name": self.x_name, "low": self.x.low, "high": self.x.high, "lines": lines}

    def path(self, line: Line) -> str:
        return _path([(self.x.place(x), self.y.place(y)) for x, y in line.points])


def over_recall(precisions: Sequence[float]) -> list[Point]:
    return [(at / (len(precisions) - 1), precision) for at, precision in enumerate(precisions)]


def small_curve(precisions: Sequence[float]) -> str:
    """For a row of a table, of which there may be a thousand."""
    points = []
    for y, level in groupby(enumerate(precisions), lambda point: round(100 * point[1])):
        xs = [x for x, _ in level]
        points += [(x, y) for x in sorted({xs[0], xs[-1]})]
    return _path(points)


def _path(places: Sequence[Point]) -> str:
    return " ".join(f"{x:g},{100 - y:g}" for x, y in places)
