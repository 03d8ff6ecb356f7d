"""What `yolo-accel profile` does: take one rank's steps of a run, off the record, and see where their time goes."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import torch
from msgspec.structs import replace
from torch.autograd import DeviceType

from yolo_accel.data.batches import Batches
from yolo_accel.data.load import load_data
from yolo_accel.data.loader import Loader
from yolo_accel.data.order import Order
from yolo_accel.data.samples import Samples
from yolo_accel.data.schedule import Schedule
from yolo_accel.distributed.device import choose_device
from yolo_accel.distributed.machine import count_cores
from yolo_accel.errors import UserError
from yolo_accel.runs.checkpoints import read_newest
from yolo_accel.runs.folder import Run
from yolo_accel.terminal import say
from yolo_accel.training import hardware, snapshot
from yolo_accel.training.learner import Learner

WARM_UP_STEPS = 4
TRACED_STEPS = 3
WAITS = ("cudaStreamSynchronize", "cudaEventSynchronize", "cudaMemcpy")


@dataclass(frozen=True)
class Profile:
    device: str
    precision: str
    images: int  # in a step, on this one rank
    images_per_s: float  # with no timers in the way
    parts_s: dict[str, float]  # in a step, with the device drained after each part
    operators_s: dict[str, float]  # in a step, on the device, slowest first
    waits: float | None  # of the host for a GPU, in a step


class Alone:
    """One process that is part of no run, so that nobody watches it."""

    rank, ranks = 0, 1

    def tick(self) -> None:
        pass

    def sum(self, tensor: torch.Tensor) -> None:
        pass


def profile(run: Run, steps: int, trace: Path | None) -> Profile:
    stepper = stepper_for(run)
    stepper.take(WARM_UP_STEPS)
    batches, precision = stepper.batches, str(stepper.learner.config.precision)
    timings = stepper.speed(steps), stepper.seconds_by_part(steps), *stepper.traced(trace)
    return Profile(hardware.described(batches.device), precision, len(batches.slots), *timings)


def stepper_for(run: Run) -> "Stepper":
    if (files := read_newest(run.checkpoints, say)) is None:
        raise UserError(f"{run.path} has no checkpoint yet.", "A run saves one before its first step: try again then.")
    config, device = run.config(), choose_device()
    is_supported = config.precision and hardware.supports(device, config.precision)
    config = replace(
        config,
        precision=config.precision if is_supported else hardware.fastest_precision(device),
        threads=min(config.threads or 1, count_cores()),
        sync_bn=False,
    )
    hardware.tune(config, device)
    progress, model = snapshot.progress_and_model(files)
    split = load_data(config, expected=run.data_manifest()).splits["train"]
    assert config.batch_size and config.precision
    schedule = Schedule(config, Order(len(split), config.batch_size, config.seed), model.stride)
    learner = Learner(config, model, set(progress.pretrained), schedule, hardware.accelerator(config, device), Alone())
    snapshot.restore(learner, progress, files)
    loader = Loader(Samples(split, config.imgsz, config.cache), config.workers or 0)
    batches = Batches(schedule, loader, device, 0, config.processes or 1)
    return Stepper(learner, batches)


class Stepper:
    def __init__(self, learner: Learner, batches: Batches) -> None:
        self.learner, self.batches, self.on_gpu = learner, batches, batches.device.type == "cuda"
        self._steps = (pair for _ in count() for pair in enumerate(batches.starting_at(0)))  # a short run starts over

    def speed(self, steps: int) -> float:
        began = self._now()
        return self.take(steps) / (self._now() - began)

    def seconds_by_part(self, steps: int) -> dict[str, float]:
        seconds = dict.fromkeys(("loading", "augmentation", "forward", "loss", "backward", "update"), 0.0)

        @contextmanager
        def timed(part: str) -> Iterator[None]:
            began = self._now()
            yield
            seconds[part] += (self._now() - began) / steps

        with self.learner.timed_by(timed):
            self.take(steps)
        return seconds

    def traced(self, trace: Path | None) -> tuple[dict[str, float], float | None]:
        """The seconds in each operator, or each kernel of a GPU, and the waits for that GPU."""
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # it logs its every start and stop as if they were errors
        with torch.profiler.profile() as profiler:
            self.take(TRACED_STEPS)
        if trace:
            profiler.export_chrome_trace(str(trace))
        operators: Counter[str] = Counter()
        for event in profiler.events() or []:
            if event.device_type == (DeviceType.CUDA if self.on_gpu else DeviceType.CPU):
                if self.on_gpu and event.is_user_annotation:  # it spans kernels that are counted already
                    continue
                microseconds = event.self_device_time_total if self.on_gpu else event.self_cpu_time_total
                operators[event.name] += microseconds / 1e6 / TRACED_STEPS
        waits = sum(event.name in WAITS for event in profiler.events() or []) / TRACED_STEPS
        return dict(operators.most_common()), waits if self.on_gpu else None

    def take(self, steps: int) -> int:
        """Gives the number of images."""
        timed, images = self.learner.timed, 0
        for _ in range(steps):
            with timed("loading"):
                step, micro_batches = next(self._steps)
            with timed("augmentation"):
                made = list(micro_batches)
            self.learner.accumulate(step, made)
            with timed("update"):
                self.learner.update(step, wants_to_stop=False)
            images += sum(len(batch.images) for batch in made)
        return images

    def _now(self) -> float:
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()
