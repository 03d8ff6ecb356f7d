"""Decodes batches ahead of their use.

Workers are threads. Decoding releases the GIL, and threads need no /dev/shm, no copy of the labels or of the
image cache, and cannot outlive their rank.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np

from yolo_accel.data.ahead import ahead
from yolo_accel.data.images import UnreadableImage
from yolo_accel.data.samples import Samples


def _refuse(error: UnreadableImage, share_of: int) -> None:
    raise error


@dataclass(frozen=True)
class Loader:
    samples: Samples
    workers: int
    reading: Callable[[str], AbstractContextManager[object]] = nullcontext  # entered with each file's name
    unreadable: Callable[[UnreadableImage, int], None] = _refuse  # called with the error and the split's size

    def pixels(self, index: int) -> np.ndarray | None:
        """The shrunk image, or None if it has gone or been damaged since the scan."""
        with self.reading(self.samples.name(index)):
            try:
                return self.samples.pixels(index)
            except UnreadableImage as error:
                self.unreadable(error, len(self.samples))
                return None

    def ahead[Job, Result](self, load: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
        return ahead(load, jobs, self.workers)
