"""Images as small JPEGs, and their objects as shapes that the page draws over them."""

from collections.abc import Sequence

import cv2
import numpy as np

from yolo_accel.report.stored import LONG_SIDE, Picture, Shape

MOST_PIXELS = 480  # on the long side
MOST_SHAPES = 150  # on one picture
GRID = 64  # points across an object, from which its outline is traced


def as_jpeg(pixels: np.ndarray) -> bytes:
    """`pixels` is uint8 RGB."""
    if (shrink := max(pixels.shape[:2]) / MOST_PIXELS) > 1:
        size = [max(1, round(side / shrink)) for side in pixels.shape[1::-1]]
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if shrink > 2 else cv2.INTER_LINEAR)
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 78])[1].tobytes()


def of_sample(pixels: np.ndarray, objects: Sequence[np.ndarray], classes: list[str]) -> Picture:
    """An augmented image. `objects` holds the columns of `Objects` or `MaskedObjects`, without the first."""
    scale, shapes = LONG_SIDE / len(pixels), []
    for category, box_xyxy, *masked in zip(*(column[:MOST_SHAPES] for column in objects), strict=True):
        outlines = _traced(cv2.resize(masked[1], (GRID, GRID)) > 0.5, _as_xywh(masked[0]) * scale) if masked else []
        shapes.append(Shape(classes[category], whole(_as_xywh(box_xyxy) * scale), outlines))
    return Picture((LONG_SIDE, LONG_SIDE), shapes, as_jpeg(pixels))


def outlines_of(mask: str, box_xywh: np.ndarray, size: tuple[int, int]) -> list[list[int]]:
    """From COCO's run lengths. Only a grid of points in the box is read, since the image may have 100 megapixels."""
    x, y = (box_xywh[:2] + (np.arange(GRID)[:, None] + 0.5) / GRID * box_xywh[2:]).astype(np.int64).T
    inside = np.searchsorted(_run_lengths(mask).cumsum(), x[:, None] * size[1] + y, side="right").T % 2
    return _traced(inside, box_xywh * LONG_SIDE / max(size))


def whole(numbers: np.ndarray) -> list[int]:
    return np.rint(numbers).astype(int).ravel().tolist()


def _run_lengths(mask: str) -> np.ndarray:
    """A number is signed, in characters of five bits each. From the fourth on, it counts from the last but one."""
    codes = np.frombuffer(mask.encode(), np.uint8).astype(np.int64) - 48
    lasts = np.flatnonzero(codes & 32 == 0)
    lengths = np.diff(lasts, prepend=-1)
    firsts = lasts + 1 - lengths
    runs = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - firsts.repeat(lengths)), firsts)
    runs -= (codes[lasts] >> 4 & 1) << 5 * lengths
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def _traced(inside: np.ndarray, window_xywh: np.ndarray) -> list[list[int]]:
    contours, _ = cv2.findContours(np.ascontiguousarray(inside, np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    corners = (cv2.approxPolyDP(contour, 0.8, True) for contour in contours)
    return [whole(window_xywh[:2] + (part + 0.5) / GRID * window_xywh[2:]) for part in corners if len(part) > 2]


def _as_xywh(box_xyxy: np.ndarray) -> np.ndarray:
    return np.concatenate([box_xyxy[:2], box_xyxy[2:] - box_xyxy[:2]])
