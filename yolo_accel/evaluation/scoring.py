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


@dataclass(frozen=True)
class Matching:
    """Scores, with what they were counted from."""

    scorer: "Scorer"
    found: Found
    evaluations: dict[str, COCOeval]  # `box`, and for a segmenter `mask`
    scores: Scores


class Scorer:
    """Images, classes and objects are numbered from 1 here, since COCO's matching takes 0 for "none"."""

    def __init__(self, split: Dataset, classes: list[str], task: Task = "detect") -> None:
        table = split.with_format("arrow")[:]
        categories, crowds, difficult = (flat(table, field) for field in ("category", "iscrowd", "difficult"))
        self.sizes = list(zip(table["width"].to_pylist(), table["height"].to_pylist(), strict=True))
        # In the order of the data's own ids, by which COCO ranks equal scores.
        self.numbers = np.argsort(np.argsort(table["image_id"].to_numpy(), kind="stable")) + 1
        sizes = zip(self.numbers.tolist(), self.sizes, strict=True)
        self.classes, self.task, self.file_names = classes, task, table["file_name"]
        self.counts = np.bincount(categories[~crowds & ~difficult], minlength=len(classes)).tolist()
        images, boxes = np.repeat(np.arange(len(table)), object_counts(table)), flat(table, "bbox")
        self.objects = np.column_stack([images, boxes, np.ones(len(images)), categories])  # as `Found.rows`
        self.truth = COCO.from_arrays(
            [{"id": number, "width": width, "height": height} for number, (width, height) in sizes],
            [{"id": number, "name": str(number)} for number in range(1, len(classes) + 1)],
            self.numbers[images],
            categories + 1,
            boxes,
            area=np.where(difficult, -1.0, flat(table, "area")),  # outside every range: neither hit nor miss
            iscrowd=crowds,
            segmentation=self._masks(table) if task == "segment" else None,
        )

    def __call__(self, found: Found) -> Scores:
        return self.match(found).scores

    def match(self, found: Found) -> Matching:
        images = found.rows[:, 0].astype(int)
        rows = np.column_stack([self.numbers[images], found.rows[:, 1:6], found.rows[:, 6] + 1])
        evaluations = {"box": COCOeval(self.truth, self.truth.load_res(rows), "bbox")}
        summary, by_class = self._score(evaluations["box"])
        if self.task == "segment":
            results = [  # with no boxes, so that a detection's size is that of its mask
                {"image_id": int(number), "category_id": int(category), "score": score}
                | {"segmentation": {"size": self.sizes[image][::-1], "counts": mask}}
                for image, (number, *_, score, category), mask in zip(images, rows.tolist(), found.masks, strict=True)
            ]
            evaluations["mask"] = COCOeval(self.truth, self.truth.load_res(results), "segm")
            mask_summary, mask_by_class = self._score(evaluations["mask"])
            summary |= {f"mask_{name}": figure for name, figure in mask_summary.items()}
            by_class = [boxes + masks for boxes, masks in zip(by_class, mask_by_class, strict=True)]
        classes = [
            ClassScore(name, count, *(figures if count else ()))
            for name, count, figures in zip(self.classes, self.counts, by_class, strict=True)
        ]
        return Matching(self, found, evaluations, Scores(summary, classes))

    def mask_of(self, row: int) -> str:
        """Of one of the `objects`, as COCO's compressed run lengths."""
        counts = self.truth.ann_to_rle(self.truth.load_anns(row + 1)[0])["counts"]
        return counts if isinstance(counts, str) else counts.decode()

    def _score(self, evaluation: COCOeval) -> tuple[dict[str, float | None], list[tuple[float, ...]]]:
        """The summary, and each class's AP and AP50."""
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summary_lines()
        summary = {name: float(x) if x >= 0 else None for name, x in zip(SUMMARY, evaluation.stats, strict=True)}
        precision = precision_of(evaluation)
        return summary, [(float(curves.mean()), float(curves[0].mean())) for curves in precision.transpose(2, 0, 1)]

    def _masks(self, table: pa.Table) -> list[Any]:
        return [
            as_rle(mask, box, *size)
            for objects, size in zip(table["objects"], self.sizes, strict=True)
            for mask, box in zip(objects["masks"].as_py(), objects["bbox"].as_py(), strict=True)
        ]


def precision_of(evaluation: COCOeval) -> np.ndarray:
    """[overlap, recall, class], for objects of every size."""
    return np.asarray((evaluation.eval or {})["precision"])[..., 0, -1]
