"""An object as COCO describes it. Hugging Face sets use the same fields, so both are typed here."""

from io import BytesIO
from typing import Annotated, Any

import msgspec
import numpy as np
from hotcoco import mask
from PIL import Image

from yolo_accel.data import limits
from yolo_accel.data.images import UnreadableImage, measure

Id = int | str
_Pixels = Annotated[int, msgspec.Meta(ge=0, le=limits.PIXELS)]


class Rle(msgspec.Struct):
    size: tuple[_Pixels, _Pixels]  # height, width
    counts: str | list[_Pixels]


_Mask = list[list[float] | float] | Rle


class Annotation(msgspec.Struct, gc=False):
    category_id: Id
    image_id: Id = 0
    bbox: list[float] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    difficult: bool | float | None = None
    segmentation: Any = None  # typed apart, since a bad mask need not cost its box

    def row(self, image: int, place: int, category: int) -> dict[str, Any]:
        """As a row of `draft.LABELS`."""
        flags = {"iscrowd": bool(self.iscrowd), "difficult": bool(self.difficult)}
        row = {"image": image, "place": place, "category": category, "box": self.bbox or None, "area": self.area}
        return {**row, **flags, **(_mask(self.segmentation) if self.segmentation else {})}


def _mask(segmentation: Any) -> dict[str, Any]:
    try:
        if isinstance(segmentation, dict) and isinstance(segmentation.get("bytes"), bytes):
            segmentation = _of_picture(segmentation["bytes"])
        found = msgspec.convert(segmentation, _Mask, strict=False)
    except (msgspec.ValidationError, UnreadableImage, OSError, Image.DecompressionBombError):
        return {"rle_size": (0, 0)}
    if isinstance(found, Rle):
        return {"rle": _compressed(found), "rle_size": found.size}
    return {"polygons": [part for part in found if isinstance(part, list)] or [found]}  # the outer list may be left out


def _of_picture(content: bytes) -> dict[str, Any]:
    """A picture of one object's mask, in which whatever is not 0 is the object."""
    measure(content, "a mask")
    pixels = np.atleast_3d(np.asarray(Image.open(BytesIO(content))))
    colours = pixels[..., : 3 if pixels.shape[2] > 2 else 1]  # without transparency
    encoded: Any = mask.encode(np.asfortranarray(colours.any(2)))
    return encoded | {"counts": encoded["counts"].decode()}


def _compressed(rle: Rle) -> str | None:
    height, width = rle.size
    if isinstance(rle.counts, str):
        try:
            mask.rle_from_string(rle.counts, height, width)
        except ValueError:
            return None
        return rle.counts
    if not 0 < sum(rle.counts) == height * width <= limits.PIXELS:
        return None
    encoded: Any = mask.frPyObjects({"size": [height, width], "counts": rle.counts}, height, width)
    return encoded["counts"].decode()
