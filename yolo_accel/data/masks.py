"""Masks as the schema holds them: whether a split has them, and their shapes for training and scoring."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
import pyarrow.compute as pc
from datasets import Dataset
from hotcoco import mask as rle

from yolo_accel.data.schema import flat, object_counts, object_field
from yolo_accel.errors import UserError

STAMP_SIDE = 96
IMAGES_NAMED = 5
_FINE = 2 * STAMP_SIDE
_REACH = 16  # sides of the canvas; drawing a polygon costs as much as its outline is long


def require_masks(splits: Mapping[str, Dataset]) -> None:
    """Crowds need none: they are never trained on, and their boxes stand in when scoring."""
    objects, bare, examples = 0, 0, []
    for name, split in splits.items():
        table = split.with_format("arrow")[:]
        masks, single = object_field(table, "masks").flatten(), ~flat(table, "iscrowd")
        parts = pc.list_value_length(masks.field("polygons")).fill_null(0).to_numpy()
        lacking = single & (parts == 0) & masks.field("rle").is_null().to_numpy(zero_copy_only=False)
        objects, bare = objects + single.sum(), bare + lacking.sum()
        images = np.unique(np.repeat(np.arange(len(table)), object_counts(table))[lacking])
        examples += [f"{table['file_name'][image]} ({name})" for image in images[:IMAGES_NAMED]]
    if bare and bare == objects:
        raise UserError(
            f"Segmentation needs masks, and the data's {objects:,} objects have only boxes.",
            "Give data with polygons or RLE masks, or train a detector with --task detect.",
        )
    if bare:
        raise UserError(
            f"Segmentation needs a mask for every object, and {bare:,} of {objects:,} have none,"
            f" such as in {', '.join(examples[:IMAGES_NAMED])}.",
            "Outline those objects or remove them, or train a detector with --task detect."
            " `yolo-accel check` lists masks that were dropped as malformed.",
        )


def as_rle(mask: dict[str, Any], box_xywh: list[float], width: int, height: int) -> dict[str, Any]:
    """COCO's run lengths, at the image's own size. An object with no mask fills its box."""
    if mask["rle"]:
        return {"size": [height, width], "counts": mask["rle"]}
    if mask["polygons"]:
        # Back to the decimals that the file stated: float32's error in them would move pixels on the outline.
        return _filled([np.round(part, 3) for part in mask["polygons"]], width, height)
    return rle.fr_bbox(box_xywh, height, width)


def stamp(mask: dict[str, Any], box_xywh: np.ndarray, width: int, height: int) -> np.ndarray:
    """The mask within its box, stretched to a square: uint8, how much of each cell the object covers."""
    corner, size = box_xywh[:2], box_xywh[2:]
    if mask["rle"]:
        x, y = (corner + (np.arange(_FINE)[:, None] + 0.5) / _FINE * size).astype(int).T
        fine = rle.decode(as_rle(mask, box_xywh.tolist(), width, height))[np.ix_(y, x)]
    else:
        parts = [(np.reshape(part, (-1, 2)) - corner) / size * _FINE for part in mask["polygons"]]
        fine = rle.decode(_filled(parts, _FINE, _FINE))
    return cv2.resize(fine.T * np.uint8(255), (STAMP_SIDE, STAMP_SIDE), interpolation=cv2.INTER_AREA).T


def _filled(parts: list[np.ndarray], width: int, height: int) -> dict[str, Any]:
    """The union of the parts. Where one outline goes round twice, as in a ring drawn through a slit, is a hole."""
    reach = _REACH * max(width, height)
    return rle.merge([rle.fr_poly(part.clip(-reach, reach).ravel().tolist(), height, width) for part in parts])
