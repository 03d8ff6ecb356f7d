"""COCO's scores, from hotcoco."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from datasets import Dataset
from hotcoco import COCO, COCOeval

from yolo_accel.config import Task
from yolo_accel.data.masks import as_rle
from yolo_accel.data.schema import flat, object_counts
from yolo_accel.evaluation.detect import Found

SUMMARY = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)


class ClassScore(NamedTuple):
    name: str
    objects: int
    ap: float | None = None  # None for a class with no objects
    ap50: float | None = None
    mask_ap: float | None = None
    mask_ap50: float | None = None


@dataclass(frozen=True)
class Scores:
    summary: dict[str, float | None]  # None where no object is of that size. A segmenter's has `mask_ap` and so on too
    classes: list[ClassScore]


class Scorer:
    """Images, classes and objects are numbered from 1 here, since COCO's matching takes 0 for "none"."""

    def __init__(self, split: Dataset, classes: list[str], task: Task = "detect") -> None:
        table = split.with_format("arrow")[:]
        categories, crowds, difficult = (flat(table, field) for field in ("category", "iscrowd", "difficult"))
        self.sizes = list(zip(table["width"].to_pylist(), table["height"].to_pylist(), strict=True))
        # In the order of the data's own ids, by which COCO ranks equal scores.
        self.numbers = np.argsort(np.argsort(table["image_id"].to_numpy(), kind="stable")) + 1
        sizes = zip(self.numbers.tolist(), self.sizes, strict=True)
        self.classes, self.task = classes, task
        self.counts = np.bincount(categories[~crowds & ~difficult], minlength=len(classes)).tolist()
        self.truth = COCO.from_arrays(
            [{"id": number, "width": width, "height": height} for number, (width, height) in sizes],
            [{"id": number, "name": str(number)} for number in range(1, len(classes) + 1)],
            np.repeat(self.numbers, object_counts(table)),
            categories + 1,
            flat(table, "bbox"),
            area=np.where(difficult, -1.0, flat(table, "area")),  # outside every range: neither hit nor miss
            iscrowd=crowds,
            segmentation=self._masks(table) if task == "segment" else None,
        )

    def __call__(self, found: Found) -> Scores:
        images = found.rows[:, 0].astype(int)
        rows = np.column_stack([self.numbers[images], found.rows[:, 1:6], found.rows[:, 6] + 1])
        summary, by_class = self._score(self.truth.load_res(rows), "bbox")
        if self.task == "segment":
            results = [  # with no boxes, so that a detection's size is that of its mask
                {"image_id": int(number), "category_id": int(category), "score": score}
                | {"segmentation": {"size": self.sizes[image][::-1], "counts": mask}}
                for image, (number, *_, score, category), mask in zip(images, rows.tolist(), found.masks, strict=True)
            ]
            mask_summary, mask_by_class = self._score(self.truth.load_res(results), "segm")
            summary |= {f"mask_{name}": figure for name, figure in mask_summary.items()}
            by_class = [boxes + masks for boxes, masks in zip(by_class, mask_by_class, strict=True)]
        classes = [
            ClassScore(name, count, *(figures if count else ()))
            for name, count, figures in zip(self.classes, self.counts, by_class, strict=True)
        ]
        return Scores(summary, classes)

    def _score(self, results: COCO, kind: str) -> tuple[dict[str, float | None], list[tuple[float, ...]]]:
        """The summary, and each class's AP and AP50."""
        evaluation = COCOeval(self.truth, results, kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summary_lines()
        summary = {name: float(x) if x >= 0 else None for name, x in zip(SUMMARY, evaluation.stats, strict=True)}
        precision = np.asarray((evaluation.eval or {})["precision"])[..., 0, -1]  # [overlap, recall, class]
        return summary, [(float(curves.mean()), float(curves[0].mean())) for curves in precision.transpose(2, 0, 1)]

    def _masks(self, table: pa.Table) -> list[Any]:
        return [
            as_rle(mask, box, *size)
            for objects, size in zip(table["objects"], self.sizes, strict=True)
            for mask, box in zip(objects["masks"].as_py(), objects["bbox"].as_py(), strict=True)
        ]
