"""The anchor-free head: from each cell, class scores and a distribution over the distance to each side."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from yolo_accel.models.blocks import Conv

BINS = 16


class Cells(NamedTuple):
    """The head's output for the A cells of all levels."""

    side_logits: Tensor  # [B, A, 4, BINS]: left, top, right and bottom, in strides
    class_logits: Tensor  # [B, A, classes]
    centres: Tensor  # [A, 2], pixels
    strides: Tensor  # [A, 1], pixels


def boxes_xyxy(side_logits: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
    """Each distribution's mean, as a box in pixels."""
    bins = torch.arange(BINS, device=side_logits.device, dtype=side_logits.dtype)
    sides = (side_logits.softmax(-1) * bins).sum(-1) * strides
    return torch.cat([centres - sides[..., :2], centres + sides[..., 2:]], -1)


class AnchorFreeHead(nn.Module):
    def __init__(
        self, inputs: list[int], strides: list[int], classes: int, box_groups: int = 1, class_width: int | None = None
    ) -> None:
        super().__init__()
        self.strides = strides
        box_width = max(-(-(inputs[0] // 4) // box_groups) * box_groups, 4 * BINS)
        class_width = class_width or max(inputs[0], min(classes, 100))
        self.options: dict[str, Any] = {"box_groups": box_groups, "class_width": class_width}
        # Small first boxes and rare objects: the first steps then go to learning, not to undoing the start.
        side_bias = -0.5 * torch.arange(BINS).repeat(4)
        class_bias = torch.full((classes,), -5.5)
        self.boxes = nn.ModuleList(tower(width, box_width, side_bias, box_groups) for width in inputs)
        self.classes = nn.ModuleList(tower(width, class_width, class_bias) for width in inputs)

    def forward(self, maps: list[Tensor]) -> Cells:
        grid = torch.cat([cell_grid(x, stride) for x, stride in zip(maps, self.strides, strict=True)])
        side_logits = per_cell(self.boxes, maps).unflatten(-1, (4, BINS))
        return Cells(side_logits, per_cell(self.classes, maps), grid[:, :2], grid[:, 2:])

    def decode(self, cells: Cells) -> tuple[Tensor, Tensor]:
        """Boxes [B, A, 4] (xyxy, pixels) and scores [B, A, classes]."""
        return boxes_xyxy(cells.side_logits, cells.centres, cells.strides), cells.class_logits.sigmoid()

    def class_rows(self, classes: list[int]) -> dict[str, list[int]]:
        """For each tensor whose size follows the class count, the rows that a model of just these classes keeps."""
        return {
            f"classes.{level}.2.{kind}": classes for level in range(len(self.strides)) for kind in ("weight", "bias")
        }


def tower(inputs: int, width: int, bias: Tensor, groups: int = 1) -> nn.Sequential:
    output = nn.Conv2d(width, len(bias), 1, groups=groups)
    output.bias = nn.Parameter(bias.clone())
    return nn.Sequential(Conv(inputs, width, 3), Conv(width, width, 3, groups=groups), output)


def per_cell(towers: nn.ModuleList, maps: list[Tensor]) -> Tensor:
    """[B, A, channels]: each tower's output on its own map."""
    levels = [level(x).permute(0, 2, 3, 1).flatten(1, 2) for level, x in zip(towers, maps, strict=True)]
    return torch.cat(levels, 1).float()


def cell_grid(features: Tensor, stride: int) -> Tensor:
    """[H * W, 3]: each cell's centre x and y, and its stride."""
    rows, columns = (torch.arange(n, device=features.device, dtype=torch.float32) for n in features.shape[2:])
    y, x = torch.meshgrid((rows + 0.5) * stride, (columns + 0.5) * stride, indexing="ij")
    return torch.stack([x, y, torch.full_like(x, stride)], -1).flatten(0, 1)
