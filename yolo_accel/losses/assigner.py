"""Task-aligned assignment (Feng et al., 2021): an object trains the cells that already predict it best.

It works on a flat list of objects, so its cost follows their number and not that of the most crowded image.
On a GPU no shape depends on a tensor's values, so it never waits for the device.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from yolo_accel.losses.gather import take
from yolo_accel.losses.overlap import iou
from yolo_accel.objects import Objects

CELLS_PER_OBJECT = 10
SCORE_POWER = 0.5
OVERLAP_POWER = 6
SMALLEST_REACH = 5.0  # pixels from an object's centre, so that one smaller than a cell still has candidates
PAIRS_AT_ONCE = 2**24
OBJECTS_IN_A_BAND = 256


class Assignment(NamedTuple):
    cells: Tensor  # [T, K], index among the cells of the object's image
    weights: Tensor  # [T, K], the cell's target score; 0 where it is not the object's after all


@torch.no_grad()
def assign(boxes_xyxy: Tensor, class_logits: Tensor, centres: Tensor, objects: Objects) -> Assignment:
    """Predictions are [B, A, 4] and [B, A, classes]; `centres` is [A, 2]."""
    images, cell_count = boxes_xyxy.shape[:2]
    corners = boxes_xyxy.transpose(1, 2).contiguous()  # [B, 4, A], so that each coordinate is one dense row
    shape = len(objects.image), min(CELLS_PER_OBJECT, cell_count)
    cells, alignment, overlap = objects.image.new_empty(shape), corners.new_empty(shape), corners.new_empty(shape)
    for rows, spans in _groups(objects.boxes_xyxy, centres):
        group = Objects(*(column[rows] for column in objects))
        cells[rows], alignment[rows], overlap[rows] = _best_cells(corners, class_logits, centres, group, spans)

    # A cell that several objects chose goes to the one that it overlaps most, and on a tie to the last.
    place = objects.image[:, None] * cell_count + cells
    wins = _is_largest_in_place(overlap, place, images * cell_count) & (overlap > 0)
    row = torch.arange(1, len(cells) + 1, device=cells.device)[:, None]
    wins &= _is_largest_in_place(row * wins, place, images * cell_count)

    # Scaled so that an object's best cell aims at the best overlap that any of its cells reached.
    alignment, overlap = alignment * wins, overlap * wins
    weights = alignment / alignment.amax(1, keepdim=True).clamp(min=1e-30) * overlap.amax(1, keepdim=True)
    return Assignment(cells, weights)


def _groups(boxes_xyxy: Tensor, centres: Tensor) -> Iterator[tuple[Tensor | slice, list[slice]]]:
    """Rows of objects, each time with spans of cells that hold all that those objects may choose."""
    if not centres.is_cpu or len(boxes_xyxy) <= OBJECTS_IN_A_BAND:
        size = max(1, PAIRS_AT_ONCE // len(centres))
        yield from ((slice(start, start + size), [slice(None)]) for start in range(0, len(boxes_xyxy), size))
        return
    # A CPU pays for each pair. Objects of like height, taken from the top down, lie in a narrow band of cells.
    middle, reach = (both[:, 1] for both in _middle_and_reach(boxes_xyxy))
    for rows in (reach.log2().floor() * centres.max() + middle).argsort(stable=True).split(OBJECTS_IN_A_BAND):
        is_in_band = (centres[:, 1] >= (middle - reach)[rows].min()) & (centres[:, 1] <= (middle + reach)[rows].max())
        is_in_band[:CELLS_PER_OBJECT] = True  # never too few to choose from
        edges = F.pad(is_in_band, (1, 1)).diff().nonzero().view(-1, 2)
        yield rows, [slice(*pair) for pair in edges.tolist()]


def _best_cells(
    corners: Tensor, class_logits: Tensor, centres: Tensor, objects: Objects, spans: list[slice]
) -> tuple[Tensor, Tensor, Tensor]:
    cells = torch.cat([torch.arange(len(centres), device=centres.device)[span] for span in spans])
    middle, reach = _middle_and_reach(objects.boxes_xyxy)
    x, y = take(centres, cells).T.contiguous()
    inside = ((x - middle[:, :1]).abs() < reach[:, :1]) & ((y - middle[:, 1:]).abs() < reach[:, 1:])
    predicted = take(torch.cat([corners[..., span] for span in spans], -1), objects.image)
    overlap = iou(predicted.transpose(1, 2), objects.boxes_xyxy[:, None]) * inside
    score = torch.cat([class_logits[objects.image, span, objects.classes] for span in spans], 1).sigmoid()
    # The sixth root of score^0.5 * overlap^6 ranks cells alike, and is far cheaper over all pairs.
    root, best = (score ** (SCORE_POWER / OVERLAP_POWER) * overlap).topk(min(CELLS_PER_OBJECT, len(cells)))
    return cells[best], root**OVERLAP_POWER, overlap.gather(1, best)


def _middle_and_reach(boxes_xyxy: Tensor) -> tuple[Tensor, Tensor]:
    low, high = boxes_xyxy[:, :2], boxes_xyxy[:, 2:]
    return (low + high) / 2, ((high - low) / 2).clamp(min=SMALLEST_REACH)


def _is_largest_in_place(values: Tensor, place: Tensor, places: int) -> Tensor:
    largest = values.new_zeros(places).scatter_reduce(0, place.flatten(), values.flatten(), "amax")
    return values == largest[place]
