"""When rank 0 saves, and what it does when the disk refuses."""

import math
import shutil
import time
from collections.abc import Callable

from torch import Tensor

from yolo_accel.config import Config
from yolo_accel.distributed.group import Group
from yolo_accel.errors import Halt, UserError
from yolo_accel.runs.checkpoints import KEPT, Files, write_checkpoint
from yolo_accel.runs.folder import Run
from yolo_accel.training import snapshot
from yolo_accel.training.exhibits import Exhibits
from yolo_accel.training.learner import Learner
from yolo_accel.training.progress import Progress

INTERVAL = 60.0  # seconds
WORK_PER_SAVE = 60  # times a save's cost, which keeps saving under 2% of a run
RETRY_AFTER = 5.0
LAST_SAVE_PATIENCE = 300.0


class Saver:
    def __init__(
        self,
        run: Run,
        config: Config,
        learner: Learner,
        progress: Progress,
        exhibits: Exhibits,
        group: Group,
        files: Files,
    ) -> None:
        self.run, self.config, self.learner, self.progress, self.exhibits = run, config, learner, progress, exhibits
        self.watch, self.stopwatch, self.is_writer = group.watch, group.stopwatch, group.rank == 0
        self._best: bytes | Tensor | None = files.get(snapshot.BEST)  # a tensor until it is first saved
        self._best_is_published = False  # weights/ may hold a later one, from steps that a kill has undone
        self._kept: dict[str, bytes] = {}  # epochs' weights that are not yet on disk
        self._first_step, self._chosen_before = progress.step, snapshot.progress_in(files).chosen
        self._saved: tuple[int, int] | None = None  # the step and epoch of this attempt's last save
        self._last, self._cost, self._failing = time.monotonic(), 0.0, False
        self._began = self._last - progress.elapsed_s

    def begin(self, data_manifest: bytes, is_first_start: bool) -> None:
        """Record the run. A checkpoint at step 0 means that no restart has to find the starting weights again."""
        if not self.is_writer:
            return
        size = self.learner.flat.values.nbytes
        needed = size * (5 * (KEPT + 1) + 3) - sum(path.stat().st_size for path in self.run.checkpoints.glob("*/*"))
        try:
            self.run.remove_partial_files()
            total, _, free = shutil.disk_usage(self.run.path)
            if total and free < needed:  # some mounts give no size at all
                raise OSError(f"checkpoints need {needed / 1e6:.0f} MB more, and {free / 1e6:.0f} MB are free")
            if is_first_start:
                self.run.write_data_manifest(data_manifest)
                self._write()
            elif self.progress.chosen != self._chosen_before:  # or what config.yaml now gets would pass for asked for
                self._write()
            else:
                self.run.write_metrics(self.progress.history)
                self.exhibits.publish()
            self.run.write_config(self.config)
        except OSError as error:
            raise UserError(
                f"Cannot save in {self.run.path}: {error}.", "Free some space, or choose another --out."
            ) from None

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._began

    def is_due(self, ends_epoch: bool = False) -> bool:
        since = time.monotonic() - self._last
        if not self.is_writer or self._failing:
            return self._failing and since > RETRY_AFTER
        if (every := self.config.save_every_steps) is not None:
            return every > 0 and (self.progress.step % every == 0 or ends_epoch)
        return since >= max(0 if ends_epoch else INTERVAL, WORK_PER_SAVE * self._cost)

    def end_epoch(self, is_best: bool) -> None:
        if not self.is_writer:
            return
        self.exhibits.end_epoch(self.progress.epoch, is_best)
        if is_best:
            self._best, self._best_is_published = self.learner.average.clone(), False
        if self.config.keep_every and self.progress.epoch % self.config.keep_every == 0:
            self._kept[f"epoch-{self.progress.epoch}"] = self._file(self.learner.average)
        if self._kept or self.is_due(ends_epoch=True):
            self.save()
        else:
            self._attempt(lambda: self.run.write_metrics(self.progress.history))

    def save(self) -> None:
        """Training goes on if it fails."""
        self.watch.enter("save", self.progress.step)
        self._attempt(self._write)

    def save_last(self) -> None:
        """This is the run's result, so wait for the disk: briefly if somebody has asked to stop."""
        if not self.is_writer or self._saved == (self.progress.step, self.progress.epoch):
            return
        began = time.monotonic()
        self.save()
        while self._failing:
            if time.monotonic() - began > (3 if self.watch.asked_to_stop else LAST_SAVE_PATIENCE):
                raise Halt("save", f"Step {self.progress.step} could not be saved.", "Put the disk right, and resume.")
            time.sleep(1)
            self.save()

    def _attempt(self, write: Callable[[], None]) -> None:
        try:
            with self.stopwatch.spending("saves"):
                write()
        except OSError as error:
            if not self._failing:
                cause = error.strerror if self.run.path.exists() else "the folder is gone"
                self.watch.incident(
                    "save",
                    f"Cannot save step {self.progress.step} in {self.run.path}: {cause}."
                    " Earlier checkpoints are untouched, and saving will be tried again.",
                )
            self._failing, self._last = True, time.monotonic()

    def _write(self) -> None:
        began, self.progress.elapsed_s = time.monotonic(), self.elapsed_s
        if isinstance(self._best, Tensor):
            self._best = self._file(self._best)
        files = snapshot.of_training(self.learner, self.progress, self._best) | self.exhibits.for_checkpoint()
        published = {"last": files[snapshot.AVERAGE]} if self.progress.step else {}
        if self._best and not (self._best_is_published and self.run.weights("best").exists()):
            published["best"] = self._best
        # The checkpoint comes last: once it is there, nothing before it will be done again.
        for name, content in (self._kept | published).items():
            self.run.write_weights(name, content)
        write_checkpoint(self.run.checkpoints, self.progress.step, files)
        self.run.write_metrics(self.progress.history)
        self.exhibits.publish()
        if self._failing:
            self.watch.say(f"Saved step {self.progress.step}: the disk works again.")
        self.watch.slot.saves += self.progress.step > self._first_step
        self._kept, self._saved, self._best_is_published = {}, (self.progress.step, self.progress.epoch), True
        self._last, self._failing = time.monotonic(), False
        self._cost = min(self._cost * 2 or math.inf, self._last - began)  # one slow save does not space out the rest

    def _file(self, values: Tensor) -> bytes:
        return snapshot.weights_file(self.learner, self.progress, values)
