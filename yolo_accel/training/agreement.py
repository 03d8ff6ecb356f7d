"""From a claimed run to what every rank trains: the config, data and model. Rank 0 decides, and the others are told."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import accelerate
import numpy as np
import torch
from msgspec.structs import replace
from tqdm import tqdm

import yolo_accel
from yolo_accel.config import Config
from yolo_accel.data.load import DetectionData, load_data
from yolo_accel.data.masks import require_masks
from yolo_accel.data.order import Order
from yolo_accel.data.schedule import Schedule
from yolo_accel.data.schema import flat, object_counts
from yolo_accel.data.tiny_objects import on_tiny_objects
from yolo_accel.defaults import Facts, with_defaults
from yolo_accel.distributed.board import Job
from yolo_accel.distributed.device import choose_device
from yolo_accel.distributed.group import Group
from yolo_accel.distributed.watch import Watch
from yolo_accel.errors import UserError
from yolo_accel.evaluation.canvas import require_fitting_size
from yolo_accel.models.graph import Detector
from yolo_accel.models.start import starting_model
from yolo_accel.runs.checkpoints import Files, read_newest
from yolo_accel.runs.claim import LOCAL, Claim
from yolo_accel.runs.folder import Run
from yolo_accel.training import fitting, hardware, preflight, snapshot
from yolo_accel.training.parameters import freezable_layers
from yolo_accel.training.progress import Progress


@dataclass(frozen=True)
class Agreement:
    group: Group
    device: torch.device
    neighbours: int  # ranks on this machine
    run: Run
    job: Job
    schedule: Schedule  # with the settled config
    data: DetectionData
    model: Detector
    progress: Progress
    files: Files  # of the checkpoint to go on from
    is_first_start: bool


def agree(given: Mapping[str, Any], claim: Claim | None, watch: Watch) -> Agreement:
    """`given` is what this rank's command line says. Only rank 0 has a `claim`."""
    device = choose_device(int(os.environ.get("LOCAL_RANK", 0)))
    watch.enter("rendezvous")
    group = Group(watch, device)
    versions = {module.__name__: module.__version__.partition("+")[0] for module in (yolo_accel, torch, accelerate)}
    preflight.require_agreement(group, "versions and devices", versions | {"device": device.type})
    preflight.require_agreement(group, "options", {key: value for key, value in given.items() if key not in LOCAL})
    neighbours = preflight.count_neighbours(group)

    watch.enter("start-up")
    files, manifest = group.from_first(_saved(claim.run, watch) if claim else ({}, None))
    claim = group.from_first(claim)
    assert claim is not None
    is_first_start, run = not files, claim.run
    config = replace(claim.config, **{key: given[key] for key in LOCAL & set(given) if group.rank})
    if group.rank:
        run = _folder_on_this_node(claim.run, config)
    job = replace(Job.of(claim), folder=str(run.path))
    watch.describe(job)
    config = fitting.for_cores(config, claim.recorded, given, group, neighbours)
    hardware.tune(config, device)
    data = _load(config, manifest, group)

    watch.enter("model")
    if is_first_start:
        files = group.from_first(_start(config, data, watch) if group.rank == 0 else {})
    progress, model = snapshot.progress_and_model(files)
    images, gpus = len(data.splits["train"]), group.ranks * (device.type == "cuda")
    facts = Facts(images, len(data.splits["val"]), gpus, freezable_layers(model, progress.pretrained))
    config, progress.chosen = fitting.for_device(config, given, progress.chosen, group, device, neighbours)
    config = with_defaults(config, facts)
    config = replace(
        config,
        data=data.source,
        task=model.architecture.task,
        model=config.model if config.model or config.weights not in (None, "none") else model.architecture.name,
    )
    assert config.batch_size is not None
    schedule = Schedule(config, Order(images, config.batch_size, config.seed), model.stride)
    if progress.step > schedule.total_steps:
        raise UserError(
            f"The run is already past epoch {config.epochs}.", f"Give --epochs {progress.epoch + 1} or more."
        )
    return Agreement(group, device, neighbours, run, job, schedule, data, model, progress, files, is_first_start)


def _saved(run: Run, watch: Watch) -> tuple[Files, bytes | None]:
    """The newest checkpoint, and the record of the data that it was trained on."""
    files = read_newest(run.checkpoints, lambda message: watch.incident("checkpoint", message))
    if files is None and (run.path / "weights").exists():
        raise UserError(
            f"{run.path} has weights, but its checkpoints are gone, so it cannot go on exactly.",
            f"Start a new run from its weights: --weights {run.path}.",
        )
    return (files, run.data_manifest()) if files else ({}, None)


def _folder_on_this_node(run: Run, config: Config) -> Run:
    """Other ranks only write logs. They do so in rank 0's folder where they can see it."""
    if config.out and not run.path.exists():
        run = Run(Path(config.out).resolve())
        run.path.mkdir(parents=True, exist_ok=True)
    return run


def _load(config: Config, manifest: bytes | None, group: Group) -> DetectionData:
    watch = group.watch
    watch.enter("scan")
    with tqdm(desc="Scanning", unit=" files", leave=False, delay=1, disable=True if group.rank else None) as bar:

        def advance(done: int, total: int) -> None:
            watch.tick()
            bar.total = total or None
            bar.update(done - bar.n)

        data = load_data(config, progress=advance, expected=manifest)
    sizes = {f"the number of {name} images": len(data.splits[name]) for name in ("train", "val")}
    preflight.require_agreement(
        group, "data", sizes | {"the list of classes": data.classes, "the checksum": data.fingerprint}
    )
    if watch.launch.attempt == 0:
        for note in data.notes:
            watch.say(note)
    return data


def _start(config: Config, data: DetectionData, watch: Watch) -> Files:
    @cache
    def box_sizes() -> np.ndarray:
        table = data.splits["train"].with_format("arrow")[:]
        shrink = config.imgsz / np.maximum(table["width"].to_numpy(), table["height"].to_numpy())
        return (flat(table, "bbox")[:, 2:] * np.repeat(shrink, object_counts(table))[:, None])[~flat(table, "iscrowd")]

    torch.manual_seed(config.seed)
    start = starting_model(config, data.classes, box_sizes, watch.say)
    require_fitting_size(config.imgsz, start.model)
    if advice := on_tiny_objects(box_sizes(), config.imgsz):
        watch.say(advice)
    if start.model.architecture.task == "segment":
        require_masks({name: data.splits[name] for name in ("train", "val")})
    elif config.copy_paste:
        watch.say("Copy-paste moves objects by their masks, so a detector trains without it.")
    return snapshot.of_start(start, config.imgsz, data.fingerprint)
