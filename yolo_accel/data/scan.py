"""From a reader's draft to checked splits: measures the images, repairs the labels, and compares the splits."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from itertools import combinations
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from yolo_accel.data import limits
from yolo_accel.data.disk import FileFault
from yolo_accel.data.draft import LABELS, Draft, Entry, Reading
from yolo_accel.data.findings import Finding
from yolo_accel.data.images import OversizedImage, UnreadableImage, measure
from yolo_accel.data.label_checks import Labelled, checked_objects
from yolo_accel.data.manifest import fingerprint
from yolo_accel.data.readers.paths import stem
from yolo_accel.data.schema import features, flat, object_counts

HELD_OUT = 0.2
MOST_HELD_OUT = 5000


class Summary(msgspec.Struct):
    format: str
    classes: list[str]
    category_ids: dict[str, list[int | str]]  # by split
    notes: list[str]
    findings: list[Finding]
    held_out: bool
    fingerprint: str


class Scan(NamedTuple):
    summary: Summary
    tables: dict[str, pa.Table]


def scan(reading: Reading, draft: Draft, hold_out: bool) -> Scan:
    entries = [entry for split in draft.splits.values() for entry in split.entries]
    starts = np.cumsum([0, *(len(split.entries) for split in draft.splits.values())]).tolist()
    sizes, checksums = _measured(reading, entries)
    labels = [
        split.labels.set_column(0, "image", pc.add(split.labels["image"], start))
        for split, start in zip(draft.splits.values(), starts, strict=False)
    ]
    labelled = Labelled(pa.concat_tables([LABELS.empty_table(), *labels]), [entry.labels for entry in entries], sizes)
    if not reading.findings.refused():  # a refused file would pass for an empty one
        _report_backgrounds(reading, entries, labelled)
    with np.errstate(all="ignore"):  # refused rows stay in the columns, with their NaNs
        classes, objects = checked_objects(reading, draft, labelled)
    _report_similar(reading, classes)
    classes = _distinct(reading, classes)

    tables, category_ids = {}, {}
    for (name, split), start in zip(draft.splits.items(), starts, strict=False):
        rows = slice(start, start + len(split.entries))
        tables[name] = _table(reading, split.entries, sizes[rows], checksums[rows], objects[rows], classes)
        category_ids[name] = _category_ids(split.category_ids, len(classes))
    _report_leakage(reading, tables)
    origins = _assign_roles(reading, tables, hold_out)
    _check_splits(reading, tables, classes)
    summary = Summary(
        draft.format,
        classes,
        {name: category_ids[origin] for name, origin in origins.items()},
        [note.encode(errors="backslashreplace").decode() for note in reading.notes],
        reading.findings.listed(),
        held_out="val" in origins and origins["val"] == origins.get("train"),
        fingerprint=fingerprint(classes, tables),
    )
    return Scan(summary, tables)


def _measured(reading: Reading, entries: list[Entry]) -> tuple[np.ndarray, np.ndarray]:
    """Upright sizes [n, 2], which are 0 for an image that is left out, and the files' checksums."""

    def examine(entry: Entry) -> tuple[int, int, int] | tuple[str, str]:
        try:
            entry.path.encode()
            content = reading.disk.read(entry.path, limits.IMAGE_BYTES)
            return *measure(content, entry.shown), xxhash.xxh3_64_intdigest(content)
        except UnicodeEncodeError:
            return "unreadable_image", f"{entry.path}: its name is not UTF-8"
        except FileFault as fault:
            return "oversized_image" if fault.kind == "oversized_file" else "unreadable_image", fault.cause
        except UnreadableImage as fault:
            return "oversized_image" if isinstance(fault, OversizedImage) else "unreadable_image", str(fault)

    results = np.zeros((len(entries), 3), np.uint64)
    for at, (entry, result) in enumerate(zip(entries, reading.disk.each(examine, entries), strict=True)):
        if len(result) == 2:
            reading.findings.add(*result)
            continue
        results[at] = result
        width, height = entry.declared_size or (0, 0)
        if width > 0 and height > 0 and (width, height) != result[:2]:
            sizes = f"{result[0]} x {result[1]}, declared {width:g} x {height:g} in {entry.labels}"
            reading.findings.add("declared_size", f"{entry.shown}: {sizes}")
    return results[:, :2].astype(np.int64), results[:, 2]


def _report_backgrounds(reading: Reading, entries: list[Entry], labelled: Labelled) -> None:
    bare = np.bincount(labelled.table["image"].to_numpy(), minlength=len(entries)) == 0
    for at in np.flatnonzero(bare & (labelled.sizes[:, 0] > 0)):
        reading.findings.add("empty_label_file" if entries[at].labels else "no_label_file", entries[at].shown)


def _report_similar(reading: Reading, classes: list[str]) -> None:
    spellings = defaultdict(set)
    for name in classes:
        spellings[re.sub(r"[\s._-]", "", unicodedata.normalize("NFKC", name).casefold())].add(name)
    similar = [sorted(names) for names in spellings.values() if len(names) > 1]
    reading.findings.add_all("similar_names", similar, lambda names: " and ".join(map(repr, names)))


def _distinct(reading: Reading, classes: list[str]) -> list[str]:
    repeated = [name for name, count in Counter(classes).items() if count > 1]
    reading.findings.add_all("repeated_name", repeated, str)
    while len(set(classes)) < len(classes):
        uses = Counter(classes)
        classes = [name if uses[name] == 1 else f"{name} ({index})" for index, name in enumerate(classes)]
    return classes


