"""The way in: from options to checked splits."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
from datasets import Dataset, DatasetDict

from yolo_accel.data import manifest, python_sets
from yolo_accel.data.disk import Disk, FileFault, Progress
from yolo_accel.data.draft import Draft, Reading
from yolo_accel.data.findings import raise_refusals
from yolo_accel.data.options import DataOptions
from yolo_accel.data.places import unusable_cache
from yolo_accel.data.readers import columns, hub, recognise
from yolo_accel.data.scan import Scan, Summary, scan
from yolo_accel.data.store import cached_scan
from yolo_accel.errors import UserError


@dataclass(frozen=True)
class DetectionData:
    source: str  # an absolute path, a Hub id or `demo`: what loads this data again
    splits: dict[str, Dataset]  # `train`, `val` and perhaps `test`, in the schema of `schema.features`
    notes: list[str]  # the choices and repairs that were made, as lines to print
    fingerprint: str  # the same for a copy of the data
    summary: Summary
    expected: bytes | None = None

    @property
    def classes(self) -> list[str]:
        return self.summary.classes

    @property
    def category_ids(self) -> list[int | str]:
        """The data's own id for each class, in the validation split."""
        return self.category_ids_of("val")

    def category_ids_of(self, split: str) -> list[int | str]:
        """COCO files may number the same classes differently in each split."""
        return self.summary.category_ids[split]

    def image_ids(self, split: str) -> list[int | str]:
        return self.splits[split].data["image_id"].to_pylist()

    def manifest(self) -> bytes:
        """Passed back to `load_data` as `expected`, it gives these same rows or says what has changed."""
        tables = {name: self.splits[name].data.table for name in ("train", "val")}
        return self.expected or manifest.describe(self.classes, tables, self.fingerprint, self.summary.held_out)


def load_data(
    options: DataOptions,
    *,
    dataset: Dataset | DatasetDict | None = None,
    progress: Progress | None = None,
    expected: bytes | None = None,
    hold_out: bool = True,
) -> DetectionData:
    """Raises `UserError` for data that cannot be used. Without `hold_out`, a lone split is both `train` and `val`.

    `progress(done, total)` is called often during slow work; `total` is 0 where it is unknown.
    """
    source, (summary, tables) = examine(options, dataset=dataset, progress=progress, hold_out=hold_out)
    raise_refusals(source, summary.findings)
    fingerprint = summary.fingerprint
    notes = summary.notes + [finding.in_brief() for finding in summary.findings]
    if expected is not None:
        tables, fingerprint, losses = manifest.restore(expected, summary.classes, tables, fingerprint)
        notes += losses
    splits = {name: Dataset(table, fingerprint=fingerprint + name) for name, table in tables.items()}
    return DetectionData(source, splits, notes, fingerprint, summary, expected)


def examine(
    options: DataOptions,
    *,
    dataset: Dataset | DatasetDict | None = None,
    progress: Progress | None = None,
    hold_out: bool = True,
) -> tuple[str, Scan]:
    """The data's source and its scan, in which refusals are listed and not raised."""
    report = progress or (lambda done, total: None)
    try:
        source = _source(options.data) if dataset is None else str(python_sets.store(python_sets.splits_of(dataset)))
        return source, _scanned(source, options, report, hold_out)
    except OSError as error:  # faults in the user's own files have become findings by now
        raise unusable_cache(error) from None


def _scanned(source: str, options: DataOptions, report: Progress, hold_out: bool) -> Scan:
    downloaded = None if source == "demo" or Path(source).is_absolute() else hub.download(source, options, report)
    # Ranks pass their whole config, and only what bears on reading may tell two scans apart.
    own = {name: getattr(options, name) for name in DataOptions.__struct_fields__}
    options = msgspec.structs.replace(DataOptions(**own), data=source, cache="auto")

    def make(hold_out: bool, disk: Disk, scratch: Path) -> Scan:
        reading = Reading(options, disk, scratch)
        try:
            if downloaded is None:
                draft = recognise.read(reading, source)
            else:
                draft = columns.read(reading, "Hub", hub.of_datasets(downloaded, source))
        except FileFault as fault:
            reading.findings.add(fault.kind, fault.cause)
            draft = Draft("unknown", [], {}, None, None)
        return scan(reading, draft, hold_out)

    key = (options, downloaded and python_sets.version(downloaded))
    found = cached_scan(key, report, partial(make, True))
    if found.summary.held_out and not hold_out:  # in every other case, training and `val` share one scan
        return cached_scan((key, "whole"), report, partial(make, False))
    return found


def _source(data: str | None) -> str:
    if not data:
        raise UserError("No data was given.", f"Give --data {recognise.FORMS}.")
    path = os.path.abspath(os.path.expanduser(data))  # noqa: PTH100, PTH111 - links stay, since paths start from them
    if data != "demo" and os.path.exists(path):  # noqa: PTH110 - pathlib raises for a name that is too long
        return Path(path).as_posix()  # readers split paths at `/`, on Windows too
    if data == "demo" or recognise.is_hub_id(data):
        return data
    raise UserError(f"There is no data at {path}.", f"Give {recognise.FORMS}.")
