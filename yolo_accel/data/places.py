"""Where caches live: never in the user's data."""

import os
from pathlib import Path

import platformdirs
import xxhash

from yolo_accel.errors import UserError


def cache_folder() -> Path:
    folder = Path(os.environ.get("YOLO_ACCEL_CACHE") or platformdirs.user_cache_dir("yolo-accel")).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unusable_cache(error) from None
    return folder


def keep(folder: Path, content: bytes | memoryview) -> Path:
    """Store bytes under a name made from them, so that a run that is reading the file never sees it change."""
    path = folder / xxhash.xxh3_128_hexdigest(content)
    if not path.exists() or path.stat().st_size != len(content):
        folder.mkdir(exist_ok=True)
        path.write_bytes(content)
    return path


def unusable_cache(error: OSError) -> UserError:
    return UserError(f"Cannot write the cache: {error}", "Set YOLO_ACCEL_CACHE to a folder that has room.")
