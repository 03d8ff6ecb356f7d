"""The way in: from options to checked splits."""

from dataclasses import dataclass
from pathlib import Path

from datasets import Dataset, DatasetDict
from filelock import FileLock

from yolo_accel.data.disk import Disk, Progress
from yolo_accel.data.draft import Reading
from yolo_accel.data.findings import raise_refusals
from yolo_accel.data.options import DataOptions
from yolo_accel.data.places import cache_folder
from yolo_accel.data.readers.recognise import read
from yolo_accel.data.scan import scan
from yolo_accel.errors import UserError


@dataclass(frozen=True)
class DetectionData:
    source: str
    classes: list[str]
    splits: dict[str, Dataset]
    category_ids: list[int | str]
    notes: list[str]
    fingerprint: str

    def manifest(self) -> bytes:
        return self.fingerprint.encode()

    def image_ids(self, split: str) -> list[int | str]:
        return self.splits[split].data["image_id"].to_pylist()


def load_data(
    options: DataOptions,
    *,
    dataset: Dataset | DatasetDict | None = None,
    progress: Progress | None = None,
    expected: bytes | None = None,
    hold_out: bool = True,
) -> DetectionData:
    source = "demo" if options.data == "demo" else str(Path(options.data or "").resolve())
    if source != "demo" and not (options.data and Path(source).exists()):
        raise UserError(f"There is no data at {options.data}.", "Give --data a folder, a data.yaml, or `demo`.")
    reading = Reading(options, Disk(progress or (lambda done, total: None)), cache_folder())
    with FileLock(cache_folder() / "lock"):
        summary, tables = scan(reading, read(reading, source), hold_out)
    raise_refusals(source, summary.findings)
    if expected and expected.decode() != summary.fingerprint:
        raise UserError("The data has changed since the run began.")
    splits = {name: Dataset(table, fingerprint=summary.fingerprint + name) for name, table in tables.items()}
    notes = summary.notes + [finding.summary() for finding in summary.findings]
    return DetectionData(source, summary.classes, splits, summary.category_ids["val"], notes, summary.fingerprint)
