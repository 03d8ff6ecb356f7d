"""From prototypes to a detection's mask at the image's own resolution. Only the pixels in its box are ever made."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from hotcoco import mask as rle


class Mask(NamedTuple):
    """Kept at the prototypes' resolution, so that it is small however large the image is."""

    box_xywh: list[int]  # the image's pixels that it may cover
    logits: np.ndarray  # the cells under the box, by column
    to_cells: np.ndarray  # [2, 3]: from a row and a column in the box to a place among them

    def columns(self) -> np.ndarray:
        """bool [width, height + 2] of the box. COCO counts down the columns; each has background at both ends here."""
        width, height = self.box_xywh[2:]
        columns = np.zeros((width, height + 2), bool)
        if width and height:
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            logits = cv2.warpAffine(self.logits, self.to_cells, (height, width), None, flags, cv2.BORDER_REPLICATE)
            np.greater(logits, 0, out=columns[:, 1:-1])
        return columns

    def pixels(self) -> np.ndarray:
        """bool [height, width] of the box."""
        return self.columns()[:, 1:-1].T

    def window(self, image: np.ndarray) -> np.ndarray:
        """The part of an image that `pixels` lies on."""
        left, top, width, height = self.box_xywh
        return image[top : top + height, left : left + width]

    def run_lengths(self, width: int, height: int) -> str:
        """As COCO compresses them, in an image of this size."""
        columns, (left, top) = self.columns(), self.box_xywh[:2]
        pixels = columns.ravel()
        column, row = np.divmod(np.flatnonzero(pixels[1:] != pixels[:-1]), columns.shape[1])
        changes = (column + left) * height + row + top
        if columns.shape[1] - 2 == height:  # a run may go on from the foot of one column to the head of the next
            changes, uses = np.unique(changes, return_counts=True)
            changes = changes[uses == 1]
        edges = np.concatenate([[0], changes[changes < width * height], [width * height]])
        encoded: Any = rle.frPyObjects({"size": [height, width], "counts": np.diff(edges).tolist()}, height, width)
        return encoded["counts"].decode()


def blended(
    prototypes: np.ndarray, coefficients: np.ndarray, boxes_xyxy: np.ndarray, span: np.ndarray, size: tuple[int, int]
) -> list[Mask]:
    """One for each row of `coefficients` [n, masks] and `boxes_xyxy` (original pixels).

    The image, of width and height `size`, lies at `span` on `prototypes` [H, W, masks]: left, top, width and height.
    """
    scale, cells = span[2:] / size, np.array(prototypes.shape[1::-1])
    low, high = np.hsplit(np.rint(boxes_xyxy).astype(int), 2)
    first, last = (span[:2] + (pixel + 0.5) * scale - 0.5 for pixel in (low, high - 1))  # among the cells' centres
    start = first.astype(int).clip(0, cells - 1)
    by_column = np.ascontiguousarray(prototypes.transpose(1, 0, 2))
    places = np.hstack([low, high - low, start, last.astype(int) + 2]).tolist()
    return [
        Mask(box, by_column[x0:x1, y0:y1] @ blend, np.array([[scale[1], 0, y], [0, scale[0], x]]))
        for blend, (*box, x0, y0, x1, y1), (x, y) in zip(coefficients, places, (first - start).tolist(), strict=True)
    ]
