"""Writes that leave the old file or the new one, never a part."""

import os
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

RENAME_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0)  # seconds


def write_whole(path: Path, content: bytes, durable: bool = False) -> None:
    """`durable` also survives a power cut, at the cost of waiting for the disk."""
    partial = path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        rename(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def rename(source: Path, target: Path) -> Path:
    """Windows refuses while a reader or a virus scanner has either open, which is seldom for long."""
    for pause in RENAME_PAUSES:
        with suppress(PermissionError):
            return source.replace(target)
        time.sleep(pause)
    return source.replace(target)
