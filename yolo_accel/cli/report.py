"""`report`."""

from yolo_accel.errors import UserError


def report() -> None:
    """Not built yet."""
    raise UserError("`report` is not built yet.")
