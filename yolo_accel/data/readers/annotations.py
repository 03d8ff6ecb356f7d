"""An object as COCO describes it. Hugging Face sets use the same fields, so both are typed here."""

from typing import Annotated, Any

import msgspec
from hotcoco import mask

from yolo_accel.data import limits

Id = int | str
_Pixels = Annotated[int, msgspec.Meta(ge=0, le=limits.PIXELS)]


class Rle(msgspec.Struct):
    size: tuple[_Pixels, _Pixels]  # height, width
    counts: str | list[_Pixels]


class Annotation(msgspec.Struct, gc=False):
    category_id: Id
    image_id: Id = 0
    bbox: list[float] | None = None
    area: float | None = None
    iscrowd: bool | None = None
    difficult: bool | None = None
    segmentation: list[list[float] | float] | Rle | None = None

    def row(self, image: int, place: int, category: int) -> dict[str, Any]:
        """As a row of `draft.LABELS`."""
        row = {"image": image, "place": place, "category": category, "box": self.bbox or None}
        row |= {"area": self.area, "iscrowd": self.iscrowd, "difficult": self.difficult}  # type: ignore[dict-item]
        if isinstance(self.segmentation, Rle):
            return row | {"rle": _compressed(self.segmentation), "rle_size": self.segmentation.size}
        if self.segmentation:
            parts: list[Any] = [part for part in self.segmentation if isinstance(part, list)]
            return row | {"polygons": parts or [self.segmentation]}  # some tools leave out the outer list
        return row


def _compressed(rle: Rle) -> str | None:
    height, width = rle.size
    if isinstance(rle.counts, str):
        return rle.counts
    if not 0 < sum(rle.counts) == height * width <= limits.PIXELS:
        return None
    encoded: Any = mask.frPyObjects({"size": [height, width], "counts": rle.counts}, height, width)
    return encoded["counts"].decode()
