"""What a run shows: a progress bar on a terminal, plain lines in a log."""

import time
from typing import Any

from tqdm import tqdm

from yolo_accel.data.schedule import Schedule
from yolo_accel.distributed.watch import Watch
from yolo_accel.runs.ranking import described
from yolo_accel.training.progress import Progress

LINE_EVERY = 60.0  # seconds, within an epoch


class Display:
    def __init__(self, progress: Progress, schedule: Schedule, watch: Watch) -> None:
        self.progress, self.schedule, self.watch = progress, schedule, watch
        hidden = True if watch.launch.rank else None  # None: unless this is a terminal
        self.bar = tqdm(
            total=schedule.total_steps,
            initial=progress.step,
            unit="step",
            leave=False,
            disable=hidden,
            dynamic_ncols=True,
            smoothing=0.02,
        )
        self._last_line = time.monotonic()

    def step(self) -> None:
        progress = self.progress
        loss = sum(progress.tally.losses) / max(1, progress.tally.normaliser)
        self.bar.set_description_str(f"{self._epoch(progress.epoch + 1)}  loss {loss:.3f}", refresh=False)
        self.bar.update()
        if self.bar.disable and time.monotonic() - self._last_line > LINE_EVERY:
            self._line(
                f"{self._epoch(progress.epoch + 1)}  step {progress.step}/{self.schedule.total_steps}  loss {loss:.3f}"
            )

    def epoch(self, record: dict[str, Any]) -> None:
        parts = [self._epoch(record["epoch"]), *(f"{name} {loss:.3f}" for name, loss in record["losses"].items())]
        parts.append(f"{record['images_per_s']:.1f} images/s")
        self._line("  ".join([*parts, *described(record)]))

    def _epoch(self, number: int) -> str:
        epochs = str(self.schedule.config.epochs)
        return f"epoch {number:{len(epochs)}}/{epochs}"

    def _line(self, text: str) -> None:
        self._last_line = time.monotonic()
        self.watch.say(text)
