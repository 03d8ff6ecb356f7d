"""The anchor head of YOLOv3 and YOLOv5: for each anchor of each cell, a box, an objectness and class scores."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from yolo_accel.models.heads import cell_grid

BOX, OBJECTNESS, CLASSES = slice(0, 4), 4, slice(5, None)
Anchors = list[list[list[float]]]  # for each level and each of its anchors, a width and a height in pixels


class Level(NamedTuple):
    logits: Tensor  # [B, H, W, anchors, 5 + classes]
    anchors: Tensor  # [anchors, 2], pixels


class AnchorHead(nn.Module):
    """A box's centre may lie in a square around its cell's, whose side is the level's `spread`, in cells.

    Its size is its anchor's, times exp(t) if `exponential`, and times (2 sigmoid(t))^2 if not.
    `anchors` may be a count for each level. With `by_stride`, the levels' anchors may come in any order.
    """

    anchors: Tensor

    def __init__(
        self,
        inputs: list[int],
        strides: list[int],
        classes: int,
        anchors: Anchors | int,
        spreads: list[float] | None = None,
        exponential: bool = False,
        by_stride: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(anchors, int):
            anchors = [_plain_anchors(anchors, stride) for stride in strides]
        elif by_stride:
            rising = sorted(anchors, key=lambda level: sum(map(math.prod, level)))
            anchors = [rising[sorted(strides).index(stride)] for stride in strides]
        self.strides, self.exponential = strides, exponential
        self.spreads = spreads or [2.0] * len(strides)
        self.counts = [len(level) for level in anchors]
        self.options: dict[str, Any] = {"anchors": anchors, "spreads": self.spreads, "exponential": exponential}
        self.register_buffer("anchors", torch.tensor([size for level in anchors for size in level]).float(), False)
        # Rare objects and equally likely classes: the first steps then go to learning, not to undoing the start.
        bias = torch.tensor([0, 0, 0, 0, -5.5] + [-math.log(classes - 0.95)] * classes)
        self.width = len(bias)
        self.outputs = nn.ModuleList()
        for channels, count in zip(inputs, self.counts, strict=True):
            output = nn.Conv2d(channels, count * self.width, 1)
            output.bias = nn.Parameter(bias.repeat(count))
            self.outputs.append(output)

    def forward(self, maps: list[Tensor]) -> list[Level]:
        levels = []
        for output, x, anchors in zip(self.outputs, maps, self.anchors.split(self.counts), strict=True):
            cells = output(x).permute(0, 2, 3, 1)
            # Not `unflatten`, after which ONNX's tracer takes the map's size for a constant.
            levels.append(Level(cells.view(*cells.shape[:3], len(anchors), self.width).float(), anchors))
        return levels

    def boxes_xyxy(self, level: int, box_logits: Tensor, cell_centres: Tensor, anchors: Tensor) -> Tensor:
        """From logits [..., 4], and centres and anchors [..., 2] in pixels."""
        shift, growth = box_logits.chunk(2, -1)
        centres = cell_centres + (shift.sigmoid() - 0.5) * (self.spreads[level] * self.strides[level])
        half = (growth.clamp(max=10).exp() if self.exponential else (2 * growth.sigmoid()).square()) * anchors / 2
        return torch.cat([centres - half, centres + half], -1)

    def decode(self, levels: list[Level]) -> tuple[Tensor, Tensor]:
        """Boxes [B, A, 4] (xyxy, pixels) and scores [B, A, classes]."""
        boxes, scores = [], []
        for index, (logits, anchors) in enumerate(levels):
            centres = cell_grid(logits.permute(0, 3, 1, 2, 4)[..., 0], self.strides[index])[:, None, :2]
            cells = logits.flatten(1, 2)
            boxes.append(self.boxes_xyxy(index, cells[..., BOX], centres, anchors).flatten(1, 2))
            scores.append((cells[..., CLASSES].sigmoid() * cells[..., OBJECTNESS, None].sigmoid()).flatten(1, 2))
        return torch.cat(boxes, 1), torch.cat(scores, 1)

    def class_rows(self, classes: list[int]) -> dict[str, list[int]]:
        """For each tensor whose size follows the class count, the rows that a model of just these classes keeps."""
        rows = [*range(CLASSES.start), *(CLASSES.start + index for index in classes)]
        return {
            f"outputs.{level}.{kind}": [anchor * self.width + row for anchor in range(count) for row in rows]
            for level, count in enumerate(self.counts)
            for kind in ("weight", "bias")
        }


def _plain_anchors(count: int, stride: int) -> list[list[float]]:
    """Squares over the octave of sizes that suits a stride."""
    return [[round(3 * stride * 2 ** (index / count), 1)] * 2 for index in range(count)]
