"""`predict`."""

from yolo_accel.errors import UserError


def predict() -> None:
    """Not built yet."""
    raise UserError("`predict` is not built yet.")
