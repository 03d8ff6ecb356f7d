"""From a validation's matches to what the page shows of it. All of it counts the very matches that gave AP50."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from hotcoco.mask import bbox_iou

from yolo_accel.evaluation.scoring import Matching, precision_of
from yolo_accel.report import pictures
from yolo_accel.report.stored import LONG_SIDE, Analysis, ClassResult, Example, Shape, Verdict
from yolo_accel.runs.ranking import LABELS

OVERLAP = 0.5
CONFIDENCES = [digits / scale for scale in (10_000, 1000, 100) for digits in range(10, 100)]  # a young model's are low
USUAL_CONFIDENCE = 0.25
WORST_SHOWN, OTHERS_SHOWN = 8, 4
WRONG, RIGHT, IGNORED = range(3)
VERDICTS: tuple[Verdict, ...] = ("wrong", "right", "ignored")


class Judged(NamedTuple):
    """Objects or detections, in the order of their images."""

    image: np.ndarray
    boxes_xywh: np.ndarray
    score: np.ndarray  # of an object: that of the detection which found it, or 0
    category: np.ndarray
    verdict: np.ndarray
    row: np.ndarray  # before any were left out

    @classmethod
    def of(cls, rows: np.ndarray, score: np.ndarray, verdict: np.ndarray) -> "Judged":
        return cls(rows[:, 0].astype(int), rows[:, 1:5], score, rows[:, 6].astype(int), verdict, np.arange(len(rows)))

    def take(self, index: np.ndarray | slice) -> "Judged":
        return Judged(*(column[index] for column in self))

    def that_are(self, verdict: int) -> "Judged":
        return self.take(self.verdict == verdict)

    def within(self, image: int) -> "Judged":
        return self.take(slice(*np.searchsorted(self.image, [image, image + 1])))


def analyse(matching: Matching, epoch: int) -> Analysis:
    """The examples come without their JPEGs."""
    objects, detections = _judged(matching)
    counts = np.array(matching.scorer.counts)
    wrong, right, _ = _counts_from_each_confidence(detections, len(counts))
    with np.errstate(invalid="ignore"):  # NaN: no detection, or no object
        precision, recall = right / (right + wrong), right / counts[:, None]
        f1 = 2 * right / (right + wrong + counts[:, None])
    means = {name: _mean(each[counts > 0]) for name, each in (("F1", f1), ("precision", precision), ("recall", recall))}
    confidence = _best_confidence(means["F1"]) or USUAL_CONFIDENCE
    at = CONFIDENCES.index(confidence)

    detections = detections.take(detections.score >= confidence)
    objects.verdict[(objects.verdict == RIGHT) & (objects.score < confidence)] = WRONG
    images = len(matching.scorer.sizes)
    found, missed, false = (
        np.bincount(judged.that_are(verdict).image, minlength=images)
        for judged, verdict in ((objects, RIGHT), (objects, WRONG), (detections, WRONG))
    )
    worst_first = np.lexsort((found, -(missed + false))).tolist()

    def example(place: int) -> Example:
        image, scorer = worst_first[place], matching.scorer
        width, height = (max(1, round(side * LONG_SIDE / max(scorer.sizes[image]))) for side in scorer.sizes[image])
        return Example(
            (width, height),
            _shapes(matching, objects.within(image), are_objects=True),
            index=image,
            name=scorer.file_names[image].as_py(),
            place=place + 1,
            found=int(found[image]),
            missed=int(missed[image]),
            false=int(false[image]),
            predictions=_shapes(matching, detections.within(image), are_objects=False),
        )

    curves = {kind: precision_of(each)[0].T.round(3).tolist() for kind, each in matching.evaluations.items()}
    classes = [
        ClassResult(
            each.name,
            each.objects,
            {key: getattr(each, key) for key in LABELS if getattr(each, key) is not None},
            {kind: curves[kind][index] for kind in curves if each.objects},
            _known(precision[index, at]),
            _known(recall[index, at]),
            _best_confidence(f1[index]),
        )
        for index, each in enumerate(matching.scores.classes)
    ]
    return Analysis(
        epoch,
        images,
        int((missed + false == 0).sum()),
        matching.scores.summary,
        classes,
        CONFIDENCES,
        {name: [_known(figure) for figure in curve] for name, curve in means.items()},
        confidence,
        _confusion(objects, detections),
        [example(place) for place in _places_shown(images)],
    )


def _judged(matching: Matching) -> tuple[Judged, Judged]:
    """Crowds, difficult objects and whatever lies on them are ignored, as they are by AP."""
    evaluation = matching.evaluations.get("mask", matching.evaluations["box"])
    diagnosis = evaluation.image_diagnostics(OVERLAP, score_thr=2)  # no score is so high: it seeks no label errors
    objects, detections = matching.scorer.objects, matching.found.rows

    def rows_of(ids: Collection[int]) -> np.ndarray:
        return np.fromiter(ids, int, len(ids)) - 1

    def verdicts(count: int, counted: Collection[int], right: np.ndarray) -> np.ndarray:
        verdict = np.full(count, IGNORED)
        verdict[rows_of(counted)], verdict[right] = WRONG, RIGHT
        return verdict

    found, finders = rows_of(diagnosis["gt_match"]), rows_of(diagnosis["gt_match"].values())
    found_with = np.zeros(len(objects))
    found_with[found] = detections[finders, 5]
    return (
        Judged.of(objects, found_with, verdicts(len(objects), diagnosis["gt_status"], found)),
        Judged.of(detections, detections[:, 5], verdicts(len(detections), diagnosis["dt_status"], finders)),
    )


def _counts_from_each_confidence(detections: Judged, classes: int) -> np.ndarray:
    """[verdict, class, confidence]: how many are at least so sure."""
    shape = len(VERDICTS), classes, len(CONFIDENCES) + 1
    cells = detections.verdict, detections.category, np.searchsorted(CONFIDENCES, detections.score, side="right")
    counts = np.bincount(np.ravel_multi_index(cells, shape), minlength=np.prod(shape)).reshape(shape)
    return counts[..., :0:-1].cumsum(-1)[..., ::-1]


def _mean(curves: np.ndarray) -> np.ndarray:
    return np.ma.masked_invalid(curves).mean(0).filled(np.nan)


def _known(figure: float) -> float | None:
    return None if np.isnan(figure) else round(float(figure), 4)


def _best_confidence(f1: np.ndarray) -> float | None:
    """Of those that tie, the middle one: it leaves the most room on both sides."""
    ties = np.compress((f1 > 0) & (f1 == np.nan_to_num(f1).max()), CONFIDENCES)
    return float(ties[abs(ties - (ties[0] + ties[-1]) / 2).argmin()]) if len(ties) else None


def _confusion(objects: Judged, detections: Judged) -> list[tuple[int, int, int]]:
    """A false detection on the box of a missed object of another class is one confusion, and not two mistakes.

    hotcoco's own matrix matches afresh, and counts difficult objects and detections in crowds as mistakes.
    """
    missed, false = objects.that_are(WRONG), detections.that_are(WRONG)
    cells = Counter((category, category) for category in objects.that_are(RIGHT).category.tolist())
    cells.update((category, -1) for category in missed.category.tolist())
    cells.update((-1, category) for category in false.category.tolist())
    for image in np.intersect1d(missed.image, false.image):
        true, told = missed.within(image), false.within(image)
        overlaps = bbox_iou(told.boxes_xywh, true.boxes_xywh, np.zeros(len(true.row), bool))
        overlaps = overlaps * (told.category[:, None] != true.category)
        for at in np.flatnonzero(overlaps.max(1) >= OVERLAP):  # the surest first
            if overlaps[at, (taken := overlaps[at].argmax())] >= OVERLAP:
                overlaps[:, taken] = 0
                was, taken_for = int(true.category[taken]), int(told.category[at])
                cells.update({(was, taken_for): 1, (was, -1): -1, (-1, taken_for): -1})
    return sorted((*cell, count) for cell, count in cells.items() if count)


def _places_shown(images: int) -> list[int]:
    """The worst, and then even steps to the best."""
    others = np.linspace(min(WORST_SHOWN, images) - 1, images - 1, OTHERS_SHOWN + 1).round().astype(int).tolist()
    return sorted({*range(min(WORST_SHOWN, images)), *others})


def _shapes(matching: Matching, judged: Judged, are_objects: bool) -> list[Shape]:
    """Mistakes first, should there be too many to draw."""
    scorer, shapes = matching.scorer, []
    shown = judged.take(np.argsort(judged.verdict, kind="stable")[: pictures.MOST_SHAPES])
    for image, box_xywh, score, category, verdict, row in zip(*shown, strict=True):
        size, outlines = scorer.sizes[image], []
        if "mask" in matching.evaluations:
            mask = scorer.mask_of(int(row)) if are_objects else matching.found.masks[row]
            outlines = pictures.outlines_of(mask, box_xywh, size)
        box, sureness = (
            pictures.whole(box_xywh * LONG_SIDE / max(size)),
            None if are_objects else round(float(score), 5),
        )
        shapes.append(Shape(scorer.classes[category], box, outlines, VERDICTS[verdict], sureness))
    return shapes
