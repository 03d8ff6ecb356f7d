"""What a model is shown: an image, scaled so that its long side is the image size, in the middle of a grey canvas."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from yolo_accel.data.augment.pixels import GREY
from yolo_accel.data.images import scaled_size
from yolo_accel.errors import UserError


class Shape(NamedTuple):
    height: int
    width: int


class Canvases(NamedTuple):
    pixels: np.ndarray  # uint8 RGB [n, H, W, 3]
    placements: np.ndarray  # [n, 4]: left, top, width and height of each image in its canvas


class _Strided(Protocol):
    @property
    def stride(self) -> int: ...


def canvas_shape(original_size: tuple[int, int], side: int, stride: int) -> Shape:
    """The long side is `side`. The short one is padded only to the next multiple of the stride."""
    width, height = scaled_size(original_size, side)
    return Shape(*(max(min(2 * stride, side), -(-extent // stride) * stride) for extent in (height, width)))


def on_canvases(images: Sequence[np.ndarray], shape: Shape) -> Canvases:
    canvases = Canvases(np.full((len(images), *shape, 3), GREY, np.uint8), np.zeros((len(images), 4)))
    for canvas, placement, image in zip(*canvases, images, strict=True):
        height, width = image.shape[:2]
        left, top = (shape.width - width) // 2, (shape.height - height) // 2
        canvas[top : top + height, left : left + width] = image
        placement[:] = left, top, width, height
    return canvases


def in_original(boxes_xyxy: np.ndarray, placement: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """From the canvas's pixels to those of the image, whose width and height are `size`, and cut to fit it."""
    return (((boxes_xyxy.reshape(-1, 2, 2) - placement[:2]) / placement[2:]).clip(0, 1) * size).reshape(-1, 4)


def require_fitting_size(imgsz: int, model: _Strided) -> None:
    """At least two cells, since BatchNorm cannot train on the one value that a lone image would give it."""
    stride = model.stride
    if imgsz % stride or imgsz < 2 * stride:
        raise UserError(
            f"imgsz is {imgsz}, but it must be a multiple of the model's stride, {stride}, and at least {2 * stride}.",
            f"Try --imgsz {max(2, round(imgsz / stride)) * stride}.",
        )
