"""The rules behind the options that a user leaves out. They run once, and the run records their results."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from yolo_accel.config import Config

REFERENCE_BATCH = 16
LEARNING_RATES = {"adamw": 2e-3, "muon": 4e-3, "sgd": 1e-2}  # at the reference batch
WEIGHT_DECAYS = {"adamw": 0.05, "muon": 0.05, "sgd": 5e-4}
STEPS_PER_EPOCH = 200  # the batch grows past the reference only while an epoch keeps this many steps
LARGEST_BATCH_PER_GPU = 32
FEWEST_STEPS = 300  # in a run, for a CPU to use the reference batch
SMALL_IMAGE = 448  # pixels a side: 16 of these take the memory of 8 at 640
FULL_AUGMENTATION = {"scale": 0.5, "hsv_s": 0.7, "hsv_v": 0.4}
SHORT_RUN = 20_000  # images seen in all; past it, the first layers have time to learn something better
MOSAIC_THROUGHOUT = 10  # epochs; so short a run gains more from a mosaic's many objects than from plain images
TRAINED_PER_VALIDATED = 6  # images, between two validations, which then take about a twentieth of the time
FEWEST_VALIDATIONS = 10


class Facts(NamedTuple):
    """All that the rules know of the data, the starting weights and the machine."""

    train_images: int
    val_images: int
    gpus: int
    freezable_layers: int = 0  # the first, fine ones, if they have been trained as part of a detector


def with_defaults(config: Config, facts: Facts) -> Config:
    batch_size = config.batch_size or (gpu_batch_size(facts) if facts.gpus else cpu_batch_size(config, facts))
    affordable = math.ceil(TRAINED_PER_VALIDATED * facts.val_images / facts.train_images)
    strength = min(1, 0.5 + config.epochs / 100)  # an image that is seen only a few times needs less disguise
    chosen = {
        "batch_size": batch_size,
        "lr": LEARNING_RATES[config.optimizer] * min(2, (batch_size / REFERENCE_BATCH) ** 0.5),
        "weight_decay": WEIGHT_DECAYS[config.optimizer],
        "warmup_epochs": min(3, config.epochs / 20),
        "close_mosaic": min(10, config.epochs // 5) if config.epochs > MOSAIC_THROUGHOUT else 0,
        "freeze": facts.freezable_layers if config.epochs * facts.train_images <= SHORT_RUN else 0,
        "val_every": 1 if config.patience else max(1, min(affordable, config.epochs // FEWEST_VALIDATIONS)),
        **{key: round(strength * full, 3) for key, full in FULL_AUGMENTATION.items()},
    }
    return replace(config, **{key: value for key, value in chosen.items() if getattr(config, key) is None})


def cpu_batch_size(config: Config, facts: Facts) -> int:
    """Small images go faster in the larger batch, but a very short run needs the steps more."""
    has_steps_to_spare = config.epochs * facts.train_images >= FEWEST_STEPS * REFERENCE_BATCH
    return REFERENCE_BATCH if has_steps_to_spare and config.imgsz <= SMALL_IMAGE else REFERENCE_BATCH // 2


def gpu_batch_size(facts: Facts) -> int:
    """A small set needs steps more than it needs throughput."""
    size = max(REFERENCE_BATCH, 8 * facts.gpus)
    while 2 * size <= min(LARGEST_BATCH_PER_GPU * facts.gpus, facts.train_images / STEPS_PER_EPOCH):
        size *= 2
    return size
