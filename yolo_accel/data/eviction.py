"""Keeps the cache from growing for ever, and never takes from it what a running process may need.

An entry is a folder with a mark, which each use touches. Each process that uses the cache holds a lock, named for the
time at which it took it. So whatever was last used before the oldest of those locks is in nobody's use, on any host.
"""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

from filelock import BaseFileLock, FileLock, Timeout

from yolo_accel.data.places import cache_folder

MARK = ".last-used"  # nothing without one is removed: the cache may have been pointed at a folder of the user's
MOST_IDLE_BYTES = 20 * 2**30
IDLE_DISK_SHARE = 0.1
CLOCKS_DIFFER_BY = 600  # seconds, between hosts and their file server


def use(entry: Path) -> None:
    """Make the entry if need be, and keep it for as long as this process lives."""
    with suppress(OSError):  # a cache that cannot be written can still be read
        _lock_for_life(cache_folder())
        entry.mkdir(parents=True, exist_ok=True)
        (entry / MARK).touch()


def is_idle(entry: Path) -> bool:
    with suppress(OSError):
        return (entry / MARK).stat().st_mtime < _in_use_since()
    return False


def evict(tick: Callable[[], object]) -> None:
    """Of the idle entries, keep the most lately used that fit. `tick` is called for each file."""
    root = cache_folder()
    room, evicted = min(MOST_IDLE_BYTES, IDLE_DISK_SHARE * shutil.disk_usage(root).total), root / ".evicted"
    with suppress(OSError):  # another process is evicting too
        since = _in_use_since()
        used = {mark: mark.stat().st_mtime for mark in root.glob(f"[a-z]*/*/{MARK}")}
        for mark in sorted((mark for mark in used if used[mark] < since), key=used.__getitem__, reverse=True):
            if (size := sum(_for_each_file(mark.parent, os.path.getsize, tick))) <= room:
                room -= size
            elif mark.stat().st_mtime == used[mark]:
                evicted.mkdir(exist_ok=True)
                mark.parent.rename(evicted / uuid4().hex)  # at once, so that nobody begins to use half an entry
        _for_each_file(evicted, os.unlink, tick)
        shutil.rmtree(evicted)


def _for_each_file(folder: Path, work: Callable, tick: Callable[[], object]) -> list:
    results = []
    for parent, _, names in os.walk(folder):
        for name in names:
            results.append(work(f"{parent}/{name}"))
            tick()
    return results


@cache
def _lock_for_life(root: Path) -> BaseFileLock:
    (root / ".users").mkdir(exist_ok=True)
    lock = FileLock(root / ".users" / f"{int(time.time())}-{uuid4().hex}", thread_local=False)
    lock.acquire()
    return lock


def _in_use_since() -> float:
    """It also clears away the locks of processes that have ended."""
    oldest = time.time()
    for path in (cache_folder() / ".users").glob("[0-9]*-*"):
        taken = int(path.name.partition("-")[0])
        if taken > time.time() - CLOCKS_DIFFER_BY or _is_held(path):  # a new one may be about to be locked
            oldest = min(oldest, taken)
        else:
            path.unlink(missing_ok=True)
    return oldest - CLOCKS_DIFFER_BY


def _is_held(path: Path) -> bool:
    with suppress(Timeout, PermissionError), FileLock(path, timeout=0):  # another user's cannot be tried
        return False
    return True
