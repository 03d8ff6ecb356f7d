"""Images that have gone or been damaged since the scan. A few are left blank, and many stop the run."""

from pathlib import Path

from yolo_accel.data.images import UnreadableImage
from yolo_accel.distributed.watch import Watch
from yolo_accel.errors import Halt

ALWAYS_TOLERATED, TOLERATED_SHARE = 3, 0.05


class BadImages:
    def __init__(self, watch: Watch, split: str) -> None:
        self.watch, self.split = watch, split
        self.names: set[str] = set()

    def __call__(self, error: UnreadableImage, split_size: int) -> None:
        if error.name in self.names:
            return
        self.names.add(error.name)
        # The first line is the same after a restart, when the image no longer has a path, so it is said once.
        headline = f"The run goes on without the {self.split} image {Path(error.name).name}, which cannot be read."
        self.watch.incident("bad_image", f"{headline}\n{error}")
        if len(self.names) > max(ALWAYS_TOLERATED, TOLERATED_SHARE * split_size):
            raise Halt(
                "bad_image",
                f"{len(self.names)} of {split_size} images can no longer be read, the last being {error}.",
                "Put the data back, or check its disk or mount, and resume.",
            )
