"""The labels of a batch, as augmentation hands them to a loss."""

from typing import NamedTuple

import torch
from torch import Tensor


class Objects(NamedTuple):
    """One row an object, whatever its image. Rows with an empty box are padding, which keeps the shapes few."""

    image: Tensor  # [T], index in the batch
    classes: Tensor  # [T]
    boxes_xyxy: Tensor  # [T, 4], pixels

    @property
    def real(self) -> Tensor:
        return self.boxes_xyxy[:, 2] > self.boxes_xyxy[:, 0]


class MaskedObjects(NamedTuple):
    """The columns of `Objects`, and each object's mask at the points of `grid_over` its window."""

    image: Tensor
    classes: Tensor
    boxes_xyxy: Tensor
    windows_xyxy: Tensor  # [T, 4], pixels: the box and a little around it
    masks: Tensor  # [T, G, G], from 0 to 1


def grid_over(windows_xyxy: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The centres of each window's side x side cells: x [T, 1, side] and y [T, side, 1]."""
    low, high = windows_xyxy[..., None].chunk(2, 1)
    x, y = (low + (high - low) * ((torch.arange(side, device=low.device) + 0.5) / side)).unbind(1)
    return x[:, None], y[..., None]
