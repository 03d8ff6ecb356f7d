"""Saves a data set that was given as a Python object, so that other processes and a later `resume` can read it."""

import json
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import xxhash
from datasets import Dataset, DatasetDict

from yolo_accel.data import eviction
from yolo_accel.data.places import cache_folder
from yolo_accel.errors import UserError

_ORIGIN_FILE = "origin.json"


class Origin(NamedTuple):
    version: str
    folder: str  # what the relative paths in a column of text start from


def splits_of(dataset: Dataset | Mapping[str, Dataset]) -> DatasetDict:
    splits = dataset if isinstance(dataset, Mapping) else {"train": dataset}
    if not splits or not all(isinstance(split, Dataset) for split in splits.values()):
        raise UserError(
            "The data is not a path, a Dataset or a DatasetDict.", "Load a Hugging Face data set without streaming."
        )
    if odd := [name for name in map(str, splits) if not re.fullmatch(r"[^/\\.][^/\\]*", name)]:
        raise UserError(f"A split cannot be called {odd[0]!r}, since it names a folder.", "Rename it.")
    return DatasetDict({str(name): split for name, split in splits.items()})


def version(splits: Mapping[str, Dataset]) -> str:
    return xxhash.xxh3_128_hexdigest(repr({str(name): rows._fingerprint for name, rows in splits.items()}).encode())


def store(splits: DatasetDict, folder: Path | None = None) -> Path:
    """As Arrow, in the cache unless a folder is given. The files of an `Image` column are copied in."""
    if folder is None:
        eviction.use(folder := store(splits, cache_folder() / "datasets" / version(splits)))
        return folder
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        empty = {name: 1 for name, split in splits.items() if not len(split)}  # with no file, it could not be loaded
        splits.with_format(None).save_to_disk(partial, num_shards=empty)
        (partial / _ORIGIN_FILE).write_text(json.dumps(Origin(version(splits), str(Path.cwd()))._asdict()))
        shutil.rmtree(folder, ignore_errors=True)
        return partial.rename(folder)
    except OSError as error:
        raise UserError(
            f"Cannot save the data set in {folder}: {error}",
            "Every image file that it names must be there, and the disk needs room for a copy of them.",
        ) from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def origin_of(folder: str | Path) -> Origin | None:
    """None for a folder that `store` has not written."""
    with suppress(OSError, ValueError, TypeError):
        return Origin(**json.loads(Path(folder, _ORIGIN_FILE).read_bytes()))
    return None
