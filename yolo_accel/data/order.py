"""Which image goes where: a function of the seed and the step alone."""

import functools
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Order:
    """A step has `batch_size` slots. Rank r of n holds slots r, r + n, ..., whatever the step."""

    images: int
    batch_size: int
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.images // self.batch_size)

    def count(self, step: int) -> int:
        """How many of the step's slots are trained on: an epoch's last batch may be short."""
        return min(self.batch_size, self.images - step % self.steps_per_epoch * self.batch_size)

    def indices(self, step: int) -> np.ndarray:
        """The image in every slot. Slots past `count`, and steps before 0, only serve as mosaic partners."""
        epoch, batch = divmod(step, self.steps_per_epoch)
        positions = batch * self.batch_size + np.arange(self.batch_size)
        return _shuffled(self.images, self.seed, epoch)[positions % self.images]


@functools.lru_cache(maxsize=4)
def _shuffled(images: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch % 2**32]).permutation(images)
