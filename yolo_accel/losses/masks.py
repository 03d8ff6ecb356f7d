"""The mask head's loss: the anchor-free terms, and cross-entropy at a grid of points over each object.

Every object costs the same, whatever its size or the image's.
"""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from yolo_accel.losses.anchor_free import AnchorFreeLoss
from yolo_accel.losses.gather import take
from yolo_accel.models.mask_head import MaskedCells
from yolo_accel.objects import MaskedObjects, Objects, grid_over

MASKS_AT_ONCE = 512


@dataclass(frozen=True)
class MaskLoss:
    boxes: AnchorFreeLoss
    gain: float
    prototype_stride: float
    names = (*AnchorFreeLoss.names, "mask")

    def __call__(self, output: MaskedCells, objects: MaskedObjects) -> tuple[Tensor, Tensor]:
        """The summed terms [4], and these images' share of the normaliser."""
        terms, (cells, weights) = self.boxes.assigned(output.cells, Objects(*objects[:3]))
        place = objects.image[:, None] * output.coefficients.shape[1] + cells
        columns = (objects.image, objects.windows_xyxy, objects.masks, place, weights)
        chunks = list(zip(*(column.split(MASKS_AT_ONCE) for column in columns), strict=True))
        # Of several chunks none is kept for the backward pass, which computes each again in turn.
        recomputed = partial(checkpoint, self._summed, use_reentrant=False, preserve_rng_state=False)
        summed = recomputed if len(chunks) > 1 else self._summed
        total = torch.stack([summed(output.prototypes, output.coefficients, *chunk) for chunk in chunks]).sum()
        return torch.cat([terms, self.gain * total[None]]), weights.sum()

    def _summed(self, prototypes: Tensor, coefficients: Tensor, *chunk: Tensor) -> Tensor:
        image, windows_xyxy, masks, place, weights = chunk
        height, width = prototypes.shape[1:3]
        # Bilinear sampling by hand, since the backward pass of `grid_sample` is not repeatable on a GPU.
        x, y = grid_over(windows_xyxy / self.prototype_stride, masks.shape[-1])
        (columns, across), (rows, down) = _neighbours(x, width), _neighbours(y, height)
        corners = (image.view(-1, 1, 1, 1, 1) * height + rows[:, :, None]) * width + columns[:, None]  # [T, 2, 2, G, G]
        shares = down[:, :, None] * across[:, None]
        features = (take(prototypes.flatten(0, 2), corners) * shares[..., None]).flatten(1, 2).sum(1).flatten(1, 2)
        logits = features @ take(coefficients.flatten(0, 1), place).mT  # [T, G * G, K]
        return (weights * (F.softplus(logits) - logits * masks.flatten(1)[..., None]).mean(1)).sum()


def _neighbours(positions: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """Along a new second axis: the two cells whose centres each position lies between, and their shares of it."""
    positions = (positions - 0.5).clamp(0, cells - 1)
    first, past = positions.long(), positions.frac()
    return torch.stack([first, (first + 1).clamp(max=cells - 1)], 1), torch.stack([1 - past, past], 1)
