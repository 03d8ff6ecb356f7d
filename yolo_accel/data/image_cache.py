"""Keeps shrunk images, so that later epochs decode nothing. A cache returns the very pixels that it was given."""

import io
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import xxhash

from yolo_accel.data import eviction
from yolo_accel.data.places import cache_folder
from yolo_accel.files import write_whole

MEMORY_SHARE = 0.4  # of what is free
DISK_SHARE = 0.25
WORTH_DISK = 4  # pixels in the file for each one kept: below that, decoding costs little more than reading


class MemoryCache:
    """Takes images until its budget is spent."""

    def __init__(self, budget: float) -> None:
        self._budget = budget
        self._images: dict[int, np.ndarray] = {}
        self._lock = threading.Lock()

    def get(self, index: int) -> np.ndarray | None:
        return self._images.get(index)

    def put(self, index: int, pixels: np.ndarray, content: bytes) -> None:
        with self._lock:
            if pixels.nbytes <= self._budget and index not in self._images:
                self._budget -= pixels.nbytes
                self._images[index] = pixels


class DiskCache:
    """A file for each image, named by its checksum, so that ranks and later runs share it."""

    def __init__(self, folder: Path, checksums: np.ndarray) -> None:
        self._folder, self._checksums = folder, checksums

    def path(self, index: int) -> Path:
        return self._folder / f"{self._checksums[index]:016x}.npy"

    def get(self, index: int) -> np.ndarray | None:
        try:
            return np.load(self.path(index))
        except (OSError, ValueError, EOFError):
            return None

    def put(self, index: int, pixels: np.ndarray, content: bytes) -> None:
        if xxhash.xxh3_64_intdigest(content) != self._checksums[index]:
            return  # edited since the scan: not the image that this name stands for
        np.save(file := io.BytesIO(), pixels)
        with suppress(OSError):  # a full disk costs only speed
            write_whole(self.path(index), file.getvalue())


def image_cache(
    kind: str, long_side: int, sizes: np.ndarray, checksums: np.ndarray, share: float
) -> MemoryCache | DiskCache:
    """`auto` is memory if every image fits, else disk if the photos are large and fit, else what memory holds."""
    if kind == "none":
        return MemoryCache(0)
    budget = free_memory() * MEMORY_SHARE * share
    kept_pixels = (long_side**2 * (sizes.min(axis=1) / sizes.max(axis=1))).sum()
    large_photos = sizes.prod(axis=1, dtype=float).sum() >= WORTH_DISK * kept_pixels
    if kind == "disk" or (kind == "auto" and 3 * kept_pixels > budget and large_photos):
        folder = cache_folder() / "images" / f"{long_side}-{xxhash.xxh3_128_hexdigest(np.sort(checksums).tobytes())}"
        eviction.use(folder)
        disk = DiskCache(folder, checksums)
        missing = np.mean([not disk.path(index).exists() for index in range(0, len(sizes), 1 + len(sizes) // 200)])
        if 3 * kept_pixels * missing <= shutil.disk_usage(cache_folder()).free * DISK_SHARE:
            return disk
    return MemoryCache(budget)


def free_memory() -> int:
    """Bytes that this process may yet take. In a container, psutil sees the host's memory and not the limit."""
    free = psutil.virtual_memory().available
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # absent, or "max"
            free = min(free, int(Path(limit).read_text()) - psutil.Process().memory_info().rss)
    return free
