"""Before the first step: the ranks agree, the collectives work, and the settings fit this machine."""

import os
import socket
from collections.abc import Mapping
from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor

from yolo_accel.config import Config
from yolo_accel.distributed.device import supports
from yolo_accel.distributed.group import Group
from yolo_accel.distributed.launch import threads_from_environment
from yolo_accel.distributed.machine import count_cores
from yolo_accel.errors import UserError
from yolo_accel.training.hardware import fastest_precision
from yolo_accel.training.progress import Progress

MOST_WORKERS = 16
USUAL_WORKERS = {"cpu": 1, "cuda": 8}
BY_RARITY = ("fp32", "fp16", "bf16")  # where ranks differ, all can do the first of their choices


def require_agreement(group: Group, what: str, facts: Mapping[str, Any]) -> None:
    first, *others = group.gather(dict(facts))
    for rank, other in enumerate(others, 1):
        differences = [
            f"{key} is {first.get(key, 'not set')} on rank 0 and {other.get(key, 'not set')} on rank {rank}"
            for key in first | other
            if first.get(key) != other.get(key)
        ]
        if differences:
            raise UserError(
                f"The ranks differ in their {what}: {'; '.join(differences)}.", f"Give every node the same {what}."
            )


def count_neighbours(group: Group) -> int:
    """The ranks that share this host's cores and memory, this one included."""
    return group.gather(socket.gethostname()).count(socket.gethostname())


def test_collective(group: Group, bucket: Tensor) -> None:
    """An all-reduce of the very size that every step makes."""
    group.sum(bucket.fill_(group.rank + 1))
    if not bucket.eq(group.ranks * (group.ranks + 1) / 2).all():
        raise UserError("A test all-reduce gave a wrong sum.", "Run `yolo-accel doctor` on each node.")


def fitted(
    config: Config,
    recorded: Config | None,
    given: Mapping[str, Any],
    group: Group,
    device: torch.device,
    neighbours: int,
) -> Config:
    """The config with this machine's numbers of processes, threads and workers."""
    watch, cores = group.watch, count_cores()
    share = max(1, cores // neighbours)
    threads = config.threads or threads_from_environment(watch.launch) or share
    if recorded and recorded.processes and recorded.threads:
        if "threads" not in given and (threads > cores or recorded.processes != group.ranks):
            threads = share
        if (recorded.processes, recorded.threads) != (group.ranks, threads):
            watch.say(
                f"The run had {recorded.processes} process(es) of {recorded.threads} thread(s),"
                f" and now has {group.ranks} of {threads}."
                " It sees the same samples, but sums in another order, so the last bits will differ."
            )
    if recorded and "workers" not in given and config.workers == USUAL_WORKERS["cpu"]:
        config = replace(config, workers=None)  # what was chosen for a CPU would starve a GPU
    workers = min(USUAL_WORKERS[device.type] if config.workers is None else config.workers, share, MOST_WORKERS)
    if (config.workers or 0) > workers:
        watch.say(f"{config.workers} workers are more than a rank has cores for, so each rank uses {workers}.")
    if os.environ.get("ACCELERATE_DYNAMO_BACKEND", "NO").upper() != "NO":
        watch.say("The launcher's dynamo backend is not used: the model is not compiled.")
    if config.sync_bn and device.type == "cpu":
        watch.say("--sync-bn is skipped on the CPU: each rank keeps its own BatchNorm statistics.")
    return replace(config, processes=group.ranks, threads=threads, workers=workers)


def choose_precision(
    config: Config, given: Mapping[str, Any], progress: Progress, group: Group, device: torch.device
) -> Any:
    """Ours if set, then the launcher's, then the fastest that every rank has. `progress` remembers which it was."""
    from_launcher = os.environ.get("ACCELERATE_MIXED_PRECISION")
    wanted = config.precision or (from_launcher if from_launcher in ("fp16", "bf16") else None)
    was_chosen = wanted == progress.chosen_precision and "precision" not in given
    is_emulated_on_request = (
        wanted == "bf16" and device.type == "cpu" and ("precision" in given or not config.precision)
    )
    is_kept = wanted and (supports(device, wanted) or is_emulated_on_request)
    if was_chosen and wanted == "fp32" and device.type == "cuda":  # for a CPU, probably, and it would halve the speed
        is_kept = False
    precision = min(group.gather(wanted if is_kept else fastest_precision(device)), key=BY_RARITY.index)
    if wanted not in (None, precision):
        cause = f"{wanted} was chosen for another device" if was_chosen else f"This device does not do {wanted}"
        group.watch.say(f"{cause}, so the run uses {precision}.")
    progress.chosen_precision = precision if was_chosen or precision != wanted else None
    return precision
