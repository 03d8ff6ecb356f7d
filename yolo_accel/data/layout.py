"""Which four numbers a box is made of: stated by the user, known from the format, or inferred from the set."""

from typing import get_args

import numpy as np

from yolo_accel.data.draft import Draft, Reading
from yolo_accel.data.options import Layout, Units

LARGEST_FRACTION = 2.0  # a fraction may pass 1 where a box leaves its image
MARGIN = 0.02  # of the image's side: a box that leaves it by less is no evidence
FEW = 0.02  # of the boxes
_WORDS = {"xywh": "left, top and size", "xyxy": "two corners", "cxcywh": "centre and size"}


def corners(boxes: np.ndarray, layout: Layout) -> np.ndarray:
    first, second = boxes[:, :2], boxes[:, 2:]
    if layout == "cxcywh":
        return np.hstack([first - second / 2, first + second / 2])
    return np.hstack([first, first + second if layout == "xywh" else second])


def settle(
    reading: Reading, draft: Draft, boxes: np.ndarray, sizes: np.ndarray, areas: np.ndarray
) -> tuple[Layout, Units]:
    """Judge by all the set's boxes [n, 4], with their images' sizes [n, 2] and their stated areas (NaN if none)."""
    options = reading.options
    look_like_fractions = len(boxes) > 0 and np.abs(boxes).max() <= LARGEST_FRACTION
    units = options.box_units or draft.units or ("fractions" if look_like_fractions else "pixels")
    if units == "pixels" and look_like_fractions and not options.box_units:
        reading.findings.add_all("fractions", boxes, lambda box: str(box.tolist()))
    if options.box_layout or not len(boxes):
        return options.box_layout or draft.layout or "xywh", units

    fractions = boxes if units == "fractions" else boxes / np.tile(sizes, 2)
    misfits = {layout: _misfits(corners(fractions, layout)) for layout in get_args(Layout)}
    if draft.layout:
        better = [f"{_WORDS[layout]} ({layout})" for layout, count in misfits.items() if count == 0]
        if better and misfits[draft.layout] >= max(3, FEW * len(boxes)):
            reading.findings.add(
                "layout",
                f"{misfits[draft.layout]:,} of {len(boxes):,} boxes do not fit their image as {_WORDS[draft.layout]}, "
                f"and all do as {' or as '.join(better)}",
            )
        return draft.layout, units

    possible = [layout for layout, count in misfits.items() if count <= FEW * len(boxes)]
    if units == "pixels" and len(possible) > 1:  # centres are a habit of YOLO's, which measures in fractions
        possible = [layout for layout in possible if layout != "cxcywh"]
    possible = [layout for layout in possible if _explains(corners(fractions, layout), sizes, areas)] or possible
    if len(possible) == 1:
        reading.notes.append(f"Boxes are read as {_WORDS[possible[0]]} ({possible[0]}), in {units}: nothing else fits.")
        return possible[0], units
    verdict = f"they fit their images as {' and as '.join(possible)}" if possible else "no layout fits their images"
    reading.findings.add("layout", f"{verdict}; the first is {boxes[0].tolist()}")
    return (possible[0] if possible else "xywh"), units


def _misfits(fractions: np.ndarray) -> int:
    outside = (fractions < -MARGIN) | (fractions > 1 + MARGIN)
    return int((outside.any(axis=1) | (fractions[:, 2:] < fractions[:, :2]).any(axis=1)).sum())


def _explains(fractions: np.ndarray, sizes: np.ndarray, areas: np.ndarray) -> bool:
    """Whether the stated areas are these boxes', in pixels or as fractions."""
    shares = (fractions[:, 2:] - fractions[:, :2]).prod(axis=1)
    agree = np.isclose(shares * sizes.prod(axis=1), areas, rtol=0.02) | np.isclose(shares, areas, rtol=0.02)
    return bool(agree.mean() > 0.9)
