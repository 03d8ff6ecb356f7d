"""What the page of one run shows."""

from collections import Counter
from statistics import fmean
from typing import NamedTuple

from yolo_accel.report.charts import Chart, Line, Mark, over_recall
from yolo_accel.report.record import TITLES, Record
from yolo_accel.report.stored import Analysis
from yolo_accel.runs.timing import PARTS

CLASSES_CHARTED = 8
CLASSES_IN_MATRIX = 20
MISTAKES_LISTED = 8
NONE, OTHERS = -1, -2  # beside the classes, in the confusion matrix


def score_chart(record: Record) -> Chart:
    lines = [Line(TITLES[key], record.points(key), colour) for colour, key in enumerate(record.scores)]
    return Chart("Validation scores", lines, marks=[Mark(record.best["epoch"], "best")] if record.best else [])


def training_charts(record: Record) -> list[Chart]:
    config = record.config
    closes = config.close_mosaic and config.mosaic
    marks = [Mark(config.epochs - (config.close_mosaic or 0) + 0.5, "mosaic off")] if closes else []
    losses = [
        Chart(f"{name.capitalize()} loss", [Line(name, record.points("losses", name))], marks=marks, from_zero=False)
        for name in record.losses
    ]
    return [*losses, Chart("Learning rate", [Line("rate", record.points("lr"))])]


def time_charts(record: Record) -> list[Chart]:
    parts = [Line(part, record.points("seconds", part), colour) for colour, part in enumerate(PARTS)]
    speed = [Line("images/s", record.points("images_per_s"))]
    return [Chart("Seconds in each epoch", parts), Chart("Images a second, in steps", speed)]


def precision_charts(analysis: Analysis) -> list[Chart]:
    classes = sorted((each for each in analysis.classes if each.objects), key=lambda each: -each.objects)
    charts, kinds = [], classes[0].curves if classes else {}
    for kind in kinds:
        lines = [
            Line(each.name, over_recall(each.curves[kind]), at) for at, each in enumerate(classes[:CLASSES_CHARTED])
        ]
        if len(classes) > 1:
            mean = [fmean(at_recall) for at_recall in zip(*(each.curves[kind] for each in classes), strict=True)]
            lines.append(Line("all classes", over_recall(mean), None))
        title = "Precision" if len(kinds) == 1 else f"{kind.capitalize()} precision"
        charts.append(Chart(f"{title} against recall", lines, "recall", is_unit_square=True))
    return charts


def confidence_chart(analysis: Analysis) -> Chart:
    lines = [
        Line(name, [(x, y) for x, y in zip(analysis.confidences, curve, strict=True) if y is not None], colour)
        for colour, (name, curve) in zip((None, 0, 1), analysis.by_confidence.items(), strict=True)
    ]
    marks = [Mark(analysis.confidence, f"best F1 at {analysis.confidence:#.2g}")] if analysis.best_confidence else []
    return Chart("Choosing a confidence", lines, "confidence", marks, is_unit_square=True)


class Confusion(NamedTuple):
    order: list[int]  # of the rows and columns: classes, then perhaps `OTHERS`, then `NONE`
    names: dict[int, str]
    cells: Counter[tuple[int, int]]  # by true and predicted class
    totals: Counter[int]  # of the rows
    commonest: list[tuple[int, int, int]]  # mistakes: true class, predicted class and count


def confusion(analysis: Analysis) -> Confusion:
    """Of many classes, the matrix has those with the most mistakes."""
    mistakes = sorted((cell for cell in analysis.confusion if cell[0] != cell[1]), key=lambda cell: -cell[2])
    trouble: Counter[int] = Counter()
    for true, predicted, count in analysis.confusion:
        for index in {true, predicted} - {NONE}:
            trouble[index] += count * (true != predicted)
    shown = sorted(index for index, _ in trouble.most_common(CLASSES_IN_MATRIX))
    cells: Counter[tuple[int, int]] = Counter()
    totals: Counter[int] = Counter()
    for *pair, count in analysis.confusion:
        true, predicted = (index if index in (*shown, NONE) else OTHERS for index in pair)
        cells[true, predicted] += count
        totals[true] += count
    names = {index: each.name for index, each in enumerate(analysis.classes)} | {OTHERS: "other classes"}
    order = [*shown, *[OTHERS] * (len(trouble) > len(shown)), NONE]
    return Confusion(order, names, cells, totals, mistakes[:MISTAKES_LISTED])
