"""Opens Hugging Face data in any of its forms, as splits of rows. `columns` reads the rows."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple

import datasets
import msgspec
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset, Features

from yolo_accel.data import limits, python_sets
from yolo_accel.data.disk import FileFault, Progress
from yolo_accel.data.draft import Reading
from yolo_accel.data.options import DataOptions
from yolo_accel.data.readers import paths
from yolo_accel.errors import UserError

OWN_IDS_KEY = b"category_ids"  # in the metadata of Parquet files that `convert` writes
_ROWS_AT_ONCE = 64
_BYTES_OF_PROGRESS = 16_384  # more than a progress bar writes
_SHARD_NUMBER = re.compile(r"[-_.]?\d+(-of-\d+.*)?$")


class Shard(NamedTuple):
    origin: str  # for messages
    folder: str  # what relative image paths start from
    features: Features  # empty where the rows are untyped
    length: int
    rows: Callable[[], Iterable[dict[str, Any]]]
    own_ids: list[int | str] | None = None


def download(source: str, options: DataOptions, progress: Progress) -> Mapping[str, Dataset]:
    """From the Hub or its cache. Their locks and some requests have no timeout, so only writing is progress."""
    loaded: Future[Mapping[str, Dataset]] = Future()

    def load() -> None:
        try:
            with _quietly():
                loaded.set_result(datasets.load_dataset(source, options.data_config, revision=options.data_revision))
        except Exception as error:  # it raises a dozen kinds, from four libraries
            loaded.set_exception(error)

    written = _bytes_written()
    Thread(target=load, name="download", daemon=True).start()
    while wait([loaded], timeout=0.25).not_done:
        if written is None or _bytes_written() > written + _BYTES_OF_PROGRESS:
            written = _bytes_written()
            progress(0, 0)
    if error := loaded.exception():
        raise UserError(
            f"{source} is no file or folder here, and cannot be loaded from the Hub: {error}",
            "Check the path or the id. --data-config and --data-revision choose a version; private sets need HF_TOKEN.",
        )
    return loaded.result()


def _bytes_written() -> Any:
    """By this process. None on macOS, which does not say."""
    counters = psutil.Process().io_counters() if hasattr(psutil.Process, "io_counters") else None
    return counters and getattr(counters, "write_chars", counters.write_bytes)


def of_datasets(splits: Mapping[str, Dataset], origin: str, folder: str = "") -> dict[str, list[Shard]]:
    def shard(name: str, split: Dataset) -> Shard:
        batches = split.with_format("arrow").iter(_ROWS_AT_ONCE)
        return Shard(f"{origin}[{name}]", folder or origin, split.features, len(split), lambda: _rows(batches, origin))

    return {str(name): [shard(name, split)] for name, split in splits.items()}


def of_saved(reading: Reading, root: str) -> dict[str, list[Shard]]:
    """What `save_to_disk` wrote."""
    for folder, files in reading.disk.walk(root):
        for name in files:
            reading.disk.watch(f"{folder}/{name}")
    with _naming(root), _quietly():
        saved = datasets.load_from_disk(root)
    origin = python_sets.origin_of(root)
    return of_datasets(saved if isinstance(saved, Mapping) else {"train": saved}, root, origin.folder if origin else "")


def of_files(reading: Reading, root: str, files: list[str]) -> dict[str, list[Shard]]:
    """Parquet and metadata.jsonl files, whose names or folders give the split, below any for the configuration."""
    configs: dict[str, dict[str, list[str]]] = {}
    for path in files:
        *folders, name = path[len(root) + 1 :].split("/")
        parts = [*folders, _SHARD_NUMBER.sub("", paths.stem(name))]
        at = max((at for at, part in enumerate(parts) if paths.split_of(part)), default=len(folders))
        own = "/".join(part for part in parts[:at] if part != "data") or "default"
        configs.setdefault(own, {}).setdefault(parts[at] or "data", []).append(path)
    config = reading.options.data_config
    if len(configs) > 1 and config not in configs:
        raise UserError(f"{root} holds several configurations: {', '.join(configs)}.", "Choose one with --data-config.")
    splits = configs.get(config or "") or next(iter(configs.values()))
    shards = {
        split: [(_parquet if path.lower().endswith(".parquet") else _json_lines)(reading, path) for path in found]
        for split, found in splits.items()
    }
    return _by_image_folder(shards["metadata"][0]) if files == [f"{root}/metadata.jsonl"] else shards


def _by_image_folder(shard: Shard) -> dict[str, list[Shard]]:
    """One metadata file may serve all the splits' folders."""
    splits = [paths.split_of(str(row.get("file_name")).rpartition("/")[0]) or "other" for row in shard.rows()]

    def rows_of(name: str) -> list[dict[str, Any]]:
        return [row if split == name else {} for row, split in zip(shard.rows(), splits, strict=True)]

    return {name: [shard._replace(rows=partial(rows_of, name))] for name in sorted(set(splits)) if any(rows_of(name))}


def _parquet(reading: Reading, path: str) -> Shard:
    def batches() -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(path) as file:
            for group in range(file.num_row_groups):  # one at a time, or Arrow reads ahead through the whole file
                yield from file.iter_batches(_ROWS_AT_ONCE, [group])

    reading.disk.watch(path)
    with _naming(path), pq.ParquetFile(path) as file:
        metadata = file.schema_arrow.metadata or {}
        return Shard(
            path,
            Path(path).parent.as_posix(),
            Features.from_arrow_schema(file.schema_arrow),
            file.metadata.num_rows,
            lambda: _rows(batches(), path),
            json.loads(metadata.get(OWN_IDS_KEY, "null")),
        )


def _json_lines(reading: Reading, path: str) -> Shard:
    """An imagefolder's metadata. Blank and refused lines become empty rows, so that rows count as lines do."""
    rows = []
    for number, line in enumerate(re.split(r"\r\n?|\n", reading.disk.text(path, limits.INDEX_BYTES)), 1):
        try:
            rows.append(msgspec.json.decode(line, type=dict) if line.strip() else {})
        except (msgspec.DecodeError, RecursionError) as error:
            reading.findings.add("bad_object", f"{path}:{number}: {error}")
            rows.append({})
    return Shard(path, Path(path).parent.as_posix(), Features(), len(rows), lambda: rows)


def _rows(batches: Iterable[pa.Table | pa.RecordBatch], origin: str) -> Iterator[dict[str, Any]]:
    with _naming(origin):
        for batch in batches:
            yield from batch.to_pylist()


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
        raise FileFault(path, f"{error} (Is it cut short, or a Git LFS pointer?)") from None


@contextmanager
def _quietly() -> Iterator[None]:
    shown = not datasets.are_progress_bars_disabled()
    datasets.disable_progress_bars()
    try:
        yield
    finally:
        if shown:
            datasets.enable_progress_bars()
