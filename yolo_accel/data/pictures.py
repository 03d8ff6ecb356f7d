"""The plots and labelled samples that `check --out` draws."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon, Rectangle

from yolo_accel.data.images import UnreadableImage, decode, read_bytes
from yolo_accel.data.scan import Scan
from yolo_accel.data.schema import flat, object_counts
from yolo_accel.errors import UserError
from yolo_accel.terminal import plain

MOST_CLASSES = 50
MOST_OBJECTS = 100  # drawn on one sample
GRID = (3, 4)


def draw_all(scan: Scan, folder: Path) -> list[Path]:
    classes = scan.summary.classes
    # Names are text: `$x$` is no formula, and a missing glyph is no fault.
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figures = {folder / "classes.png": class_counts(scan), folder / "boxes.png": box_shapes(scan)}
        figures |= {folder / f"samples_{name}.png": samples(table, classes) for name, table in scan.tables.items()}
        if taken := [path.name for path in figures if path.exists()]:
            raise UserError(f"{folder} already holds {', '.join(taken)}.", "Give --out another folder.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for path, figure in figures.items():
                figure.savefig(path)
        except OSError as error:
            raise UserError(f"Cannot write the pictures: {error}", "Give --out another folder.") from None
    return list(figures)


def class_counts(scan: Scan) -> Figure:
    classes = scan.summary.classes
    counts = {name: np.bincount(flat(table, "category"), minlength=len(classes)) for name, table in scan.tables.items()}
    shown = np.argsort(-np.sum(list(counts.values()), axis=0), kind="stable")[:MOST_CLASSES]
    figure = Figure((8, 1.5 + 0.35 * len(shown)), layout="constrained")
    axes, thickness = figure.subplots(), 0.8 / len(counts)
    for at, (name, count) in enumerate(counts.items()):
        axes.barh(np.arange(len(shown)) - 0.4 + at * thickness, count[shown], thickness, align="edge", label=name)
    axes.set_yticks(range(len(shown)), [_short(classes[index]) for index in shown])
    axes.invert_yaxis()
    axes.set(xlabel="objects", title=f"The commonest {len(shown)} classes" if len(shown) < len(classes) else "Classes")
    axes.legend()
    return figure


def box_shapes(scan: Scan) -> Figure:
    table = next(iter(scan.tables.values()))
    sizes = np.repeat(np.stack([table["width"], table["height"]], axis=1), object_counts(table), axis=0)
    corner, size = np.split(flat(table, "bbox") / np.tile(sizes, 2), 2, axis=1)
    figure = Figure((13, 4.2), layout="constrained")
    centres, shapes, sides = figure.subplots(1, 3)
    for axes, points in ((centres, corner + size / 2), (shapes, size)):
        axes.imshow(
            np.histogram2d(points[:, 0], points[:, 1], 40, [(0, 1), (0, 1)])[0].T ** 0.5, "Blues", extent=(0, 1, 1, 0)
        )
    centres.set(title="Centres", xlabel="share of the image's width", ylabel="share of its height")
    shapes.set(title="Sizes", xlabel="share of the image's width", ylabel="share of its height", ylim=(0, 1))
    at_640 = (size * sizes).min(axis=1) * 640 / sizes.max(axis=1)
    sides.hist(at_640.clip(1, 640), np.geomspace(1, 640, 40))
    sides.set_xscale("log")
    sides.set_xticks(ticks := [1, 4, 16, 64, 256], map(str, ticks))
    sides.set(title="Shorter sides", xlabel="pixels, at an image size of 640", ylabel="objects")
    return figure


def samples(table: pa.Table, classes: list[str]) -> Figure:
    figure = Figure((4 * GRID[1], 3.6 * GRID[0]), layout="constrained")
    cells = figure.subplots(*GRID).ravel()
    for axes in cells:
        axes.set_axis_off()
    rows = table.take(np.random.default_rng(0).permutation(len(table))[: len(cells)]).to_pylist()
    for axes, row in zip(cells, rows, strict=False):
        with suppress(UnreadableImage):
            _draw_sample(axes, row, classes)
    return figure


def _draw_sample(axes: Axes, row: dict[str, Any], classes: list[str]) -> None:
    path, objects = row["image"]["path"], row["objects"]
    axes.imshow(decode(read_bytes(path), path, long_side=480), extent=(0, row["width"], row["height"], 0))
    axes.set_title(_short(row["file_name"]), fontsize=9)
    for at, (left, top, width, height) in enumerate(objects["bbox"][:MOST_OBJECTS]):
        colour = f"C{objects['category'][at] % 10}"
        style = ":" if objects["iscrowd"][at] or objects["difficult"][at] else "-"
        axes.add_artist(Rectangle((left, top), width, height, fill=False, color=colour, linestyle=style))
        for part in objects["masks"][at]["polygons"]:
            axes.add_artist(Polygon(np.reshape(part, (-1, 2)), color=colour, alpha=0.3))
        tag = {"color": colour, "pad": 0.5}
        name = _short(classes[objects["category"][at]])
        axes.text(left, top, name, color="white", fontsize=7, va="top", bbox=tag, clip_on=True, in_layout=False)


def _short(name: str) -> str:
    return plain(name if len(name) <= 40 else f"{name[:37]}...")
