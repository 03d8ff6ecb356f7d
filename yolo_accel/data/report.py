"""What `check` says about a scan."""

import msgspec
import numpy as np
import pyarrow as pa

from yolo_accel.data.findings import Finding
from yolo_accel.data.scan import Scan
from yolo_accel.data.schema import flat, object_counts

SIZES = {"small": 0, "medium": 32, "large": 96}  # COCO's: the least root of a box's area, in pixels


class SplitCounts(msgspec.Struct):
    images: int
    objects: int
    backgrounds: int  # images with no objects
    crowds: int
    difficult: int
    by_class: dict[str, int]
    by_size: dict[str, int]


class Report(msgspec.Struct):
    source: str
    format: str
    usable: bool
    classes: list[str]
    splits: dict[str, SplitCounts]
    notes: list[str]
    findings: list[Finding]


def report(source: str, scan: Scan) -> Report:
    summary = scan.summary
    usable = all(finding.severity != "refusal" for finding in summary.findings)
    splits = {name: _counts(table, summary.classes) for name, table in scan.tables.items()}
    return Report(source, summary.format, usable, summary.classes, splits, summary.notes, summary.findings)


def _counts(table: pa.Table, classes: list[str]) -> SplitCounts:
    sides = np.sqrt(flat(table, "bbox")[:, 2:].prod(axis=1))
    return SplitCounts(
        images=len(table),
        objects=len(sides),
        backgrounds=int((object_counts(table) == 0).sum()),
        crowds=int(flat(table, "iscrowd").sum()),
        difficult=int(flat(table, "difficult").sum()),
        by_class=dict(zip(classes, np.bincount(flat(table, "category"), minlength=len(classes)).tolist(), strict=True)),
        by_size=dict(zip(SIZES, np.histogram(sides, [*SIZES.values(), np.inf])[0].tolist(), strict=True)),
    )
