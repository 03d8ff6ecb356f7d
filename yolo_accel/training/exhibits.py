"""What rank 0 keeps for the report: how the best weights did, and a few augmented images.

Nothing is worked out until a save, so the saver's budget covers it. Pictures are made on another thread.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import msgspec
import numpy as np
from torch import Tensor

from yolo_accel.data.batches import Batch
from yolo_accel.data.images import UnreadableImage
from yolo_accel.data.schedule import Schedule
from yolo_accel.distributed.watch import Watch
from yolo_accel.evaluation.scoring import Matching
from yolo_accel.report import pictures, stored
from yolo_accel.report.analysis import analyse
from yolo_accel.report.errand import Errand
from yolo_accel.runs.checkpoints import Files
from yolo_accel.runs.folder import Run
from yolo_accel.training.validator import Validator

ANALYSIS = "analysis.json"  # in a checkpoint, beside the best weights that it describes
IMAGES_SHOWN = 8
FINISH_WITHIN = 2.0  # seconds


class Exhibits:
    def __init__(self, run: Run, schedule: Schedule, validator: Validator, watch: Watch, files: Files) -> None:
        self.run, self.schedule, self.validator, self.watch = run, schedule, validator, watch
        self._best: tuple[Matching, int] | None = None  # with its epoch, until it is analysed
        self._analysis = files.get(ANALYSIS) if watch.launch.rank == 0 else None
        self._published: bytes | None = None
        kinds = (stored.MIXED_BATCH, stored.PLAIN_BATCH) if watch.launch.rank == 0 else ()
        self._wanted = {kind for kind in kinds if not stored.read(run, kind, stored.Batch)}
        self._sampled: dict[str, tuple[int, list[list[Tensor]]]] = {}  # a step, and its micro-batches on the device
        self._unwritten: dict[str, Callable[[], stored.Analysis | stored.Batch]] = {}
        self._has_warned = False
        self._writing = Errand(self._write)

    def sampling(self, step: int, micro_batches: Iterable[Batch]) -> Iterator[Batch]:
        """Pass them on, and keep the first images that were mixed, and the first that were not."""
        kind = stored.MIXED_BATCH if self.schedule.mixing(step) else stored.PLAIN_BATCH
        for batch in micro_batches:
            if kind in self._wanted:
                with self._optional():
                    _, kept = self._sampled.setdefault(kind, (step, []))
                    room = IMAGES_SHOWN - sum(len(images) for images, *_ in kept)
                    if room <= len(batch.images):
                        self._wanted.remove(kind)
                    kept.append([(batch.images[:room] * 255).clamp_(0, 255).byte(), *batch.objects])
            yield batch

    def end_epoch(self, epoch: int, is_best: bool) -> None:
        matching, self.validator.latest = self.validator.latest, None  # it can be large
        if is_best and matching:
            self._best = matching, epoch

    def for_checkpoint(self) -> Files:
        if best := self._best:
            self._best = self._analysis = None
            with self._optional():
                self._analysis = msgspec.json.encode(analyse(*best))
        return {ANALYSIS: self._analysis} if self._analysis else {}

    def publish(self) -> None:
        """Bring report-data/ up to the checkpoint. What the disk refused before is tried again."""
        if self._analysis and self._analysis is not self._published:
            self._published, self._unwritten[stored.BEST] = self._analysis, partial(self._illustrated, self._analysis)
        for kind in self._sampled.keys() - self._wanted:
            step, kept = self._sampled.pop(kind)
            with self._optional():
                on_host = [[column.cpu().numpy() for column in batch] for batch in kept]
                self._unwritten[kind] = partial(self._as_batch, step, on_host)
        self._writing.request()

    def finish(self) -> None:
        self._wanted.clear()  # fewer images will have to do
        self.publish()
        self._writing.wait(FINISH_WITHIN)

    def _write(self) -> None:
        for name in list(self._unwritten):
            make = self._unwritten.pop(name)
            with self._optional():
                try:
                    stored.write(self.run, name, make())
                except OSError:  # the saver reports the disk
                    self._unwritten.setdefault(name, make)

    def _illustrated(self, encoded: bytes) -> stored.Analysis:
        analysis = msgspec.json.decode(encoded, type=stored.Analysis)
        for example in analysis.examples:
            with suppress(UnreadableImage):
                example.jpeg = pictures.as_jpeg(self.validator.samples.pixels(example.index))
        return analysis

    def _as_batch(self, step: int, micro_batches: list[list[np.ndarray]]) -> stored.Batch:
        drawn = []
        for images, image, *columns in micro_batches:
            is_real = columns[1][:, 2] > columns[1][:, 0]
            for index, pixels in enumerate(images):
                objects = [column[is_real & (image == index)] for column in columns]
                drawn.append(pictures.of_sample(pixels.transpose(1, 2, 0), objects, self.validator.model.classes))
        return stored.Batch(step, drawn)

    @contextmanager
    def _optional(self) -> Iterator[None]:
        """No part of a report is worth a run."""
        try:
            yield
        except Exception as error:
            if not self._has_warned:
                self.watch.say(f"Warning: the report will lack a part ({type(error).__name__}: {error}).")
            self._has_warned = True
