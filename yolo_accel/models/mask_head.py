"""The anchor-free head with masks (Bolya et al., 2019): a cell's mask is its own blend of the image's prototypes."""

from collections import OrderedDict
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from yolo_accel.models.blocks import Conv
from yolo_accel.models.heads import AnchorFreeHead, Cells, per_cell, tower


class MaskedCells(NamedTuple):
    cells: Cells
    coefficients: Tensor  # [B, A, masks]
    prototypes: Tensor  # [B, H, W, masks], at twice the resolution of the head's first map


class MaskHead(AnchorFreeHead):
    def __init__(
        self, inputs: list[int], strides: list[int], classes: int, masks: int, mask_width: int | None = None, **box: Any
    ) -> None:
        super().__init__(inputs, strides, classes, **box)
        # Half the map's channels: at four times its cells, each convolution then costs as much as one on the map.
        width = mask_width or max(masks, inputs[0] // 2)
        self.options |= {"masks": masks, "mask_width": width}
        self.prototype_stride = strides[0] / 2
        tower_width = max(inputs[0] // 4, masks)
        self.coefficients = nn.ModuleList(tower(channels, tower_width, torch.zeros(masks)) for channels in inputs)
        self.prototypes = nn.Sequential(
            OrderedDict(
                cv1=Conv(inputs[0], width, 3),
                upsample=nn.Upsample(scale_factor=2),
                cv2=Conv(width, width, 3),
                cv3=Conv(width, masks),
            )
        )

    def forward(self, maps: list[Tensor]) -> MaskedCells:  # type: ignore[override]
        prototypes = self.prototypes(maps[0]).permute(0, 2, 3, 1).float()
        return MaskedCells(super().forward(maps), per_cell(self.coefficients, maps), prototypes)

    def decode(self, output: MaskedCells) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        return super().decode(output.cells)
