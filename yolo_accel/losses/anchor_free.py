"""The anchor-free head's loss: class, CIoU and distribution terms over task-aligned cells."""

from dataclasses import dataclass

import torch
from torch import Tensor

from yolo_accel.losses.assigner import Assignment, assign
from yolo_accel.losses.cross_entropy import CrossEntropy
from yolo_accel.losses.gather import take
from yolo_accel.losses.overlap import complete_iou
from yolo_accel.models.heads import BINS, Cells, boxes_xyxy
from yolo_accel.objects import Objects


@dataclass(frozen=True)
class AnchorFreeLoss:
    """Gives sums, not means: the caller divides by the normaliser of the whole batch, over all ranks."""

    gains: tuple[float, float, float]
    class_loss: CrossEntropy
    names = ("box", "class", "distribution")

    def __call__(self, output: Cells, objects: Objects) -> tuple[Tensor, Tensor]:
        """The summed terms [3], and these images' share of the normaliser."""
        terms, assignment = self.assigned(output, objects)
        return terms, assignment.weights.sum()

    def assigned(self, output: Cells, objects: Objects) -> tuple[Tensor, Assignment]:
        with torch.no_grad():
            predicted = boxes_xyxy(output.side_logits, output.centres, output.strides)
        cells, weights = assignment = assign(predicted, output.class_logits, output.centres, objects)
        place = objects.image[:, None] * len(output.centres) + cells
        centres, strides, truth = output.centres[cells], output.strides[cells], objects.boxes_xyxy[:, None]
        side_logits = take(output.side_logits.flatten(0, 1), place)

        box = 1 - complete_iou(boxes_xyxy(side_logits, centres, strides), truth)

        slope = self.class_loss.class_slope(take(output.class_logits.flatten(0, 1), place), objects.classes)
        classification = self.class_loss.at_zero(output.class_logits).sum() + (weights * slope).sum()

        # A distance between two bins is shared between them.
        sides = torch.cat([centres - truth[..., :2], truth[..., 2:] - centres], -1) / strides
        bins = torch.arange(BINS, device=sides.device)
        shares = (1 - (sides.clamp(0, BINS - 1.01)[..., None] - bins).abs()).clamp(min=0)
        distribution = -(shares * side_logits.log_softmax(-1)).sum(-1).mean(-1)

        terms = ((weights * box).sum(), classification, (weights * distribution).sum())
        return torch.stack([gain * term for gain, term in zip(self.gains, terms, strict=True)]), assignment
