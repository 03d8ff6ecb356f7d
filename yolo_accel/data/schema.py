"""The one schema that every format is read into."""

import numpy as np
import pyarrow as pa
from datasets import ClassLabel, Features, Image, List, Value

# Polygons are x, y, x, y, ... in pixels, one list for each part. `rle` is COCO's compressed run lengths.
MASK = {"polygons": List(List(Value("float32"))), "rle": Value("string")}


def features(classes: list[str], id_type: str) -> Features:
    return Features(
        image=Image(decode=False),
        file_name=Value("string"),
        image_id=Value(id_type),
        width=Value("int32"),
        height=Value("int32"),
        checksum=Value("uint64"),  # of the image's file
        objects={
            "bbox": List(List(Value("float64"), length=4)),  # left, top, width, height in pixels of the upright image
            "category": List(ClassLabel(names=classes)),
            "area": List(Value("float64")),
            "iscrowd": List(Value("bool")),
            "difficult": List(Value("bool")),
            "masks": List(MASK),
        },
    )


def object_field(table: pa.Table, field: str) -> pa.ListArray:
    """One list for each image."""
    return whole(table["objects"]).field(field)


def flat(table: pa.Table, field: str) -> np.ndarray:
    """A numeric field of all the table's objects, in order. Boxes are [n, 4]."""
    values = object_field(table, field).flatten()
    return values.flatten().to_numpy().reshape(-1, 4) if field == "bbox" else values.to_numpy(zero_copy_only=False)


def object_counts(table: pa.Table) -> np.ndarray:
    return object_field(table, "category").value_lengths().to_numpy()


def offsets(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)


def whole(column: pa.ChunkedArray) -> pa.Array:
    """The column as one array, with no copy where it is one already."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
