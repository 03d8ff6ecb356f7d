"""Where caches live: never in the user's data."""

import os
from pathlib import Path

import platformdirs

from yolo_accel.errors import UserError


def cache_folder() -> Path:
    folder = Path(os.environ.get("YOLO_ACCEL_CACHE") or platformdirs.user_cache_dir("yolo-accel")).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise unusable_cache(error) from None
    return folder


def unusable_cache(error: OSError) -> UserError:
    return UserError(f"Cannot write the cache: {error}", "Set YOLO_ACCEL_CACHE to a folder that has room.")
