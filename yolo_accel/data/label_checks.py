"""The checks and repairs of labels, done once for every format, on whole columns."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from yolo_accel.data import limits
from yolo_accel.data.draft import Draft, Reading
from yolo_accel.data.layout import LARGEST_FRACTION, corners, settle
from yolo_accel.data.schema import offsets, whole

_ROUNDING = 0.01  # pixels by which a box may leave its image unremarked: six decimals cannot do better


@dataclass
class Labelled:
    """The labels of every split in one table, and the images that its `image` column counts through."""

    table: pa.Table
    files: list[str | None]
    sizes: np.ndarray  # [images, 2], width and height; 0 for an image that is left out


def checked_objects(reading: Reading, draft: Draft, labelled: Labelled) -> tuple[list[str], pa.StructArray]:
    """The class names, and each image's objects as the schema has them."""
    table, sizes = labelled.table, labelled.sizes
    image, place, category, area = (table[name].to_numpy() for name in ("image", "place", "category", "area"))
    crowd, difficult = (table[name].fill_null(False).to_numpy() for name in ("iscrowd", "difficult"))
    keep = sizes[image, 0] > 0

    def report(kind: str, faulty: np.ndarray, values: np.ndarray | None = None) -> None:
        def describe(at: int) -> str:
            shown = "" if values is None else ": " + " ".join(f"{value:g}" for value in np.ravel(values[at]))
            return f"{labelled.files[image[at]]}{draft.place}{place[at]}{shown}"

        reading.findings.add_all(kind, np.flatnonzero(faulty & keep), describe)

    def drop(kind: str, faulty: np.ndarray, values: np.ndarray | None = None) -> None:
        report(kind, faulty, values)
        keep[faulty] = False

    counts = np.bincount(image, minlength=len(sizes))
    crowded = np.flatnonzero(counts > limits.BOXES_IN_AN_IMAGE)
    reading.findings.add_all("too_many_boxes", crowded, lambda at: f"{labelled.files[at]}: {counts[at]:,} boxes")
    keep &= counts[image] <= limits.BOXES_IN_AN_IMAGE

    drop("fractional_class", ~np.isfinite(category) | (category != np.floor(category)), category)
    classes = draft.classes
    if classes is None:
        classes = [str(index) for index in range(int(category[keep & (category < limits.CLASSES)].max(initial=-1)) + 1)]
        reading.notes.append("The data names no classes, so they are called by their ids. A classes.txt can name them.")
    one_based = keep.any() and category[keep].min() >= 1 and category[keep].max() == len(classes)
    drop("one_based" if one_based else "unknown_class", (category < 0) | (category >= len(classes)), category)

    polygons = _Polygons(whole(table["polygons"]))
    stated = whole(table["box"])
    boxed = stated.is_valid().to_numpy(zero_copy_only=False)
    four = pc.list_value_length(stated).fill_null(0).to_numpy() == 4
    boxes = np.full((len(table), 4), np.nan)
    boxes[four] = stated.filter(four).flatten().to_numpy(zero_copy_only=False).reshape(-1, 4)
    boxes[~boxed] = polygons.bounds()[~boxed]
    drop("bad_number", ~np.isfinite(boxes.sum(axis=1)), boxes)
    if (reading.options.box_units or draft.units) == "fractions":
        drop("pixels", np.abs(boxes).max(axis=1) > LARGEST_FRACTION, boxes)
    has_rle = table["rle_size"].is_valid().to_numpy()
    good_rle = has_rle & table["rle"].is_valid().to_numpy()
    good_rle[has_rle] &= (
        pc.list_flatten(table["rle_size"]).to_numpy().reshape(-1, 2) == sizes[image[has_rle], ::-1]
    ).all(1)
    report("bad_mask", polygons.malformed | (has_rle & ~good_rle))

    evidence = keep & boxed
    layout, units = settle(reading, draft, boxes[evidence], sizes[image[evidence]], area[evidence])
    bounds = np.tile(sizes[image], 2)
    scale = bounds if units == "fractions" else np.ones_like(bounds)
    xyxy = np.where(boxed[:, None], corners(boxes, layout), boxes) * scale
    inside = xyxy.clip(0, bounds)
    # A millionth of a pixel hides the error of adding and subtracting, so that stated boxes come out as stated.
    xywh = np.hstack([inside[:, :2], inside[:, 2:] - inside[:, :2]]).round(6)
    drop("empty_box", xywh[:, 2:].min(axis=1) <= 0, boxes)
    report("clipped", (np.abs(inside - xyxy) > _ROUNDING).any(axis=1), boxes)
    rle = pc.if_else(good_rle, whole(table["rle"]), None)
    _, alike, uses = np.unique(
        image + (xywh * np.sqrt([2, 3, 5, 7])).sum(axis=1), return_inverse=True, return_counts=True
    )
    suspects = keep & (uses[alike] > 1)  # comparing every row in full would double the memory
    drop("repeated_box", _repeats([image, category, crowd, *xywh.T, polygons.signatures(), rle], suspects), boxes)

    box_area = xywh[:, 2:].prod(axis=1)
    area = np.where(np.isfinite(area) & (area > 0) & (units == "pixels"), area, box_area)
    masks = pa.StructArray.from_arrays([polygons.scaled(scale[:, :2]), rle], ["polygons", "rle"])
    if reading.options.single_cls:
        classes, category = ["object"], np.zeros_like(category)
    rows = np.flatnonzero(keep)
    rows = rows[np.argsort(image[rows], kind="stable")]
    fields = {
        "bbox": pa.FixedSizeListArray.from_arrays(xywh[rows].ravel(), 4),
        "category": category[rows].astype(np.int64),
        "area": area[rows],
        "iscrowd": crowd[rows],
        "difficult": difficult[rows],
        "masks": masks.take(rows),
    }
    starts = offsets(np.bincount(image[rows], minlength=len(sizes)))
    lists = [pa.ListArray.from_arrays(starts, values) for values in fields.values()]
    return classes, pa.StructArray.from_arrays(lists, list(fields))


