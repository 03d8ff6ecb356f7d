"""Task-aligned assignment (Feng et al., 2021): an object trains the cells that already predict it best.

It works on a flat list of objects, so its cost follows their number and not that of the most crowded image.
No shape depends on a tensor's values, so it never waits for the device.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from yolo_accel.losses.overlap import iou
from yolo_accel.objects import Objects

CELLS_PER_OBJECT = 10
SCORE_POWER = 0.5
OVERLAP_POWER = 6
SMALLEST_REACH = 5.0  # pixels from an object's centre, so that one smaller than a cell still has candidates
PAIRS_AT_ONCE = 2**24


class Assignment(NamedTuple):
    cells: Tensor  # [T, K], index among the cells of the object's image
    weights: Tensor  # [T, K], the cell's target score; 0 where it is not the object's after all


@torch.no_grad()
def assign(boxes_xyxy: Tensor, class_logits: Tensor, centres: Tensor, objects: Objects) -> Assignment:
    """Predictions are [B, A, 4] and [B, A, classes]; `centres` is [A, 2]."""
    images, cell_count = boxes_xyxy.shape[:2]
    corners = boxes_xyxy.transpose(1, 2).contiguous()  # [B, 4, A], so that each coordinate is one dense row
    pairs = PAIRS_AT_ONCE // (1 if corners.is_cuda else 16)  # large chunks save a GPU launches, and a CPU nothing
    chunks = zip(*(column.split(max(1, pairs // cell_count)) for column in objects), strict=True)
    best = [_best_cells(corners, class_logits, centres, Objects(*chunk)) for chunk in chunks]
    cells, alignment, overlap = (torch.cat(parts) for parts in zip(*best, strict=True))

    # A cell that several objects chose goes to the one that it overlaps most, and on a tie to the last.
    place = objects.image[:, None] * cell_count + cells
    wins = _is_largest_in_place(overlap, place, images * cell_count) & (overlap > 0)
    row = torch.arange(1, len(cells) + 1, device=cells.device)[:, None]
    wins &= _is_largest_in_place(row * wins, place, images * cell_count)

    # Scaled so that an object's best cell aims at the best overlap that any of its cells reached.
    alignment, overlap = alignment * wins, overlap * wins
    weights = alignment / alignment.amax(1, keepdim=True).clamp(min=1e-30) * overlap.amax(1, keepdim=True)
    return Assignment(cells, weights)


def _best_cells(corners: Tensor, class_logits: Tensor, centres: Tensor, objects: Objects) -> tuple[Tensor, ...]:
    low, high = objects.boxes_xyxy[:, :2], objects.boxes_xyxy[:, 2:]
    middle, reach = (low + high) / 2, ((high - low) / 2).clamp(min=SMALLEST_REACH)
    x, y = centres.T.contiguous()
    inside = ((x - middle[:, :1]).abs() < reach[:, :1]) & ((y - middle[:, 1:]).abs() < reach[:, 1:])
    overlap = iou(corners[objects.image].transpose(1, 2), objects.boxes_xyxy[:, None]) * inside
    score = class_logits[objects.image, :, objects.classes].sigmoid()
    # The sixth root of score^0.5 * overlap^6 ranks cells alike, and is far cheaper over all pairs.
    root, cells = (score ** (SCORE_POWER / OVERLAP_POWER) * overlap).topk(min(CELLS_PER_OBJECT, len(x)))
    return cells, root**OVERLAP_POWER, overlap.gather(1, cells)


def _is_largest_in_place(values: Tensor, place: Tensor, places: int) -> Tensor:
    largest = values.new_zeros(places).scatter_reduce(0, place.flatten(), values.flatten(), "amax")
    return values == largest[place]
