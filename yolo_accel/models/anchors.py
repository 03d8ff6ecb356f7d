"""Checks a head's anchors against the data's boxes, and fits new ones. Sizes are [n, 2], in pixels."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from yolo_accel.models.anchor_head import Anchors

ENOUGH_COVERED = 0.98
SMALLEST_SIDE = 2.0  # an object below this many pixels is noise, and would drag an anchor to it
MOST_BOXES = 100_000
ROUNDS = 30


def checked_anchors(anchors: Anchors, strides: list[int], box_sizes: ArrayLike, ratio: float) -> tuple[Anchors, str]:
    """These anchors, or better ones if they cover too few boxes within `ratio`; and a line that says which."""
    sizes = np.asarray(box_sizes, dtype=np.float64).reshape(-1, 2)
    sizes = sizes[(sizes.max(1) >= SMALLEST_SIDE) & (sizes.min(1) > 0)]
    if not len(sizes):
        return anchors, f"The anchors are kept unchecked: no box is {SMALLEST_SIDE:.0f} pixels long at this size."
    # In order of area, so that the result does not depend on the order of the data.
    sizes = sizes[np.lexsort((sizes[:, 0], sizes.prod(1)))][:: -(-len(sizes) // MOST_BOXES)]
    current = np.concatenate(anchors)
    before = _covered(current, sizes, ratio)
    account = f"The anchors cover {before:.1%} of the boxes"
    if before >= ENOUGH_COVERED:
        return anchors, f"{account}."
    fitted = _k_means(sizes, len(current))
    after = _covered(fitted, sizes, ratio)
    if after <= before:
        return anchors, f"{account}, and refitted ones would cover no more."
    rising = iter(fitted[np.argsort(fitted.prod(1), kind="stable")].tolist())
    by_level = {level: [next(rising) for _ in anchors[level]] for level in np.argsort(strides, kind="stable")}
    return [by_level[level] for level in sorted(by_level)], f"{account}, so they are refitted and cover {after:.1%}."


def _covered(anchors: NDArray, sizes: NDArray, ratio: float) -> float:
    worst_side = np.abs(np.log(sizes)[:, None] - np.log(anchors)).max(2)
    return float((worst_side.min(1) < np.log(ratio)).mean())


def _k_means(sizes: NDArray, count: int) -> NDArray:
    """Over logarithms, since it is ratios that matter. It starts from evenly spaced boxes, so it draws nothing."""
    points = np.log(sizes)
    means = points[((np.arange(count) + 0.5) * len(points) / count).astype(int)]
    for _ in range(ROUNDS):
        nearest = (np.square(means).sum(1) - 2 * points @ means.T).argmin(1)
        for index in np.unique(nearest):
            means[index] = points[nearest == index].mean(0)
    return np.exp(means).round(2).clip(min=0.01)
