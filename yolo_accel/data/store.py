"""Keeps a scan until any file that it looked at changes. Of a node's processes, one scans while the rest wait."""

import json
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import pyarrow as pa
import xxhash
from filelock import FileLock, Timeout

from yolo_accel.data import eviction
from yolo_accel.data.disk import Disk, Progress, Seen
from yolo_accel.data.places import cache_folder, keep
from yolo_accel.data.scan import Scan, Summary
from yolo_accel.files import write_whole

_POLL_SECONDS = 0.2


def cached_scan(key: object, progress: Progress, make: Callable[[Disk, Path], Scan]) -> Scan:
    """`make` gets the disk to read through, and a folder for embedded images. The tables are memory-mapped."""
    folder = cache_folder() / "scans" / xxhash.xxh3_128_hexdigest(ascii(key).encode())
    was_idle = eviction.is_idle(folder)
    eviction.use(folder)
    if stored := _if_fresh(folder, progress):
        return stored
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    while not _acquired(lock):
        progress(*_others_progress(folder))
    try:
        if stored := _if_fresh(folder, progress):
            return stored
        disk = Disk(_shared(progress, folder))
        eviction.evict(lambda: progress(0, 0))
        if was_idle:  # copies of images that the data may no longer hold
            shutil.rmtree(folder / "images", ignore_errors=True)
        for source in Path(__file__).parent.rglob("*.py"):
            disk.watch(str(source))  # another version of the checks may find something else
        return _opened(folder, _write(folder, make(disk, folder / "images"), disk.seen))
    finally:
        lock.release()
        pa.default_memory_pool().release_unused()


def _acquired(lock: FileLock) -> bool:
    try:
        return bool(lock.acquire(timeout=_POLL_SECONDS))
    except Timeout:
        return False


def _shared(progress: Progress, folder: Path) -> Progress:
    """Progress that also reaches the processes that wait."""
    written = 0.0

    def report(done: int, total: int) -> None:
        nonlocal written
        if time.monotonic() - written > _POLL_SECONDS:
            written = time.monotonic()
            (folder / "progress").write_text(f"{done} {total}")
        progress(done, total)

    return report


def _others_progress(folder: Path) -> tuple[int, int]:
    with suppress(OSError, ValueError):
        done, total = map(int, (folder / "progress").read_text().split())
        return done, total
    return 0, 0


def _if_fresh(folder: Path, progress: Progress) -> Scan | None:
    with suppress(OSError, ValueError, KeyError, TypeError, msgspec.ValidationError):  # absent, damaged, or replaced
        index = json.loads((folder / "index.json").read_bytes())
        if Disk(progress).unchanged_since(Seen(*index["seen"])):
            return _opened(folder, index)
    return None


def _opened(folder: Path, index: dict) -> Scan:
    files = {name: pa.memory_map(str(folder / "tables" / file)) for name, file in index["tables"]}
    tables = {name: pa.ipc.open_file(file).read_all() for name, file in files.items()}
    return Scan(msgspec.convert(index["summary"], Summary), tables)


def _write(folder: Path, scan: Scan, seen: Seen) -> dict:
    """Tables are named by content and the index is renamed into place, so a reader sees one whole scan or another.

    A table that comes out the same is left alone: on NFS, a run on another host may have it mapped.
    """
    files = {}
    for name, table in scan.tables.items():
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table)
        files[name] = keep(folder / "tables", memoryview(sink.getvalue())).name
    index = {"summary": msgspec.to_builtins(scan.summary), "tables": list(files.items()), "seen": seen}
    write_whole(folder / "index.json", json.dumps(index).encode())
    for path in [path for path in (folder / "tables").glob("*") if path.name not in files.values()]:
        with suppress(OSError):  # Windows keeps a file that another run has mapped
            path.unlink()
    return index
