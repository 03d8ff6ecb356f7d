"""`push`."""

from yolo_accel.errors import UserError


def push() -> None:
    """Not built yet."""
    raise UserError("`push` is not built yet.")
