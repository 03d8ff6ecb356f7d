"""What an exported file says of itself: all that another program needs in order to use it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from yolo_accel.config import Task
from yolo_accel.data.augment.pixels import GREY
from yolo_accel.evaluation.suppression import Selection
from yolo_accel.formats import FORMAT_VERSION

Axis = Literal["batch", "height", "width"]
Positive = Annotated[int, Meta(gt=0)]


class Preprocessing(Struct, frozen=True):
    channels: str = "RGB"
    layout: str = "NCHW"
    resize: str = "keep the aspect ratio; the long side becomes imgsz"
    pad: str = "centred; each side to a multiple of the stride, and at least twice it, or else to imgsz"
    pad_value: int = GREY
    divide_by: int = 255


class Suppression(Struct, frozen=True):
    conf: float
    iou: float
    max_detections: int

    @property
    def selection(self) -> Selection:
        return Selection(self.conf, self.iou, self.max_detections)


class Metadata(Struct, frozen=True):
    model: str
    task: Task
    classes: list[str]
    imgsz: Positive
    stride: Positive
    free_axes: list[Axis]  # the others are 1, imgsz and imgsz
    masks: int = 0  # a segmenter's prototypes
    nms: Suppression | None = None
    data_fingerprint: str | None = None  # as in the weights
    preprocessing: Preprocessing = Preprocessing()
    format_version: int = FORMAT_VERSION

    @property
    def input_shape(self) -> list[int | str]:
        sizes = {"batch": 1, "channels": 3, "height": self.imgsz, "width": self.imgsz}
        return [axis if axis in self.free_axes else size for axis, size in sizes.items()]

    @property
    def outputs(self) -> dict[str, list[int | str]]:
        """In order, with their shapes."""
        batch, rows = self.input_shape[0], self.nms.max_detections if self.nms else "cells"
        shapes: dict[str, list[int | str]] = {"boxes": [batch, rows, 4], "scores": [batch, rows, len(self.classes)]}
        if self.nms:
            shapes |= {"scores": [batch, rows], "classes": [batch, rows]}
        if self.task == "segment":
            shapes["coefficients"] = [batch, rows, self.masks]
            shapes["prototypes"] = [batch, self.masks, "mask_height", "mask_width"]
        return shapes
