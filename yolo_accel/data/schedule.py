"""What changes during a run, as functions of the step."""

import math
import random
from dataclasses import dataclass

from yolo_accel.config import Config
from yolo_accel.data.order import Order


@dataclass(frozen=True)
class Schedule:
    config: Config
    order: Order
    stride: int  # the model's

    @property
    def steps_per_epoch(self) -> int:
        return self.order.steps_per_epoch

    @property
    def total_steps(self) -> int:
        return self.config.epochs * self.steps_per_epoch

    def lr(self, step: int) -> float:
        warmed = min(1, (step + 1) / max(1, (self.config.warmup_epochs or 0) * self.steps_per_epoch))
        done = step / max(1, self.total_steps - 1)
        left = 1 - done if self.config.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
        return (self.config.lr or 0) * warmed * (self.config.final_lr + (1 - self.config.final_lr) * left)

    def ema_weight(self, step: int) -> float:
        """The newest weights' share of the average. It falls with time, so the average never lags a short run."""
        return 1 / min(1 + self.config.ema_span * step, 10_000)

    def mixing(self, step: int) -> bool:
        """Whether mosaic, mixup or copy-paste is asked for, and has not yet closed."""
        config = self.config
        is_open = step // self.steps_per_epoch < config.epochs - (config.close_mosaic or 0)
        return is_open and any((config.mosaic, config.mixup, config.copy_paste))

    def side(self, step: int) -> int:
        """Of the step's input, in pixels."""
        if not self.config.multi_scale:
            return self.config.imgsz
        share = random.Random(f"{self.config.seed} {step}").uniform(0.5, 1.5)
        return max(2, round(share * self.config.imgsz / self.stride)) * self.stride

    def validates(self, epoch: int) -> bool:
        """After this epoch, counted from 1."""
        every = self.config.val_every or self.config.epochs
        return epoch == self.config.epochs or epoch % every == 0
