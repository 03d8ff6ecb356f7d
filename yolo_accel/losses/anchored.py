"""The anchor head's loss: CIoU, class and objectness terms over the anchors that resemble each object.

No shape depends on a tensor's values: every object meets every anchor of three cells, and a mask says which count.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from yolo_accel.losses.cross_entropy import CrossEntropy
from yolo_accel.losses.gather import take
from yolo_accel.losses.overlap import complete_iou
from yolo_accel.models.anchor_head import BOX, CLASSES, OBJECTNESS, AnchorHead, Level
from yolo_accel.objects import Objects

# The usual gains (0.05, 0.5 and 1) were tuned for means over each level, times a batch of 64. For sums divided by
# the number of matches, these factors give about the same balance and size on COCO's mosaics.
SCALES = (200.0, 2.5, 2.0)


@dataclass(frozen=True)
class AnchorLoss:
    """Gives sums, not means: the caller divides by the normaliser of the whole batch, over all ranks."""

    head: AnchorHead
    gains: tuple[float, float, float]
    anchor_ratio: float
    class_loss: CrossEntropy
    object_loss: CrossEntropy
    names = ("box", "class", "objectness")

    def __call__(self, output: list[Level], objects: Objects) -> tuple[Tensor, Tensor]:
        """The summed terms [3], and these images' share of the normaliser: their number of matches."""
        suits = self._suitable(torch.cat([level.anchors for level in output]), objects).split(self.head.counts, 1)
        sums = [self._level(index, level, objects, suits[index]) for index, level in enumerate(output)]
        *terms, matches = torch.stack(sums).sum(0)
        weighted = [scale * gain * term for scale, gain, term in zip(SCALES, self.gains, terms, strict=True)]
        return torch.stack(weighted), matches.detach()

    def _suitable(self, anchors: Tensor, objects: Objects) -> Tensor:
        """[T, anchors]. An object that resembles no anchor still gets the nearest."""
        ratios = (objects.boxes_xyxy[:, None, 2:] - objects.boxes_xyxy[:, None, :2]) / anchors
        mismatch = torch.maximum(ratios, 1 / ratios).amax(2)
        return ((mismatch < self.anchor_ratio) | (mismatch == mismatch.amin(1, keepdim=True))) & objects.real[:, None]

    def _level(self, index: int, level: Level, objects: Objects, suits: Tensor) -> Tensor:
        _, rows, columns, count, _ = level.logits.shape
        stride = self.head.strides[index]
        x, y, reaches = _near_cells(objects.boxes_xyxy / stride, rows, columns, self.head.spreads[index])
        matched = (reaches[..., None] & suits[:, None]).float()  # [T, cells, anchors], as are the terms
        cell = (objects.image[:, None] * rows + y) * columns + x
        logits = take(level.logits.flatten(0, 2), cell)

        centres = (torch.stack([x, y], -1)[:, :, None] + 0.5) * stride
        boxes = self.head.boxes_xyxy(index, logits[..., BOX], centres, level.anchors)
        overlap = complete_iou(boxes, objects.boxes_xyxy[:, None, None])

        class_logits = logits[..., CLASSES].flatten(1, 2)
        classification = self.class_loss.at_zero(class_logits).sum(-1)
        classification = classification + self.class_loss.class_slope(class_logits, objects.classes)

        # Objectness aims at the overlap reached; where objects share an anchor, at the best.
        objectness = level.logits[..., OBJECTNESS].flatten()
        slot = cell[..., None] * count + torch.arange(count, device=cell.device)
        reached = (overlap.detach() * matched).flatten()
        targets = torch.zeros_like(objectness).scatter_reduce(0, slot.flatten(), reached, "amax")
        presence = self.object_loss.at_zero(objectness) + targets * self.object_loss.slope(objectness)

        terms = (matched * (1 - overlap), matched.flatten(1) * classification, presence, matched)
        return torch.stack([term.sum() for term in terms])


def _near_cells(boxes_xyxy: Tensor, rows: int, columns: int, spread: float) -> tuple[Tensor, Tensor, Tensor]:
    """For boxes measured in cells: x, y and whether it can reach the centre, each [T, 3].

    The cells are the centre's own, the nearer one beside it, and the nearer one above or below.
    """

    def along(centre: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
        own = centre.floor().clamp(0, size - 1)
        other = torch.where(centre - own < 0.5, own - 1, own + 1)
        reaches = ((centre - other - 0.5).abs() < spread / 2) & (other >= 0) & (other < size)
        return own.long(), other.clamp(0, size - 1).long(), reaches

    centres = (boxes_xyxy[:, :2] + boxes_xyxy[:, 2:]) / 2
    (x, other_x, reaches_x), (y, other_y, reaches_y) = along(centres[:, 0], columns), along(centres[:, 1], rows)
    reaches = torch.stack([torch.ones_like(reaches_x), reaches_x, reaches_y], 1)
    return torch.stack([x, other_x, x], 1), torch.stack([y, y, other_y], 1), reaches