def _category_ids(own: dict[int, int | str], count: int) -> list[int | str]:
    """A class that this split's file does not declare gets an id that the file does not use."""
    spare = max((id for id in own.values() if isinstance(id, int)), default=-1) + 1
    return [own.get(index, spare + index) for index in range(count)]


def _table(
    reading: Reading,
    entries: list[Entry],
    sizes: np.ndarray,
    checksums: np.ndarray,
    objects: pa.StructArray,
    classes: list[str],
) -> pa.Table:
    first_of: dict[str, int] = {}
    for at in np.flatnonzero(sizes[:, 0]).tolist():
        if first_of.setdefault(entries[at].path, at) != at and entries[at].name is None:
            reading.findings.add("repeated_image", entries[at].path)
            sizes[at] = 0
    rows = np.flatnonzero(sizes[:, 0])
    kept = [entries[at] for at in rows]
    # Names are relative to the folder that holds the whole split, so that they survive a move.
    folder = os.path.commonpath({entry.path.rpartition("/")[0] or "/" for entry in entries} or ["/"]).rstrip("/")
    names = [entry.name or entry.path[len(folder) + 1 :] for entry in kept]
    ids = _image_ids(kept, names)
    schema = features(classes, str(ids.type)).arrow_schema
    paths = pa.array([entry.path for entry in kept], pa.string())
    image = pa.StructArray.from_arrays([pa.nulls(len(kept), pa.binary()), paths], ["bytes", "path"])
    return pa.table([image, names, ids, *sizes[rows].T, checksums[rows], objects.take(rows)], schema=schema)


def _image_ids(entries: list[Entry], names: list[str]) -> pa.Array:
    """The data's own ids. Without any, the stems: as numbers if they all are, which is how COCO names its files."""
    stems = [stem(name) for name in names]
    numbers = [int(text) if text.isdecimal() and len(text) < 19 else None for text in stems]
    for ids in ([entry.id for entry in entries], numbers, stems, names):
        if None not in ids and len(set(map(str, ids))) == len(ids):
            whole_numbers = all(isinstance(id, int) and abs(id) < 2**63 for id in ids)
            return pa.array(ids, pa.int64()) if whole_numbers else pa.array(map(str, ids), pa.string())
    return pa.array(range(len(names)), pa.int64())


def _assign_roles(reading: Reading, tables: dict[str, pa.Table], hold_out: bool) -> dict[str, str]:
    """See that there is a `train` and a `val`. Returns the split that each table came from."""
    if "test" in tables and len(tables) > 1 and not len(tables["test"]):
        del tables["test"]
    origins = {name: name for name in tables}
    if not tables or reading.findings.refused():
        return origins
    if "train" not in tables:
        first = next(iter(tables))
        tables["train"], origins["train"] = tables[first], first
        if hold_out:
            reading.notes.append(f"There is no training split, so `{first}` stands in for it.")
            del tables[first], origins[first]
    if "val" not in tables:
        table, origins["val"] = tables["train"], origins["train"]
        held = _held_out(table)
        if (not hold_out and set(origins.values()) == {origins["train"]}) or held.all() or not held.any():
            reading.notes.append(f"There is one split, so validation uses all its {len(table):,} images.")
            tables["val"] = table
        else:
            reading.notes.append(
                f"There is no validation split, so {held.sum():,} of {len(table):,} images are held out."
            )
            tables["train"], tables["val"] = table.filter(~held), table.filter(held)
    for name in ("train", "val", "test"):
        if name in tables:
            tables[name] = tables.pop(name)
    return origins


def _held_out(table: pa.Table) -> np.ndarray:
    """Drawn by checksum, so that the draw is the same on every machine and copies of an image stay together.

    Labelled and background images are drawn apart, so that both sides get objects.
    """
    checksums, labelled = table["checksum"].to_numpy(), object_counts(table) > 0
    share = min(HELD_OUT, MOST_HELD_OUT / max(1, len(table)))
    with_objects, without = np.unique(checksums[labelled]), np.setdiff1d(checksums, checksums[labelled])
    count = min(max(1, round(share * len(with_objects))), len(with_objects) - 1)
    return np.isin(
        checksums, np.concatenate([with_objects[:count], without[: round(share * len(without)) * (count > 0)]])
    )


def _check_splits(reading: Reading, tables: dict[str, pa.Table], classes: list[str]) -> None:
    findings, present = reading.findings, {}
    trusted = not findings.refused()  # a refused file would make its split look empty too
    for name in [name for name in ("train", "val") if name in tables]:
        crowd = flat(tables[name], "iscrowd")
        present[name] = np.bincount(flat(tables[name], "category")[~crowd], minlength=len(classes)) > 0
        if len(crowd) and crowd.all():
            findings.add("all_crowds", name)
        elif trusted and not len(crowd):
            findings.add("no_objects" if len(tables[name]) else "no_images", name)
    if trusted and not tables:
        findings.add("no_images", "train")
    if not findings.refused():
        for name, has_objects in present.items():
            findings.add_all(f"absent_from_{name}", np.flatnonzero(~has_objects), classes.__getitem__)


def _report_leakage(reading: Reading, tables: dict[str, pa.Table]) -> None:
    for first, second in combinations(tables, 2):
        names = [tables[split]["file_name"] for split in (first, second)]
        twins = pc.index_in(tables[second]["checksum"], tables[first]["checksum"])
        for at in np.flatnonzero(twins.is_valid()):
            reading.findings.add("leakage", f"{first} {names[0][twins[at].as_py()]} is {second} {names[1][at]}")
