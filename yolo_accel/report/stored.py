"""What RUN/report-data/ holds. Each file is whole in itself, pictures included."""

from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from yolo_accel.files import write_whole
from yolo_accel.runs.folder import Run

Verdict = Literal["right", "wrong", "ignored"]  # wrong: a missed object, or a false detection
BEST, MIXED_BATCH, PLAIN_BATCH = "best", "mixed-batch", "plain-batch"
LONG_SIDE = 1000  # of every picture, in the units of its shapes


class Shape(Struct, array_like=True):
    name: str
    box_xywh: list[int]
    outlines: list[list[int]]  # of its mask: x, y, x, y and so on
    verdict: Verdict | None = None
    score: float | None = None


class Picture(Struct):
    size: tuple[int, int]
    truth: list[Shape]
    jpeg: bytes = b""  # empty if the image could not be read


class Batch(Struct):
    step: int
    pictures: list[Picture]


class Example(Picture, kw_only=True):
    """A validation image."""

    index: int
    name: str
    place: int  # among all, from 1 for the worst
    found: int
    missed: int
    false: int
    predictions: list[Shape]


class ClassResult(Struct):
    name: str
    objects: int
    scores: dict[str, float]  # by the keys of `ranking.LABELS`; empty for a class with no objects
    curves: dict[str, list[float]]  # for `box` and `mask`: precision at recalls 0, 0.01 ... 1, at an IoU of 0.5
    precision: float | None  # these two at the analysis's confidence
    recall: float | None
    best_confidence: float | None


class Analysis(Struct):
    """How one epoch's weights did. Right and wrong go by an IoU of 0.5: of masks if there are any, or else of boxes."""

    epoch: int
    images: int
    flawless_images: int
    summary: dict[str, float | None]
    classes: list[ClassResult]
    confidences: list[float]
    by_confidence: dict[str, list[float | None]]  # F1, precision and recall at those: means over the classes
    confidence: float  # that of the best F1, or the usual one if nothing was found
    confusion: list[tuple[int, int, int]]  # true class, predicted class and count; -1 for none
    examples: list[Example]

    @property
    def best_confidence(self) -> float | None:
        return self.confidence if self.at_confidence("F1") else None

    def at_confidence(self, figure: str) -> float | None:
        return self.by_confidence[figure][self.confidences.index(self.confidence)]


def read[Stored](run: Run, name: str, kind: type[Stored]) -> Stored | None:
    """A page with a part missing is better than none."""
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode((run.report_data / f"{name}.json").read_bytes(), type=kind)
    return None


def write(run: Run, name: str, content: Analysis | Batch) -> None:
    run.report_data.mkdir(exist_ok=True)
    write_whole(run.report_data / f"{name}.json", msgspec.json.encode(content))
