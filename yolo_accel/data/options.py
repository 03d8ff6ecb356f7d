"""The options that say how to read a data set. `Config` inherits them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Layout = Literal["xywh", "xyxy", "cxcywh"]
Units = Literal["pixels", "fractions"]


def _help(description: str) -> Meta:
    return Meta(description=description)


class DataOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    data: Annotated[str | None, _help("A folder, a data.yaml, a COCO json, a darknet .data, a Hub id, or `demo`.")] = (
        None
    )
    cache: Annotated[Literal["auto", "ram", "disk", "none"], _help("Where shrunk images are kept.")] = "auto"
    single_cls: Annotated[bool, _help("Treat all classes as one.")] = False
    box_layout: Annotated[Layout | None, _help("What a box's four numbers are. Default: the format's own.")] = None
    box_units: Annotated[Units | None, _help("What a box is measured in. Default: the format's own.")] = None
    data_config: Annotated[str | None, _help("The configuration of a Hub data set.")] = None
    data_revision: Annotated[str | None, _help("The branch, tag or commit of a Hub data set.")] = None
    train_split: Annotated[str | None, _help("The split to train on, where its name does not say so.")] = None
    val_split: Annotated[str | None, _help("The split to validate on, where its name does not say so.")] = None
    image_column: Annotated[str | None, _help("The column of images in a Hugging Face data set.")] = None
    box_column: Annotated[str | None, _help("Its column of boxes, such as `objects.bbox`.")] = None
    class_column: Annotated[str | None, _help("Its column of classes, such as `objects.category`.")] = None
