"""Non-maximum suppression. It is OpenCV's: importing torchvision takes as long as predicting on 100 images."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from yolo_accel.errors import UserError

MOST_CANDIDATES = 4096  # for each image: an untrained model's cost stays bounded
_CANDIDATES_AT_ONCE = 384


@dataclass(frozen=True)
class Selection:
    """Which detections are kept. The defaults are for scoring."""

    conf: float = 0.001  # a score must be above it
    iou: float = 0.7  # a box that overlaps a better one by more is dropped
    max_detections: int = 300
    agnostic: bool = False  # whether the better box may be of another class
    classes: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        for name, value in (("conf", self.conf), ("iou", self.iou)):
            if not 0 <= value <= 1:
                raise UserError(f"{name} is {value:g}, but it must be from 0 to 1.")
        if self.max_detections < 1:
            raise UserError(f"max_detections is {self.max_detections}, but it must be at least 1.")

    @property
    def most_candidates(self) -> int:
        return max(MOST_CANDIDATES, 12 * self.max_detections)


FOR_SCORING = Selection()


def suppress_overlaps(boxes_xyxy: Tensor, scores: Tensor, selection: Selection = FOR_SCORING) -> list[np.ndarray]:
    """For each image, rows of corners, score, class and cell, best first. A box may be kept for several classes."""
    if selection.classes is not None:
        wanted = scores.new_zeros(scores.shape[-1])
        wanted[list(selection.classes)] = 1
        scores = scores * wanted
    return [_survivors(_candidates(*image, selection), selection) for image in zip(boxes_xyxy, scores, strict=True)]


def _candidates(boxes_xyxy: Tensor, scores: Tensor, selection: Selection) -> np.ndarray:
    likely = (scores.amax(1) > selection.conf).nonzero()[:, 0]
    rows, classes = (scores[likely] > selection.conf).nonzero().unbind(1)
    cells = likely[rows]
    if len(cells) > selection.most_candidates:
        best = scores[cells, classes].topk(selection.most_candidates, sorted=False).indices.sort().values
        cells, classes = cells[best], classes[best]
    columns = boxes_xyxy[cells].nan_to_num(0, 0, 0), scores[cells, classes], classes, cells
    found = torch.column_stack(columns).cpu().numpy()
    return found[np.argsort(-found[:, 4], kind="stable")]


def _survivors(candidates: np.ndarray, selection: Selection) -> np.ndarray:
    """A box's fate depends only on better ones, so the worst are never looked at once enough have been kept."""
    corners = candidates[:, :4].astype(float)
    boxes_xywh = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    if len(candidates) and not selection.agnostic:
        boxes_xywh[:, 0] += candidates[:, 5] * (np.ptp(corners) + 1)  # each class in a place of its own
    kept = np.zeros(0, int)
    for start in range(0, len(candidates), _CANDIDATES_AT_ONCE):
        rivals = np.concatenate([kept, np.arange(start, min(start + _CANDIDATES_AT_ONCE, len(candidates)))])
        winners = cv2.dnn.NMSBoxes(boxes_xywh[rivals].tolist(), candidates[rivals, 4].tolist(), 0, selection.iou)
        kept = rivals[np.asarray(winners, int)]
        if len(kept) >= selection.max_detections:
            break
    return candidates[kept[: selection.max_detections]]
