"""Advice for data whose objects all but vanish at the run's image size. Otherwise it shows only as a poor AP."""

import numpy as np

TINY_SIDE = 4  # pixels: half a cell of the finest map that the built-in models read
WORTH_SAYING = 0.1


def on_tiny_objects(sizes: np.ndarray, imgsz: int) -> str | None:
    """`sizes` are the training boxes' widths and heights [n, 2], in pixels at `imgsz`."""
    tiny = (sizes.min(axis=1) < TINY_SIDE).sum()
    if tiny <= WORTH_SAYING * len(sizes):
        return None
    return (
        f"At {imgsz} px, {tiny / len(sizes):.0%} of the objects are under {TINY_SIDE} px wide or high,"
        " and few of those will be found. A larger --imgsz helps."
    )
