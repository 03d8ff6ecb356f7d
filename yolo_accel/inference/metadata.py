"""What an exported file says of itself: all that another program needs in order to use it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from yolo_accel.config import Task
from yolo_accel.data.augment.pixels import GREY
from yolo_accel.formats import FORMAT_VERSION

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


class Metadata(Struct, frozen=True):
    model: str
    task: Task
    classes: list[str]
    imgsz: Positive
    stride: Positive
    free_axes: list[Literal["batch", "height", "width"]]  # the others are 1, imgsz and imgsz
    nms: Suppression | None = None
    preprocessing: Preprocessing = Preprocessing()
    format_version: int = FORMAT_VERSION

    @property
    def output_names(self) -> list[str]:
        masks = ["coefficients", "prototypes"] if self.task == "segment" else []
        return ["boxes", "scores", *(["classes"] if self.nms else []), *masks]
