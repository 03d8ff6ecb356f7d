"""Builds the parts that the loop needs."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from yolo_accel.config import Config
from yolo_accel.data.batches import Batches
from yolo_accel.data.load import DetectionData
from yolo_accel.data.loader import Loader
from yolo_accel.data.samples import Samples
from yolo_accel.data.schedule import Schedule
from yolo_accel.distributed.board import Job
from yolo_accel.distributed.group import Group
from yolo_accel.distributed.watch import Watch
from yolo_accel.models.graph import parameter_count
from yolo_accel.runs.claim import Claim
from yolo_accel.runs.folder import Run
from yolo_accel.training import hardware, preflight, snapshot
from yolo_accel.training.agreement import agree
from yolo_accel.training.bad_images import BadImages
from yolo_accel.training.display import Display
from yolo_accel.training.exhibits import Exhibits
from yolo_accel.training.learner import Learner
from yolo_accel.training.ledger import Ledger
from yolo_accel.training.progress import Progress
from yolo_accel.training.saver import Saver
from yolo_accel.training.tracker import Tracker
from yolo_accel.training.validator import Validator


@dataclass(frozen=True)
class Training:
    run: Run
    config: Config
    schedule: Schedule
    progress: Progress
    batches: Batches
    learner: Learner
    ledger: Ledger
    validator: Validator
    exhibits: Exhibits
    saver: Saver
    display: Display
    tracker: Tracker | None
    group: Group

    def wants_to_stop(self) -> bool:
        watch, limit = self.group.watch, self.config.time_limit
        return watch.asked_to_stop or (limit is not None and time.time() - watch.launch.began >= limit)


def set_up(given: Mapping[str, Any], claim: Claim | None, watch: Watch) -> Training:
    agreed = agree(given, claim, watch)
    group, device, run, data, schedule = agreed.group, agreed.device, agreed.run, agreed.data, agreed.schedule
    config, model, progress, files = schedule.config, agreed.model, agreed.progress, agreed.files

    def loader(split: str, share: float) -> Loader:
        samples = Samples(data.splits[split], config.imgsz, config.cache, share / agreed.neighbours)
        return Loader(samples, config.workers or 0, watch.reading, BadImages(watch, split))

    accelerator = hardware.accelerator(config, device)
    watch.teardown.append(accelerator.end_training)
    validator = Validator(model, data.splits["val"], loader("val", 0.2), group, device, config.micro_batch)
    learner = Learner(config, model, set(progress.pretrained), schedule, accelerator, group)
    snapshot.restore(learner, progress, files)
    batches = Batches(schedule, loader("train", 0.8), device, group.rank, group.ranks)
    tracker = Tracker(config, run, progress.history, watch) if config.tracker and group.rank == 0 else None
    if tracker:
        watch.teardown.insert(0, tracker.finish)

    watch.enter("preflight", progress.step)
    preflight.test_collective(group, learner.bucket)
    watch.enter("save")
    exhibits = Exhibits(run, schedule, validator, watch, files)
    saver = Saver(run, config, learner, progress, exhibits, group, files)
    saver.begin(data.manifest() if agreed.is_first_start else b"", agreed.is_first_start)
    watch.describe(_settled(agreed.job, schedule, group.ranks))
    watch.say(_summary(run, config, data, progress, learner))
    ledger = Ledger(progress, schedule.order, batches.loader.samples, group, device)
    display = Display(progress, schedule, watch)
    return Training(
        run, config, schedule, progress, batches, learner, ledger, validator, exhibits, saver, display, tracker, group
    )


def _settled(job: Job, schedule: Schedule, ranks: int) -> Job:
    config = schedule.config
    on_a_rank = -(-schedule.order.count(0) // (ranks * config.passes))
    micro_batch = min(config.micro_batch or on_a_rank, on_a_rank)
    return replace(
        job, settled=True, steps_per_epoch=schedule.steps_per_epoch, epochs=config.epochs, micro_batch=micro_batch
    )


def _summary(run: Run, config: Config, data: DetectionData, progress: Progress, learner: Learner) -> str:
    if progress.step:
        return f"Resuming {run.path} from step {progress.step}, in epoch {min(config.epochs, progress.epoch + 1)}."
    frozen = f"; the first {config.freeze} layers are frozen (--freeze 0 trains them)" if config.freeze else ""
    where = hardware.described(learner.accelerator.device)
    return (
        f"Model: {progress.model.architecture.name}, {parameter_count(learner.model):,} parameters{frozen}\n"
        f"Data: {len(data.splits['train'])} images to train on and {len(data.splits['val'])} to validate,"
        f" {len(data.classes)} class(es)\n"
        f"Training: {config.epochs} epochs at {config.imgsz} px, batch {config.batch_size}, {config.optimizer},"
        f" {config.precision}, {config.processes} x {where}\n"
        f"Saving in {run.path}, where {run.report.name} is kept current"
    )
