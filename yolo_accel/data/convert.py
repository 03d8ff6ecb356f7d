"""Writes checked data as Parquet, laid out as the Hub expects."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Image

from yolo_accel.data import limits
from yolo_accel.data.disk import Progress
from yolo_accel.data.images import UnreadableImage, read_bytes
from yolo_accel.data.load import DetectionData
from yolo_accel.data.readers.hub import OWN_IDS_KEY
from yolo_accel.data.schema import features
from yolo_accel.errors import UserError

SHARD_BYTES = 500 * limits.MIB
_GROUP_BYTES = 32 * limits.MIB
_HUB_NAMES = {"val": "validation"}


def refuse_taken(out: Path) -> None:
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise UserError(f"{out} already exists.", "Give a new or empty folder.")


def write_parquet(data: DetectionData, out: Path, progress: Progress) -> None:
    """The folder appears whole or not at all. Images keep their bytes."""
    refuse_taken(out)
    if Path(data.source).is_absolute() and out.resolve().is_relative_to(Path(data.source).resolve()):
        raise UserError(f"{out} is inside the data, where it would be taken for a part of it.", "Give another folder.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".convert-") as scratch:
            partial = Path(scratch, "out")
            (partial / "data").mkdir(parents=True)
            for split in data.splits:
                _write_split(data, split, partial / "data", progress)
            (partial / "README.md").write_text(_CARD)
            partial.replace(out)
    except (OSError, UnreadableImage) as error:
        raise UserError(f"Cannot write {out}: {error}") from None


def _write_split(data: DetectionData, split: str, folder: Path, progress: Progress) -> None:
    id_types = {rows.features["image_id"].dtype for rows in data.splits.values()}
    described = features(data.classes, id_types.pop() if len(id_types) == 1 else "string")  # splits must agree
    described["image"] = Image()
    del described["checksum"]
    schema = described.arrow_schema
    schema = schema.with_metadata({**schema.metadata, OWN_IDS_KEY: json.dumps(data.category_ids_of(split))})

    table = data.splits[split].data.table.select(schema.names)
    paths = [image["path"] for image in table["image"].to_pylist()]
    ends = np.cumsum([Path(path).stat().st_size for path in paths])
    shards = _runs(np.arange(len(table)), ends // SHARD_BYTES)
    for number, shard in enumerate(shards):
        name = f"{_HUB_NAMES.get(split, split)}-{number:05}-of-{len(shards):05}.parquet"
        with pq.ParquetWriter(folder / name, schema) as writer:
            for rows in _runs(shard, ends[shard] // _GROUP_BYTES):
                group = table.slice(rows[0], len(rows))
                contents = pa.array([read_bytes(paths[row]) for row in rows])
                images = pa.StructArray.from_arrays([contents, group["file_name"].combine_chunks()], ["bytes", "path"])
                writer.write_table(group.set_column(0, "image", images).cast(schema))
                progress(int(rows[-1]) + 1, len(table))


def _runs(rows: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, np.flatnonzero(np.diff(keys)) + 1)


_CARD = """\
---
task_categories:
- object-detection
---

Each row is an image and its `objects`. A `bbox` is left, top, width and height, in pixels of the upright image.
`category` carries the class names. `masks` holds polygons (x, y, x, y, ... in pixels) or COCO's compressed run lengths.
"""
