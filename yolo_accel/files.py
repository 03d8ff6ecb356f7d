"""Writes that leave the old file or the new one, never a part."""

import os
from pathlib import Path
from uuid import uuid4


def write_whole(path: Path, content: bytes, durable: bool = False) -> None:
    """`durable` also survives a power cut, at the cost of waiting for the disk."""
    partial = path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
