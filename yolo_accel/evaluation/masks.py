"""From prototypes to a detection's mask at the image's own resolution. Only the pixels in its box are ever made."""

from typing import Any

import cv2
import numpy as np
from hotcoco import mask as rle


def run_lengths(
    prototypes: np.ndarray, coefficients: np.ndarray, boxes_xywh: np.ndarray, span: np.ndarray, size: tuple[int, int]
) -> list[str]:
    """COCO's compressed run lengths, one for each row of `coefficients` [n, masks] and `boxes_xywh` (original pixels).

    The image, of width and height `size`, lies at `span` on `prototypes` [H, W, masks]: left, top, width and height.
    """
    scale, cells = span[2:] / size, np.array(prototypes.shape[1::-1])
    low, high = (np.rint(corner).astype(int) for corner in (boxes_xywh[:, :2], boxes_xywh[:, :2] + boxes_xywh[:, 2:]))
    first, last = (span[:2] + (pixel + 0.5) * scale - 0.5 for pixel in (low, high - 1))  # among the cells' centres
    start = first.astype(int).clip(0, cells - 1)
    by_column, masks = np.ascontiguousarray(prototypes.transpose(1, 0, 2)), []
    places = np.hstack([low, high - low, start, last.astype(int) + 2]).tolist()
    for blend, place, (x, y) in zip(coefficients, places, (first - start).tolist(), strict=True):
        left, top, width, height, x0, y0, x1, y1 = place
        columns = np.zeros((width, height + 2), bool)  # COCO counts down the columns; each ends in background here
        if width and height:
            logits = cv2.warpAffine(
                by_column[x0:x1, y0:y1] @ blend,
                np.array([[scale[1], 0, y], [0, scale[0], x]]),
                (height, width),
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REPLICATE,
            )
            np.greater(logits, 0, out=columns[:, 1:-1])
        masks.append(_encoded(columns, left, top, *size))
    return masks


def _encoded(columns: np.ndarray, left: int, top: int, width: int, height: int) -> str:
    pixels = columns.ravel()
    column, row = np.divmod(np.flatnonzero(pixels[1:] != pixels[:-1]), columns.shape[1])
    changes = (column + left) * height + row + top
    if columns.shape[1] - 2 == height:  # a run may go on from the foot of one column to the head of the next
        changes, uses = np.unique(changes, return_counts=True)
        changes = changes[uses == 1]
    edges = np.concatenate([[0], changes[changes < width * height], [width * height]])
    encoded: Any = rle.frPyObjects({"size": [height, width], "counts": np.diff(edges).tolist()}, height, width)
    return encoded["counts"].decode()
