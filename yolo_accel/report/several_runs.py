"""What the page that compares runs shows."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from yolo_accel.report.charts import Chart, Line
from yolo_accel.report.record import TITLES, Record

UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))


class ClassRow(NamedTuple):
    name: str
    figures: list[float | None]  # one for each run


def names(records: Sequence[Record]) -> list[str]:
    """Their folders' names, or as much of the paths as tells them apart."""
    paths = [record.run.path for record in records]
    if len({path.name for path in paths}) == len(paths):
        return [path.name for path in paths]
    shared = Path(os.path.commonpath([path.parent for path in paths]))
    return [str(path.relative_to(shared)) for path in paths]


def scores(records: Sequence[Record]) -> list[str]:
    return _each_once(record.scores for record in records)


def score_charts(records: Sequence[Record]) -> list[Chart]:
    longest = max(record.elapsed_s or 0 for record in records)
    unit, seconds = next((unit for unit in UNITS if longest >= 3 * unit[1]), UNITS[-1])
    charts = []
    for key in scores(records):
        timed = [[(x / seconds, y) for x, y in record.points(key, along="elapsed_s")] for record in records]
        charts.append(Chart(f"{TITLES[key]} by epoch", _lines(records, [record.points(key) for record in records])))
        charts.append(Chart(f"{TITLES[key]} by time", _lines(records, timed), unit))
    return charts


def training_charts(records: Sequence[Record]) -> list[Chart]:
    figures = {f"{name.capitalize()} loss": ("losses", name) for name in _each_once(each.losses for each in records)}
    return [
        Chart(title, _lines(records, [record.points(*keys) for record in records]), from_zero=keys == ("lr",))
        for title, keys in [*figures.items(), ("Learning rate", ("lr",))]
    ]


def class_rows(records: Sequence[Record], key: str) -> list[ClassRow]:
    """Classes are matched by name."""
    by_run = [
        {each.name: each.scores[key] for each in record.analysis.classes if key in each.scores}
        if record.analysis
        else {}
        for record in records
    ]
    return [ClassRow(name, [figures.get(name) for figures in by_run]) for name in _each_once(by_run)]


def differences(records: Sequence[Record]) -> dict[str, list[Any]]:
    settings = [record.settings for record in records]
    values = {key: [each[key] for each in settings] for key in settings[0]}
    return {key: row for key, row in values.items() if any(value != row[0] for value in row)}


def _lines(records: Sequence[Record], curves: Sequence[list[tuple[float, float]]]) -> list[Line]:
    return [
        Line(name, points, at) for at, (name, points) in enumerate(zip(names(records), curves, strict=True)) if points
    ]


def _each_once(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(item for items in lists for item in items))
