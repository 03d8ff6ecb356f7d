"""What a run remembers of its data, so that `resume` can tell changed data from data that has only moved."""

from collections import defaultdict, deque
from itertools import pairwise
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from yolo_accel.data.findings import EXAMPLES
from yolo_accel.data.images import UnreadableImage, decode, read_bytes
from yolo_accel.data.schema import flat, object_counts, object_field, offsets, whole
from yolo_accel.errors import UserError

_REMEDY = "Put the data back as it was, point --data at a copy that is, or start a new run."


class _Manifest(msgspec.Struct):
    fingerprint: str
    classes: list[str]
    held_out: bool
    tables: dict[str, bytes]  # each split without its paths and masks, and with a checksum of each row's labels


class _Row(NamedTuple):
    name: str
    checksum: int
    labels: int


class Restored(NamedTuple):
    tables: dict[str, pa.Table]
    fingerprint: str
    notes: list[str]


def fingerprint(classes: list[str], tables: dict[str, pa.Table]) -> str:
    """Of names, contents and labels, in order. No path goes into it."""
    digest = xxhash.xxh3_128(msgspec.json.encode(classes))
    for name, table in tables.items():
        digest.update(msgspec.json.encode([name, table["file_name"].to_pylist()]))
        digest.update(table["checksum"].to_numpy().tobytes() + _label_checksums(table).tobytes())
    return digest.hexdigest()


def describe(classes: list[str], tables: dict[str, pa.Table], fingerprint: str, held_out: bool) -> bytes:
    packed = {}
    for name, table in tables.items():
        objects, masks = whole(table["objects"]), object_field(table, "masks")
        blank = pa.ListArray.from_arrays(masks.offsets, pa.repeat(_no_mask(masks.type), len(masks.values)))
        fields = {field.name: objects.field(field.name) for field in objects.type} | {"masks": blank}
        columns = dict(zip(table.column_names, table.columns, strict=True)) | {
            "image": pa.nulls(len(table), table["image"].type),
            "objects": pa.StructArray.from_arrays(list(fields.values()), list(fields)),
        }
        light = pa.table(columns, table.schema).append_column("labels", [_label_checksums(table)])
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, light.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write_table(light)
        packed[name] = sink.getvalue().to_pybytes()
    return msgspec.msgpack.encode(_Manifest(fingerprint, classes, held_out, packed))


def restore(expected: bytes, classes: list[str], tables: dict[str, pa.Table], fingerprint: str) -> Restored:
    """The run's own rows, in its own order. A row whose image has gone keeps its place, with no path."""
    try:
        manifest = msgspec.msgpack.decode(expected, type=_Manifest)
        if manifest.fingerprint == fingerprint:
            return Restored(tables, fingerprint, [])
        before = {name: pa.ipc.open_stream(packed).read_all() for name, packed in manifest.tables.items()}
    except (msgspec.DecodeError, OSError, pa.ArrowException) as error:
        raise UserError(f"The run's record of its data is damaged: {error}", "Start a new run.") from None
    if classes != manifest.classes:
        was, now = (", ".join(names[:20]) + ", ..." * (len(names) > 20) for names in (manifest.classes, classes))
        raise UserError(f"The data has changed since the run began: its classes were {was}, and are {now}.", _REMEDY)

    changes: dict[str, list[str]] = defaultdict(list)
    restored: dict[str, pa.Table] = {}
    # A hold-out is drawn from the images that are there, so losing one can move others between the two splits.
    for group in [("train", "val")] if manifest.held_out else [("train",), ("val",)]:
        present = [tables[name] for name in group if name in tables]
        restored |= _match({name: before[name] for name in group}, present, changes)
    gone = changes.pop("gone", [])
    total = sum(map(len, restored.values()))
    if len(gone) > min(max(10, total // 50), total // 4):
        changes["images are gone or unreadable"] = gone
    if changes:
        lines = [f"{len(names):,} {what}: {_examples(names)}" for what, names in changes.items()]
        raise UserError("\n  ".join(["The data has changed since the run began.", *lines]), _REMEDY)
    notes = [f"Images gone or damaged since the run began, skipped: {len(gone)} ({_examples(gone)})"] if gone else []
    return Restored(tables | restored, manifest.fingerprint, notes)


def _match(before: dict[str, pa.Table], now: list[pa.Table], changes: dict[str, list[str]]) -> dict[str, pa.Table]:
    """Find each old row among the present ones, and enter every difference in `changes`."""
    places: dict[_Row, deque[int]] = defaultdict(deque)
    for at, row in enumerate(row for table in now for row in _rows(table, _label_checksums(table))):
        places[row].append(at)
    present = pa.concat_tables(table.select(["image", "objects"]) for table in now)
    old_rows = {name: _rows(table, table["labels"].to_numpy()) for name, table in before.items()}
    found = {name: [places[row].popleft() if places[row] else None for row in rows] for name, rows in old_rows.items()}
    unmatched = {row.name: (row, left[0]) for row, left in places.items() if left}

    restored = {}
    for name, table in before.items():
        picks = found[name]
        for at in [at for at, pick in enumerate(picks) if pick is None]:
            old, picks[at] = old_rows[name][at], len(present) + at
            new, place = unmatched.pop(old.name, (None, 0))
            if new and new.checksum == old.checksum:
                changes["images have other labels"].append(old.name)
            elif new and _decodes(present["image"][place]["path"].as_py()):
                changes["images have other contents"].append(old.name)
            else:
                changes["gone"].append(old.name)
        both = pa.concat_tables([present, table.select(present.column_names)]).take(picks)
        columns = [(both if column in both.column_names else table)[column] for column in table.column_names[:-1]]
        restored[name] = pa.table(columns, table.schema.remove(table.num_columns - 1)).combine_chunks()
    if unmatched:
        changes["images are new"] += unmatched
    return restored


def _rows(table: pa.Table, labels: np.ndarray) -> list[_Row]:
    return list(map(_Row, table["file_name"].to_pylist(), table["checksum"].to_pylist(), labels.tolist()))


def _label_checksums(table: pa.Table) -> np.ndarray:
    masks = object_field(table, "masks").flatten()
    parts = masks.field("polygons")
    points = parts.flatten().flatten().to_numpy()
    point_starts = offsets(parts.flatten().value_lengths().to_numpy())[offsets(parts.value_lengths().to_numpy())]
    rle = np.zeros(len(masks))
    has_rle = masks.field("rle").is_valid().to_numpy(zero_copy_only=False)
    rle[has_rle] = [xxhash.xxh32_intdigest(text.encode()) for text in masks.field("rle").drop_null().to_pylist()]
    numbers = np.column_stack(
        [*(flat(table, name) for name in ("bbox", "category", "area", "iscrowd", "difficult")), rle]
    )
    starts = offsets(object_counts(table))
    spans = zip(pairwise(starts.tolist()), pairwise(point_starts[starts].tolist()), strict=True)
    checksums = [xxhash.xxh3_64_intdigest(numbers[a:b].tobytes() + points[c:d].tobytes()) for (a, b), (c, d) in spans]
    return np.array(checksums, np.uint64)


def _no_mask(masks: pa.ListType) -> pa.Scalar:
    return pa.scalar({"polygons": [], "rle": None}, masks.value_type)


def _decodes(path: str) -> bool:
    try:
        return decode(read_bytes(path), path, long_side=32) is not None
    except UnreadableImage:
        return False


def _examples(names: list[str]) -> str:
    return ", ".join(names[:EXAMPLES]) + ", ..." * (len(names) > EXAMPLES)
