"""What the steps came to. On a GPU each result is read one step late, so that the host never waits for the device."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import zip_longest
from typing import NamedTuple

import torch
from torch import Tensor

from yolo_accel.data.order import Order
from yolo_accel.data.samples import Samples
from yolo_accel.distributed.group import Group
from yolo_accel.errors import Halt
from yolo_accel.runs.timing import IN_STEPS
from yolo_accel.training.learner import Tail, step_mark
from yolo_accel.training.progress import Progress

MOST_SKIPPED_IN_A_ROW = 12
SAMPLES_NAMED = 8


class Entry(NamedTuple):
    step: int
    tail: Tensor  # on the host
    arrived: torch.cuda.Event | None


class Ledger:
    def __init__(self, progress: Progress, order: Order, samples: Samples, group: Group, device: torch.device) -> None:
        self.progress, self.order, self.samples, self.group = progress, order, samples, group
        self.on_gpu = device.type == "cuda"
        self.stop_at = math.inf  # every rank arrives at the same step
        self._pending: deque[Entry] = deque()
        self._device_spans: deque[list[torch.cuda.Event]] = deque()
        group.stopwatch.start()

    @contextmanager
    def own_work(self, step: int) -> Iterator[None]:
        """Time what this rank does without the others, which is how a straggler is found."""
        slot, began, span = self.group.watch.slot, time.monotonic(), [self._event()]
        yield
        slot.images += len(range(self.group.rank, self.order.count(step), self.group.ranks))
        if self.on_gpu:
            self._device_spans.append([*span, self._event()])  # type: ignore[list-item]
        else:  # a GPU's host may be held up behind the all-reduce, which is no work of its own
            slot.busy_s += time.monotonic() - began

    def record(self, tail: Tensor) -> None:
        self._pending.append(
            Entry(self.progress.step, tail.to("cpu", non_blocking=self.on_gpu, copy=True), self._event())
        )
        self.progress.step += 1
        self.settle(leave=self.on_gpu)

    def settle(self, leave: int = 0) -> None:
        while len(self._pending) > leave:
            step, tail, arrived = self._pending.popleft()
            if arrived:
                # NCCL's all-reduce returned at once. This is where a rank really waits for the others.
                with self.group.watch.waiting("all-reduce", count=0) if self.group.ranks > 1 else nullcontext():
                    arrived.synchronize()
                began, ended = self._device_spans.popleft()
                self.group.watch.slot.busy_s += began.elapsed_time(ended) / 1000
            self._book(step, Tail.over(tail, self.group.ranks))
        self.book_time(wait=not leave)

    def book_time(self, wait: bool = True) -> None:
        tally = self.progress.tally
        for part, seconds in self.group.stopwatch.laps(wait):
            tally.spent[part] = tally.spent.get(part, 0) + seconds
            tally.seconds += seconds * (part in IN_STEPS)

    def _book(self, step: int, tail: Tail) -> None:
        if tail.steps.tolist() != [step_mark(step)] * self.group.ranks:
            with self.group.watch.waiting("all-reduce", count=0):
                raise RuntimeError(f"Gradients of different steps were summed: {(tail.steps - 1).int().tolist()}.")
        if tail.stop:
            self.stop_at = min(self.stop_at, step + 1 + self.on_gpu)
        progress, tally = self.progress, self.progress.tally
        tally.images += self.order.count(step)
        progress.skipped_in_a_row = progress.skipped_in_a_row + 1 if tail.skipped else 0
        if tail.skipped:
            self._skipped(step, tail.non_finite.nonzero().flatten().tolist())
        else:
            tally.losses = [
                total + term for total, term in zip_longest(tally.losses, tail.losses.tolist(), fillvalue=0)
            ]
            tally.normaliser += max(1.0, tail.normaliser.item())

    def _skipped(self, step: int, ranks: list[int]) -> None:
        first = ranks[0] if ranks else 0
        if self.group.rank != first:
            return
        indices = self.order.indices(step)[: self.order.count(step)][first :: self.group.ranks].tolist()
        names = ", ".join(map(self.samples.name, indices[:SAMPLES_NAMED])) + ", ..." * (len(indices) > SAMPLES_NAMED)
        if self.progress.skipped_in_a_row >= MOST_SKIPPED_IN_A_ROW:
            raise Halt(
                "non_finite",
                f"{self.progress.skipped_in_a_row} steps in a row were not finite, up to step {step}."
                f" Rank {first}'s samples in that step: {names}.",
                "If those samples are sound, resume with --precision fp32, or start again with a lower --lr.",
            )
        if ranks:
            cause = f"All ranks skipped step {step}: a loss, gradient or statistic was not finite on rank {first}."
            self.group.watch.incident("non_finite", f"{cause} Its samples: {names}.")

    def _event(self) -> torch.cuda.Event | None:
        if not self.on_gpu:
            return None
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event
