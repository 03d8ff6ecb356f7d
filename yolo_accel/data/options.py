"""The options that say how to read a data set. `Config` inherits them."""

from typing import Annotated

from msgspec import Meta, Struct


class DataOptions(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    data: Annotated[
        str | None, Meta(description="A folder, a data.yaml, a COCO json, a darknet .data, a Hub id, or `demo`.")
    ] = None
