"""The user's files, read-only. All that a scan looks at is recorded, so that a later start can notice any edit."""

# Paths are strings here: at a few hundred thousand files, pathlib would take longer than the disk.
# ruff: noqa: PTH110, PTH112, PTH116

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import NamedTuple

from yolo_accel.data import limits
from yolo_accel.errors import UserError

Progress = Callable[[int, int], object]
_CHUNK = 32
_THREADS = 8  # more than the cores, since the slow case is a slow disk


class FileFault(UserError):
    """One file cannot be used. `kind` is the finding that it counts as."""

    def __init__(self, path: str, reason: str, kind: str = "unreadable_labels") -> None:
        super().__init__(f"{path}: {reason}")
        self.kind = kind


class Listing(NamedTuple):
    folders: list[str]
    files: list[str]


class Seen(NamedTuple):
    """What a scan's result depends on, by path."""

    stamps: dict[str, str]
    kinds: dict[str, str]
    listings: dict[str, Listing]


class Disk:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.seen = Seen({}, {}, {})

    def kind(self, path: str) -> str:
        """`folder`, `file`, or nothing."""
        if path not in self.seen.kinds:
            self.seen.kinds[path] = _kind(path)
        return self.seen.kinds[path]

    def listing(self, folder: str) -> Listing:
        """Sorted names, without hidden files and archivers' litter. Empty if there is no such folder."""
        if folder not in self.seen.listings:
            self.seen.listings[folder] = _listing(folder)
            self.progress(0, 0)
        return self.seen.listings[folder]

    def walk(self, folder: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, list[str]]]:
        """Each folder from this one down, with its files. Links are followed, but not in circles."""
        if len(above) > limits.NESTING:
            raise UserError(f"{folder} is nested deeper than the limit of {limits.NESTING} folders.")
        if (real := os.path.realpath(folder)) not in above:
            folders, files = self.listing(folder)
            yield folder, files
            for name in folders:
                yield from self.walk(f"{folder}/{name}", (*above, real))

    def watch(self, path: str) -> None:
        """Depend on a file that a library reads."""
        self.seen.stamps[path] = _stamp_at(path)

    def read(self, path: str, limit: int) -> bytes:
        try:
            descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0))
            try:
                status = os.fstat(descriptor)
                self.seen.stamps[path] = _stamp(status)
                if not stat.S_ISREG(status.st_mode):
                    raise FileFault(path, "not a regular file")
                if status.st_size > limit:
                    raise FileFault(path, f"over the limit of {limit // limits.MIB:,} MiB", "oversized_file")
                content = os.read(descriptor, status.st_size)
                while len(content) < status.st_size and (more := os.read(descriptor, status.st_size)):
                    content += more
                return content
            finally:
                os.close(descriptor)
        except (OSError, ValueError) as error:
            self.watch(path)
            raise FileFault(path, getattr(error, "strerror", None) or str(error)) from None

    def text(self, path: str, limit: int) -> str:
        try:
            text = self.read(path, limit).decode("utf-8-sig")
        except UnicodeDecodeError:
            text = "\0"
        if "\0" in text:  # UTF-16 without a mark passes for UTF-8
            raise FileFault(path, "not UTF-8 text", "not_utf8")
        return text

    def lines(self, path: str, limit: int) -> list[str]:
        """Those that are not blank, stripped."""
        return [line.strip() for line in self.text(path, limit).splitlines() if line.strip()]

    def each[Item, Result](
        self, work: Callable[[Item], Result], items: Sequence[Item], before: int = 0, total: int = 0
    ) -> list[Result]:
        """`map`, in threads, with progress. The items may be a part of a larger job, of which `before` are done."""
        results: list[Result] = []
        pool = ThreadPoolExecutor(_THREADS, "scan")
        try:
            for done in pool.map(lambda chunk: [work(item) for item in chunk], batched(items, _CHUNK)):
                results += done
                self.progress(before + len(results), total or len(items))
        finally:
            pool.shutdown(cancel_futures=True)
        return results

    def unchanged_since(self, seen: Seen) -> bool:
        return (
            all(_kind(path) == kind for path, kind in seen.kinds.items())
            and all(list(self.listing(folder)) == list(listing) for folder, listing in seen.listings.items())
            and self.each(_stamp_at, list(seen.stamps)) == list(seen.stamps.values())
        )


def _kind(path: str) -> str:
    return "folder" if os.path.isdir(path) else "file" if os.path.exists(path) else ""


def _listing(folder: str) -> Listing:
    listing = Listing([], [])
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name[0] != "." and entry.name not in ("__MACOSX", "@eaDir"):
                    (listing.folders if entry.is_dir() else listing.files).append(entry.name)
    except (OSError, ValueError):
        pass
    return Listing(*map(sorted, listing))


def _stamp(status: os.stat_result) -> str:
    """The change time betrays an edit that put the modification time back."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _stamp_at(path: str) -> str:
    try:
        return _stamp(os.stat(path))
    except (OSError, ValueError):
        return ""
