"""The text of a model file."""

from pathlib import Path

from yolo_accel.errors import UserError

MOST_BYTES = 2**20
MOST_LAYERS = 1000


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise UserError(f"{path} is past the limit of {MOST_BYTES:,} bytes for a model file.")
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"Cannot read {path} as UTF-8 text: {error}") from None
