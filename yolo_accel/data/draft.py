"""What a reader hands to the shared checks: images and labels just as the files state them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from yolo_accel.data.disk import Disk
from yolo_accel.data.findings import Findings
from yolo_accel.data.options import DataOptions, Layout, Units

LABELS = pa.schema(
    {
        "image": pa.int64(),  # index into the split's entries
        "place": pa.int64(),  # the line, or the object's number, in its file
        "category": pa.float64(),  # index into the classes; not yet known to be whole
        "box": pa.list_(pa.float64()),  # null where the polygons give it
        "area": pa.float64(),
        "iscrowd": pa.bool_(),
        "difficult": pa.bool_(),
        "polygons": pa.list_(pa.list_(pa.float64())),
        "rle": pa.string(),  # null, though it has a size, where it is malformed
        "rle_size": pa.list_(pa.int64()),  # height, width
    }
)


class Entry(NamedTuple):
    path: str
    labels: str | None  # where its labels are, for messages; None if it has no label file
    name: str | None = None  # default: its path below the split's folder
    id: int | str | None = None  # default: its stem
    declared_size: tuple[float, float] | None = None
    embedded: bool = False  # the path is only our copy, which would mean nothing in a message

    @property
    def shown(self) -> str:
        return f"{self.labels} ({self.name})" if self.embedded else self.path


@dataclass
class Split:
    entries: list[Entry]
    labels: pa.Table
    category_ids: dict[int, int | str] = field(default_factory=dict)  # by class, where they are not the index


@dataclass
class Draft:
    format: str
    classes: list[str] | None  # None where the labels' ids are all there is
    splits: dict[str, Split]
    layout: Layout | None  # None where it must be inferred
    units: Units | None
    place: str = ":"  # what joins a file and a place in it


@dataclass
class Reading:
    """The state of one scan."""

    options: DataOptions
    disk: Disk
    scratch: Path  # in the cache, for images that have no file of their own
    findings: Findings = field(default_factory=Findings)
    notes: list[str] = field(default_factory=list)


def labels_from_rows(rows: list[dict[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(rows, LABELS)


def labels_from_columns(**columns: Any) -> pa.Table:
    absent = {name: pa.nulls(len(columns["image"])) for name in LABELS.names}
    return pa.table(absent | columns).cast(LABELS)
