"""`export`."""

from yolo_accel.errors import UserError


def export() -> None:
    """Not built yet."""
    raise UserError("`export` is not built yet.")
