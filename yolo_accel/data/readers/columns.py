"""Reads rows of Hugging Face data: finds which columns hold the image, the boxes and the classes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
from datasets import ClassLabel, Image

from yolo_accel.data import limits
from yolo_accel.data.disk import FileFault
from yolo_accel.data.draft import LABELS, Draft, Entry, Reading, Split, labels_from_rows
from yolo_accel.data.places import keep
from yolo_accel.data.readers import paths
from yolo_accel.data.readers.annotations import Annotation, Id
from yolo_accel.data.readers.hub import Shard
from yolo_accel.data.schema import MASK, features
from yolo_accel.errors import UserError

_IMAGE = ("image", "img", "file_name", "image_path", "filename")
_BOX = ("bbox", "bboxes", "box", "boxes")
_CLASS = ("category", "categories", "category_id", "label", "labels", "class", "classes", "class_id", "name")
_CARRIED = {"area": "area", "iscrowd": "iscrowd", "is_crowd": "iscrowd", "difficult": "difficult"}
_CARRIED |= {"segmentation": "segmentation", "masks": "masks", "mask": "masks"}
_OBJECTS_AT_ONCE = 10_000


class _Columns(NamedTuple):
    image: str
    group: str  # the column of objects; empty where boxes are a column of their own
    box: str
    category: str
    names: list[str] | None


class _Facts(msgspec.Struct):
    image_id: Id | None = None
    file_name: str | None = None
    width: float | None = None
    height: float | None = None


class _Picture(msgspec.Struct):
    content: bytes | None = msgspec.field(default=None, name="bytes")
    path: str | None = None


def read(reading: Reading, format: str, found: Mapping[str, list[Shard]]) -> Draft:
    chosen = paths.choose_splits(reading, found)
    keys: dict[Id, int] = {}  # the names, or the bare ids, in the order that they were met
    declared = False
    splits = {}
    for split, shards in chosen.items():
        entries: list[Entry] = []
        tables = [LABELS.empty_table()]
        for shard in shards:
            columns = _columns(reading, shard, required=split != "test")
            if columns:
                declared |= columns.names is not None
                for name in columns.names or []:
                    keys.setdefault(name, len(keys))
                tables += _read_shard(reading, shard, columns, entries, keys)
        splits[split] = Split(entries, pa.concat_tables(tables))

    if format == "imagefolder":
        _report_unlisted(reading, [shard for shards in chosen.values() for shard in shards], splits)

    ordered = list(keys) if declared else sorted(keys, key=lambda key: (isinstance(key, str), key))
    if ordered and all(isinstance(key, int) for key in ordered):
        reading.notes.append("The data names no classes, so they are called by their ids.")
    index_of = {key: index for index, key in enumerate(ordered)}
    renumbered = pa.array([index_of[key] for key in keys], pa.float64())
    for split, part in splits.items():
        part.labels = part.labels.set_column(2, "category", renumbered.take(part.labels["category"].cast(pa.int64())))
        own = chosen[split][0].own_ids or [key if isinstance(key, int) else at for at, key in enumerate(ordered)]
        part.category_ids = dict(enumerate(own))
    classes = list(map(str, ordered))
    if classes and chosen[next(iter(chosen))][0].features.get("objects") == features(classes, "int64")["objects"]:
        return Draft(format, classes, splits, "xywh", "pixels", place=", object ")  # as `convert` writes it
    return Draft(format, classes, splits, None, None, place=", object ")


def _columns(reading: Reading, shard: Shard, required: bool) -> _Columns | None:
    """None for a file with no rows, and for a test split with no labels."""
    options = reading.options
    fields: dict[str, Any] = {}  # by dotted name
    for row in [shard.features] if shard.features else shard.rows():
        for name, value in row.items():
            fields[name] = value = _element(value)
            if isinstance(value, dict):
                fields |= {f"{name}.{key}": _element(inner) for key, inner in value.items()}

    def pick(asked: str | None, usual: list[str], what: str) -> str:
        found = [name for name in fields if asked in (name, name.partition(".")[2])] if asked else usual
        if not found:
            raise UserError(
                f"{shard.origin} has no column `{asked}`."
                if asked
                else f"Cannot tell the {what} column of {shard.origin}.",
                f"Name it with --{what}-column. The columns are: {', '.join(fields)}.",
            )
        return found[0]

    boxes = [name for usual in _BOX for name in fields if name.rpartition(".")[2] == usual]
    if not fields or not (required or boxes or options.box_column in fields):
        return None
    images = [name for name in _IMAGE if name in fields]
    images = [name for name, kind in fields.items() if isinstance(kind, Image) and "." not in name] + images
    image = pick(options.image_column, ["image"] if "image" in fields else images, "image")
    group, dot, box = pick(options.box_column, boxes if len(boxes) == 1 else [], "box").rpartition(".")
    category = pick(
        options.class_column, [group + dot + name for name in _CLASS if group + dot + name in fields], "class"
    )
    names = fields[category].names if isinstance(fields[category], ClassLabel) else None
    return _Columns(image, group, box, category.rpartition(".")[2], names)


def _element(value: Any) -> Any:
    """What a list holds, be it a list of values or a list feature."""
    return value[0] if isinstance(value, list) and value else getattr(value, "feature", value)


def _read_shard(
    reading: Reading, shard: Shard, columns: _Columns, entries: list[Entry], keys: dict[Id, int]
) -> list[pa.Table]:
    finder = paths.ImageFinder(reading, [shard.folder, f"{shard.folder}/images"])
    tables, rows = [], []
    for number, row in enumerate(shard.rows(), 1):
        reading.disk.progress(number, shard.length)
        if not row:
            continue
        where = f"{shard.origin}:{number}"
        try:
            facts = msgspec.convert(row, _Facts, strict=False)
            cell = row.get(columns.image)
            cell = {"path": cell} if isinstance(cell, str) else {"bytes": cell} if isinstance(cell, bytes) else cell
            picture = msgspec.convert(cell or {}, _Picture)
            objects = msgspec.convert(_objects(row, columns, facts, where), list[Annotation], strict=False)
        except FileFault as fault:
            reading.findings.add(fault.kind, fault.cause)
            continue
        except (msgspec.ValidationError, ValueError) as error:
            reading.findings.add("bad_object", f"{where}: {error}")
            continue
        path = str(keep(reading.scratch, picture.content)) if picture.content else finder.find(picture.path or "")
        if not path:
            reading.findings.add("missing_image", f"{where}: {picture.path}")
            continue
        name = facts.file_name or (picture.path or "").rpartition("/")[2] or str(len(entries))
        for place, found in enumerate(objects, 1):
            key = found.category_id
            if columns.names is not None:
                if key not in range(len(columns.names)):
                    reading.findings.add("unknown_class", f"{where}, object {place}: {key}")
                    continue
                key = columns.names[int(key)]
            rows.append(found.row(len(entries), place, keys.setdefault(key, len(keys))))
        size = (facts.width or 0, facts.height or 0)
        entries.append(Entry(path, where, name, facts.image_id, size, embedded=bool(picture.content)))
        if len(rows) > _OBJECTS_AT_ONCE:
            tables.append(labels_from_rows(rows))
            rows = []
    return [*tables, labels_from_rows(rows)]


def _report_unlisted(reading: Reading, shards: list[Shard], splits: dict[str, Split]) -> None:
    listed = {entry.path for split in splits.values() for entry in split.entries}
    there = {image for shard in shards for image in paths.images_below(reading, shard.folder)}
    reading.findings.add_all("unlisted_image", sorted(there - listed), str)


def _objects(row: dict[str, Any], columns: _Columns, facts: _Facts, where: str) -> list[dict[str, Any]]:
    """With COCO's keys, from a dict of lists or a list of dicts."""
    keys = _CARRIED | {columns.box: "bbox", columns.category: "category_id"}
    objects = (row.get(columns.group) if columns.group else row) or []
    boxes = (objects.get(columns.box) or []) if isinstance(objects, dict) else objects
    if isinstance(boxes, list) and len(boxes) > limits.BOXES_IN_AN_IMAGE:
        raise FileFault(where, f"{len(boxes):,} boxes", "too_many_boxes")
    if isinstance(objects, dict):
        lists = {key: values for key in keys if isinstance(values := objects.get(key), list)}
        if not isinstance(boxes, list) or len(boxes) != len(lists.get(columns.category, [])):
            raise ValueError(f"`{columns.box}` and `{columns.category}` are not lists of one length")
        lists = {key: values for key, values in lists.items() if len(values) == len(boxes)}
        objects = [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]
    objects = msgspec.convert(objects, list[dict[str, Any]])
    renamed = [{keys[key]: value for key, value in found.items() if key in keys} for found in objects]
    for found in renamed:
        masks = found.pop("masks", None)
        if isinstance(masks, dict) and masks.keys() & MASK.keys():
            rle = masks.get("rle") and {"size": (facts.height, facts.width), "counts": masks["rle"]}
            found["segmentation"] = rle or masks.get("polygons")
        elif not found.get("segmentation"):
            found["segmentation"] = masks
    return renamed
