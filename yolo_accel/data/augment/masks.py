"""Where a view puts the masks: batched tensor operations, the same on every device.

Each object has a stamp of its own (see `data/masks.py`), so overlaps and holes need no care. A stamp is read through
the very matrix that moves the pixels.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from yolo_accel.data.augment.boxes import BEFORE_ORIGIN, SMALLEST_SIDE, SMALLEST_VISIBLE_SHARE
from yolo_accel.objects import grid_over

TARGET_SIDE = 24
PROBE_SIDE = 64  # of the grid that finds a mask's extent
POINTS_AT_ONCE = 2**22


class Placed(NamedTuple):
    """One row an object."""

    image: Tensor  # [T]
    boxes_xyxy: Tensor  # [T, 4]: what is in view of the box, in output pixels
    stamps: Tensor  # uint8 [T, S, S]
    to_stamp: Tensor  # [T, 3, 3]: from output pixels to the stamp, which reaches from -1 to 1


def to_stamps(fractions_xyxy: np.ndarray, tile: np.ndarray, tile_sizes: np.ndarray, to_plane: np.ndarray) -> np.ndarray:
    """`Placed.to_stamp`. Each argument has a row an object."""
    low, high = ((corner - BEFORE_ORIGIN[tile]) * tile_sizes for corner in np.split(fractions_xyxy, 2, axis=1))
    from_plane, size = np.tile(np.eye(3), (len(tile), 1, 1)), (high - low).clip(min=1e-3)
    from_plane[:, [0, 1], [0, 1]], from_plane[:, :2, 2] = 2 / size, -(low + high) / size
    return (from_plane @ to_plane).astype(np.float32)


def paint(objects: Placed, images: int, side: int) -> Tensor:
    """bool [images, side, side]: the pixels that the objects cover."""
    cover = objects.stamps.new_zeros(images, side, side)
    for chunk in map(Placed._make, _chunks(objects, side)):
        whole = F.pad(chunk.boxes_xyxy.new_full((len(chunk.image), 2), side), (2, 0))
        cover.index_add_(0, chunk.image, (_read(chunk, *grid_over(whole, side))[0] > 0.5).byte())
    return cover.bool()


def visible(objects: Placed, margins: Tensor, side: int, cover: Tensor | None, beneath: Tensor) -> list[Tensor]:
    """The boxes, windows and masks of `MaskedObjects`. An object of which too little shows gets an empty box.

    `cover` hides the objects that are `beneath` [T]. A window is its box grown by `margins` [T, 4], in shares of it.
    """
    chunks = _chunks((*objects, margins, beneath), PROBE_SIDE)
    found = [_visible(Placed(*columns), margins, side, cover, beneath) for *columns, margins, beneath in chunks]
    return [torch.cat(parts) for parts in zip(*found, strict=True)]


def _visible(objects: Placed, margins: Tensor, side: int, cover: Tensor | None, beneath: Tensor) -> list[Tensor]:
    def showing(windows_xyxy: Tensor, points: int) -> tuple[Tensor, Tensor]:
        x, y = grid_over(windows_xyxy, points)
        values, depth = _read(objects, x, y)
        if cover is not None:
            hidden = cover[objects.image[:, None, None], y.long().clamp_(max=side - 1), x.long().clamp_(max=side - 1)]
            values.masked_fill_(hidden & beneath[:, None, None], 0)
        return values, depth

    low, high = objects.boxes_xyxy.chunk(2, 1)
    probe, depth = showing(objects.boxes_xyxy, PROBE_SIDE)
    profiles = torch.stack([probe.amax(1), probe.amax(2)], 1)
    is_hit = (profiles > profiles.amax(-1, keepdim=True) / 2).byte()  # half its own most: a wire fills no cell
    cell = (high - low) / PROBE_SIDE
    low, high = low + cell * is_hit.argmax(-1), high - cell * is_hit.flip(-1).argmax(-1)

    # Both areas are measured on the stamp, whose own is 4. A projection scales areas by its determinant over depth³.
    first, second, third = objects.to_stamp.unbind(1)
    determinant = (torch.linalg.cross(first, second) * third).sum(1)
    shown = ((probe / depth**3).sum((1, 2)) * determinant).abs() * cell.prod(1)
    whole = 4 * objects.stamps.float().mean((1, 2)) / 255
    keep = (shown > SMALLEST_VISIBLE_SHARE * whole) & (high - low >= SMALLEST_SIDE).all(1)

    boxes = torch.cat([low, high], 1) * keep[:, None]
    windows = (boxes + margins * torch.cat([low - high, high - low], 1) * keep[:, None]).clamp_(0, side)
    return [boxes, windows, showing(windows, TARGET_SIDE)[0] * keep[:, None, None]]


def _read(objects: Placed, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Coverage from 0 to 1 at each object's own grid of points, and their depth under a tilt."""
    matrix = objects.to_stamp[..., None, None]
    moved = matrix[:, :, 0] * x[:, None] + (matrix[:, :, 1] * y[:, None] + matrix[:, :, 2])
    grid = (moved[:, :2] / moved[:, 2:].clamp(min=1e-6)).permute(0, 2, 3, 1)
    return F.grid_sample(objects.stamps[:, None].float(), grid, align_corners=False)[:, 0].div_(255), moved[:, 2]


def _chunks(columns: tuple[Tensor, ...], side: int) -> Iterator[tuple[Tensor, ...]]:
    return zip(*(column.split(max(1, POINTS_AT_ONCE // side**2)) for column in columns), strict=True)