def _repeats(columns: list[np.ndarray | pa.Array], among: np.ndarray) -> np.ndarray:
    """Rows that equal an earlier one."""
    rows = np.flatnonzero(among)
    table = pa.table({str(at): column.take(rows) for at, column in enumerate(columns)})
    first = table.append_column("row", [rows]).group_by(table.column_names).aggregate([("row", "min")])["row_min"]
    repeats = among.copy()
    repeats[first.to_numpy()] = False
    return repeats


class _Polygons:
    """Every object's well-formed parts, as flat arrays."""

    def __init__(self, column: pa.ListArray) -> None:
        parts = column.flatten()
        owner = np.repeat(np.arange(len(column)), pc.list_value_length(column).fill_null(0).to_numpy())
        lengths = pc.list_value_length(parts).fill_null(0).to_numpy()
        values = parts.flatten().to_numpy(zero_copy_only=False)
        good = (lengths >= 6) & (lengths % 2 == 0)
        good[np.searchsorted(offsets(lengths), np.flatnonzero(~np.isfinite(values)), "right") - 1] = False
        self.malformed = np.bincount(owner[~good & (lengths > 0)], minlength=len(column)) > 0
        self._objects, self._owner, self._counts = len(column), owner[good], lengths[good] // 2
        self._points = (values if good.all() else values[np.repeat(good, lengths)]).reshape(-1, 2)
        self._starts = offsets(self._counts)

    def bounds(self) -> np.ndarray:
        """Corners [objects, 4]; NaN without a polygon."""
        bounds = np.full((self._objects, 4), np.nan)
        np.fmin.at(bounds[:, :2], self._owner, np.minimum.reduceat(self._points, self._starts[:-1]))
        np.fmax.at(bounds[:, 2:], self._owner, np.maximum.reduceat(self._points, self._starts[:-1]))
        return bounds

    def signatures(self) -> np.ndarray:
        """A number for each object that tells different outlines within one box apart."""
        terms = (self._points[:, 0] + np.pi * self._points[:, 1]) ** 2
        return np.bincount(self._owner, np.add.reduceat(terms, self._starts[:-1]), self._objects)

    def scaled(self, scales: np.ndarray) -> pa.ListArray:
        points = self._points * np.repeat(scales[self._owner], self._counts, axis=0)
        parts = pa.ListArray.from_arrays(2 * self._starts, points.astype(np.float32).ravel())
        return pa.ListArray.from_arrays(offsets(np.bincount(self._owner, minlength=self._objects)), parts)
