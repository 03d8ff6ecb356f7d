"""COCO's scores, from hotcoco."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from datasets import Dataset
from hotcoco import COCO, COCOeval

from yolo_accel.data.schema import flat, object_counts

SUMMARY = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)


class ClassScore(NamedTuple):
    name: str
    objects: int
    ap: float | None  # None for a class with no objects
    ap50: float | None


@dataclass(frozen=True)
class Scores:
    summary: dict[str, float | None]  # None where no object is of that size
    classes: list[ClassScore]


class Scorer:
    """Images, classes and objects are numbered from 1 here, since COCO's matching takes 0 for "none"."""

    def __init__(self, split: Dataset, classes: list[str]) -> None:
        table = split.with_format("arrow")[:]
        categories, crowds, difficult = (flat(table, field) for field in ("category", "iscrowd", "difficult"))
        sizes = zip(table["width"].to_pylist(), table["height"].to_pylist(), strict=True)
        self.classes = classes
        self.counts = np.bincount(categories[~crowds & ~difficult], minlength=len(classes)).tolist()
        self.truth = COCO.from_arrays(
            [{"id": number, "width": width, "height": height} for number, (width, height) in enumerate(sizes, 1)],
            [{"id": number, "name": str(number)} for number in range(1, len(classes) + 1)],
            np.repeat(np.arange(len(table)), object_counts(table)) + 1,
            categories + 1,
            flat(table, "bbox"),
            area=np.where(difficult, -1.0, flat(table, "area")),  # outside every range: neither hit nor miss
            iscrowd=crowds,
        )

    def __call__(self, detections: Iterable[np.ndarray]) -> Scores:
        """Rows are: image, left, top, width, height, score, class."""
        rows = in_image_order(detections) + np.array([1, 0, 0, 0, 0, 0, 1])
        evaluation = COCOeval(self.truth, self.truth.load_res(rows), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summary_lines()
        summary = {name: float(x) if x >= 0 else None for name, x in zip(SUMMARY, evaluation.stats, strict=True)}
        precision = np.asarray((evaluation.eval or {})["precision"])[..., 0, -1]  # [overlap, recall, class]
        classes = [
            ClassScore(name, count, float(curves.mean()), float(curves[0].mean()))
            if count
            else ClassScore(name, 0, None, None)
            for name, count, curves in zip(self.classes, self.counts, precision.transpose(2, 0, 1), strict=True)
        ]
        return Scores(summary, classes)


def in_image_order(detections: Iterable[np.ndarray]) -> np.ndarray:
    rows = np.concatenate([np.zeros((0, 7)), *detections])
    return rows[np.argsort(rows[:, 0], kind="stable")]
