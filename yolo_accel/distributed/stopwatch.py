"""Where a rank's time goes. On a GPU it is told by events in the device's own stream, so no step waits for it."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from yolo_accel.runs.timing import Part


class Stopwatch:
    """Every moment belongs to one part: compute, unless it is being spent on another."""

    def __init__(self, device: torch.device) -> None:
        self.on_gpu = device.type == "cuda"
        self._part: Part = "compute"
        self._marks: deque[tuple[Part, Any]] = deque()  # each part, and the time or the event at which it began

    def start(self) -> None:
        self._marks.clear()
        self._mark(self._part)

    @contextmanager
    def spending(self, part: Part) -> Iterator[None]:
        outer = self._part
        self._mark(part)
        try:
            yield
        finally:
            self._mark(outer)

    def drawing[Item](self, items: Iterable[Item], part: Part) -> Iterator[Item]:
        """Count the making of each item, and not its use."""
        outer = self._part
        self._mark(part)
        for item in items:
            self._mark(outer)
            yield item
            self._mark(part)
        self._mark(outer)

    def laps(self, wait: bool) -> Iterator[tuple[Part, float]]:
        """The seconds that have not been told yet. Without `wait`, only as far as the device has come."""
        self._mark(self._part)
        if self.on_gpu and wait:
            self._marks[-1][1].synchronize()
        while len(self._marks) > 1 and (not self.on_gpu or self._marks[1][1].query()):
            (part, began), (_, ended) = self._marks.popleft(), self._marks[0]
            yield part, began.elapsed_time(ended) / 1000 if self.on_gpu else ended - began

    def _mark(self, part: Part) -> None:
        self._part = part
        if self.on_gpu:
            (event := torch.cuda.Event(enable_timing=True)).record()
        self._marks.append((part, event if self.on_gpu else time.monotonic()))
