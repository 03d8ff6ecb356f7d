"""Gives each epoch's metrics to the caller's functions, once in the life of a run."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from copy import deepcopy
from typing import cast

from yolo_accel.api.outcomes import Metrics
from yolo_accel.files import write_whole
from yolo_accel.runs.folder import Run

Callback = Callable[[Metrics], object]
MARK = "callbacks.epoch"  # in the run's folder: the last epoch that callbacks were given


class Callbacks:
    """A restart does some epochs again, and a stop may come an epoch late. The mark covers both, across calls."""

    def __init__(self, functions: Sequence[Callback], run: Run, is_new: bool) -> None:
        self._functions, self._run = functions, run
        self._stamp: tuple[int, int] | None = None
        given = len(run.metrics())
        with suppress(OSError, ValueError):
            given = 0 if is_new else int((run.path / MARK).read_text())
        self._mark(given)

    def due(self) -> list[Metrics]:
        with suppress(OSError):
            status = (self._run.path / "metrics.jsonl").stat()
            if self._functions and self._stamp != (stamp := (status.st_mtime_ns, status.st_size)):
                self._stamp = stamp
                return cast(list[Metrics], self._run.metrics()[self._given :])
        return []

    def give(self, metrics: Metrics) -> None:
        """To all of them, in order, even if one raises."""
        self._mark(metrics["epoch"])
        with ExitStack() as calls:
            for function in reversed(self._functions):
                calls.callback(function, deepcopy(metrics))

    def _mark(self, epoch: int) -> None:
        self._given = epoch
        if self._functions:
            with suppress(OSError):  # rank 0 reports a full or missing disk
                write_whole(self._run.path / MARK, f"{epoch}\n".encode())
